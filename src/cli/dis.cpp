#include <fmt/core.h>
#include <spool/compile.hpp>

#include <utility>

#include "cli/bindings.hpp"
#include "cli/inputs.hpp"
#include "core/text.hpp"
#include "inspect/disassemble.hpp"
#include "inspect/shaders.hpp"

namespace spool::cli {
namespace {

struct Dis {
  std::string model;
  std::string device;
  Dims dims;

  Options options() {
    return {model_option(model),
            {"--device", "NAME", &device, "Print the kernels' source for webgpu or cuda instead"},
            {"--dim", "NAME=SIZE", &dims, "A free size to generate it for (default: 1)", false,
             "--device"}};
  }

  void print_shaders(const Tape& tape) const {
    check_dims(tape.functions(), dims);
    for (const Signature& function : tape.functions()) {
      std::string heading = fmt::format("// function {}\n\n", quote(function.name));
      generate_shaders(tape, function.name, seeded_inputs(function, dims), device,
                       [&](const std::string& source) {
                         fmt::print("{}{}", std::exchange(heading, ""), source);
                       });
    }
  }

  void run() const {
    try {
      const Tape tape = open_model(std::filesystem::path(model));
      if (!device.empty()) return print_shaders(tape);
      fmt::print("{}", disassemble(tape));
    } catch (const NeedsBinding& needs) {
      refuse(needs);
    }
  }
};

}  // namespace

Command dis_command() {
  return make_command<Dis>("dis", "Print a tape as text, or its kernels for a GPU");
}

}  // namespace spool::cli
