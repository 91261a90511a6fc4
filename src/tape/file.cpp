#include "tape/file.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/foreign.hpp"
#include "core/memory.hpp"
#include "tape/schema.hpp"
#include "tape/verify.hpp"

namespace spool::tape {
namespace {

static_assert(std::endian::native == std::endian::little, "Weights are used in place.");
static_assert(sizeof(Header) == kAlignment);

using Bytes = std::span<const std::byte>;

std::uint64_t checksum(std::span<const Bytes> pieces) {
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  for (const Bytes piece : pieces) XXH3_64bits_update(&state, piece.data(), piece.size());
  return XXH3_64bits_digest(&state);
}

std::uint64_t checksum(Bytes bytes) { return checksum({&bytes, 1}); }

std::uint64_t checksum(const Header& header) {
  return checksum(std::as_bytes(std::span(&header, 1)).first(offsetof(Header, header_checksum)));
}

/// SPOOL_DUMP_TAPES names a folder, which gets one copy of each distinct tape that is written. A
/// copy that cannot be made is left out, so that the writer behaves as it otherwise would.
void dump(const Header& header, std::span<const Bytes> pieces) {
  const char* folder = std::getenv("SPOOL_DUMP_TAPES");
  if (folder == nullptr) return;
  const std::string path = fmt::format("{}/{:016x}.tape", folder, header.header_checksum);
  std::FILE* file = std::fopen(path.c_str(), "wbxe");
  if (file == nullptr) return;
  const bool is_whole = std::ranges::all_of(pieces, [&](Bytes piece) {
    return piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file) == 1;
  });
  if (std::fclose(file) != 0 || !is_whole) static_cast<void>(std::remove(path.c_str()));
}

/// Calls `use` with the pieces of the file, which copy no weights.
template <class Use>
auto with_pieces(const Program& program, Use use) {
  static constexpr std::array<std::byte, kAlignment> kZeros{};
  std::vector<std::byte> schema = write_schema(program);
  schema.resize(round_up(schema.size(), kAlignment));

  Header header;
  std::vector<Bytes> pieces{std::as_bytes(std::span(&header, 1)), schema};
  for (const auto* list : {&program.constants, &program.globals}) {
    for (const Stored& stored : *list) {
      const std::size_t size = stored.elements.byte_size();
      pieces.emplace_back(stored.elements.bytes(), size);
      pieces.emplace_back(kZeros.data(), round_up(size, kAlignment) - size);
    }
  }
  header = Header::of(schema, std::span(pieces).subspan(2));
  dump(header, pieces);
  return use(pieces);
}

Header read_header(Bytes bytes) {
  // Every writer of ONNX puts the small number of its version first.
  if (bytes.size() > 1 && bytes[0] == std::byte{0x08} && bytes[1] < std::byte{0x20} &&
      !identify_file(bytes))
    fail("it is not a tape, but looks like an ONNX model; compile it first");
  if (!looks_like_tape(bytes)) refuse_foreign(bytes, "a tape");
  if (bytes.size() < sizeof(Header)) fail("it is cut short, at {} bytes", bytes.size());
  Header header;
  std::memcpy(&header, bytes.data(), sizeof(header));
  if (header.version != kFormatVersion) {
    fail("it has format version {}, and this version of Spool reads format {}", header.version,
         kFormatVersion);
  }
  std::uint64_t size = 0;
  if (header.header_checksum != checksum(header) || header.program_bytes % kAlignment != 0 ||
      header.reserved != Header().reserved ||
      __builtin_add_overflow(header.program_bytes, header.weight_bytes, &size) ||
      __builtin_add_overflow(size, sizeof(Header), &size)) {
    fail("its header is damaged");
  }
  if (bytes.size() < size) fail("it is cut short, at {} of {} bytes", bytes.size(), size);
  if (bytes.size() > size) fail("it has {} bytes after its end", bytes.size() - size);
  return header;
}

}  // namespace

Header Header::of(Bytes program, std::span<const Bytes> weights) {
  Header header{.program_bytes = program.size(),
                .program_checksum = checksum(program),
                .weight_checksum = checksum(weights)};
  for (const Bytes piece : weights) header.weight_bytes += piece.size();
  header.header_checksum = checksum(header);
  return header;
}

bool looks_like_tape(Bytes bytes) {
  constexpr auto kMagic = Header{}.magic;
  return !bytes.empty() &&
         std::memcmp(bytes.data(), kMagic.data(), std::min(bytes.size(), kMagic.size())) == 0;
}

bool is_newer_format(Bytes bytes) {
  Header header;
  if (bytes.size() >= sizeof(header)) std::memcpy(&header, bytes.data(), sizeof(header));
  return looks_like_tape(bytes) && header.version > kFormatVersion;
}

SharedBytes serialize(const Program& program) {
  return with_pieces(program, [](std::span<const Bytes> pieces) {
    std::size_t size = 0;
    for (const Bytes piece : pieces) size += piece.size();
    const std::shared_ptr<std::byte> whole = allocate(size);
    std::byte* end = whole.get();
    for (const Bytes piece : pieces) end = std::copy(piece.begin(), piece.end(), end);
    return SharedBytes{whole, {whole.get(), size}};
  });
}

void serialize(const Program& program, const std::function<void(Bytes)>& write) {
  with_pieces(program, [&](std::span<const Bytes> all) { std::ranges::for_each(all, write); });
}

void save(const Program& program, const std::filesystem::path& path) {
  with_pieces(program, [&](std::span<const Bytes> pieces) { write_file(path, pieces); });
}

File::File(SharedBytes bytes) : bytes_(std::move(bytes)), header_(read_header(bytes_.bytes)) {
  const Bytes schema = bytes_.bytes.subspan(sizeof(Header), header_.program_bytes);
  if (checksum(schema) != header_.program_checksum) fail("its program is damaged");
  program_ = read_schema(schema, {bytes_.owner, bytes_.bytes.last(header_.weight_bytes)});
  verify(program_);
}

void File::verify_weights() const {
  if (checksum(bytes().last(header_.weight_bytes)) != header_.weight_checksum) {
    fail("its weights are damaged");
  }
}

}  // namespace spool::tape
