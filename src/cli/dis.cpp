#include <fmt/core.h>
#include <spool/compile.hpp>

#include "cli/bindings.hpp"
#include "cli/inputs.hpp"
#include "inspect/disassemble.hpp"

namespace spool::cli {
namespace {

struct Dis {
  std::string model;

  Options options() { return {model_option(model)}; }

  void run() const {
    try {
      fmt::print("{}", disassemble(open_model(std::filesystem::path(model))));
    } catch (const NeedsBinding& needs) {
      refuse(needs);
    }
  }
};

}  // namespace

Command dis_command() { return make_command<Dis>("dis", "Print a tape as text"); }

}  // namespace spool::cli
