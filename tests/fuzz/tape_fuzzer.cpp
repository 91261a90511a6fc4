// Any bytes as a tape: as they are, and with their lengths and checksums made good.
#include <cstring>

#include "fuzz/fuzzing.hpp"
#include "tape/file.hpp"

namespace spool::testing {

void fuzz(std::span<const std::byte> bytes) {
  spool_tape* as_it_is = nullptr;
  spool_tape_from_bytes(bytes.data(), bytes.size(), &as_it_is);
  spool_tape_free(as_it_is);

  tape::Header header;
  if (bytes.size() < sizeof(header)) return;
  std::memcpy(&header, bytes.data(), sizeof(header));
  const std::span<const std::byte> rest = bytes.subspan(sizeof(header));
  const std::span<const std::byte> program =
      rest.first(std::min(header.program_bytes, rest.size()) / kAlignment * kAlignment);
  const std::span<const std::byte> weights = rest.subspan(program.size());
  header = tape::Header::of(program, {&weights, 1});

  std::vector<std::byte> sealed(bytes.begin(), bytes.end());
  std::memcpy(sealed.data(), &header, sizeof(header));
  const Tape tape = Tape::from_bytes(sealed);
  require(spool_tape_verify(tape.handle()) == SPOOL_OK, "good weights are refused");
  exercise(tape);
}

}  // namespace spool::testing
