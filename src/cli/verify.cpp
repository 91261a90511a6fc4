#include <spool/runtime.hpp>

#include "cli/report.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::cli {
namespace {

struct Verify {
  std::string tape;
  bool json = false;

  Options options() { return {{"TAPE", "", &tape, "A tape"}, json_option(json)}; }

  void run() const {
    try {
      Tape::load(tape).verify();
    } catch (const Error& error) {
      if (json) print_json({{"file", tape}, {"ok", false}, {"error", error.what()}});
      throw;
    }
    if (json) return print_json({{"file", tape}, {"ok", true}});
    fmt::print("{}: ok\n", printable(tape));
  }
};

}  // namespace

Command verify_command() {
  return make_command<Verify>("verify", "Check a tape's structure and checksums");
}

}  // namespace spool::cli
