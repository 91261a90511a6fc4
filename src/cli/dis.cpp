#include <utility>

#include "cli/bindings.hpp"
#include "cli/model_file.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "flutter_ml/listing.hpp"
#include "inspect/disassemble.hpp"
#include "inspect/seeded_inputs.hpp"
#include "inspect/shaders.hpp"

namespace spool::cli {
namespace {

struct Dis {
  std::string model;
  bool full = false;
  std::string device;
  Dims dims;

  Options options() {
    return {model_option(model),
            {"--full", "", &full, "Print the large tensors too, so that `spool asm` can read it"},
            {"--device", "NAME", &device, "Print the kernels' source for webgpu or cuda instead"},
            {"--dim", "NAME=SIZE", &dims, "A free size to generate it for (default: 1)", false,
             "--device"}};
  }

  void print_shaders(const Tape& tape) const {
    check_dims(tape.functions(), {dims});
    for (const Signature& function : tape.functions()) {
      std::string heading = fmt::format("// function {}\n\n", quote(function.name));
      generate_shaders(tape, function.name, seeded_inputs(function, {dims}), device,
                       [&](const std::string& source) {
                         fmt::print("{}{}", std::exchange(heading, ""), source);
                       });
    }
  }

  void print_flutter_ml(const ModelFile& file) const {
    if (!device.empty())
      fail("--device needs a Spool tape, which `spool compile` makes of a recording");
    with_context(quote(model), [&] {
      flutter_ml::list(file.bytes(), Paint::for_file(STDOUT_FILENO),
                       [](const std::string& line) { fmt::print("{}", line); });
    });
  }

  void run() const {
    const ModelFile file(model);
    if (file.is_flutter_ml()) return print_flutter_ml(file);
    try {
      const Tape tape = file.source().open({});
      if (!device.empty()) return print_shaders(tape);
      disassemble(tape, {full, Paint::for_file(STDOUT_FILENO)},
                  [](std::string_view piece) { fmt::print("{}", piece); });
    } catch (const NeedsBinding& needs) {
      ask_to_compile(needs);
    }
  }
};

}  // namespace

Command dis_command() {
  return make_command<Dis>("dis",
                           "Print a tape, also flutter_ml's, as text; or its kernels for a GPU");
}

}  // namespace spool::cli
