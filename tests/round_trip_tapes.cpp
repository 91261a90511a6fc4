// round_trip_tapes FOLDER: checks that `asm` of `dis --full` gives back the bytes of each tape that
// the tests have left there through $SPOOL_DUMP_TAPES. Some are malformed on purpose, and do not
// load.
#include <algorithm>
#include <atomic>
#include <optional>
#include <thread>

#include "core/resources.hpp"
#include "core/text.hpp"
#include "inspect/assemble.hpp"
#include "inspect/disassemble.hpp"
#include "vm/handles.hpp"

namespace {

namespace fs = std::filesystem;
using spool::Tape;

std::string_view bytes_of(const Tape& tape) {
  const std::span<const std::byte> bytes = tape.handle()->module->file().bytes();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::optional<Tape> load(const fs::path& file) {
  try {
    return Tape::load(file);
  } catch (const spool::Error&) {
    return std::nullopt;
  }
}

/// Says why not.
bool survives(const Tape& tape, const fs::path& file) {
  try {
    const Tape again = spool::assemble(spool::disassemble(tape, {.full = true}), "its text");
    if (bytes_of(again) != bytes_of(tape)) spool::fail("its text gives other bytes");
    return true;
  } catch (const spool::Error& error) {
    fmt::print(stderr, "{}: {}\n", file.string(), error.what());
    return false;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) spool::fail("usage: round_trip_tapes FOLDER");
  ::unsetenv("SPOOL_DUMP_TAPES");
  const std::vector<fs::path> files(fs::directory_iterator(argv[1]), {});

  std::atomic<std::size_t> next = 0;
  std::atomic<std::size_t> tapes = 0;
  std::atomic<std::size_t> bytes = 0;
  std::atomic<std::size_t> failures = 0;
  std::vector<std::jthread> workers(spool::usable_cores());
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (std::size_t i = next++; i < files.size(); i = next++) {
        const std::optional<Tape> tape = load(files[i]);
        if (!tape) continue;
        ++tapes;
        bytes += bytes_of(*tape).size();
        if (!survives(*tape, files[i])) ++failures;
      }
    });
  }
  workers.clear();
  if (tapes == 0) spool::fail("there are no tapes in {}", argv[1]);
  fmt::print("{} tapes of {} to text and back, and {} that do not load: {} failures\n",
             tapes.load(), spool::format_bytes(bytes), files.size() - tapes, failures.load());
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
