#include <fmt/core.h>
#include <spool/compile.hpp>

#include <utility>

#include "cli/bindings.hpp"
#include "cli/inputs.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/text.hpp"
#include "flutter_ml/listing.hpp"
#include "flutter_ml/recording.hpp"
#include "flutter_ml/script.hpp"
#include "inspect/disassemble.hpp"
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
    check_dims(tape.functions(), dims);
    for (const Signature& function : tape.functions()) {
      std::string heading = fmt::format("// function {}\n\n", quote(function.name));
      generate_shaders(tape, function.name, seeded_inputs(function, dims), device,
                       [&](const std::string& source) {
                         fmt::print("{}{}", std::exchange(heading, ""), source);
                       });
    }
  }

  /// False if the file is not flutter_ml's.
  bool print_flutter_ml() const {
    if (!std::filesystem::is_regular_file(model)) return false;  // A pipe can be read only once.
    const SharedBytes file = map_file(model);
    if (!flutter_ml::looks_like_script(file.bytes) && !flutter_ml::looks_like_recording(file.bytes))
      return false;
    if (!device.empty())
      fail("--device needs a Spool tape, which `spool compile` makes of a recording");
    with_context(quote(model), [&] {
      flutter_ml::list(file.bytes, Paint::for_file(STDOUT_FILENO),
                       [](const std::string& line) { fmt::print("{}", line); });
    });
    return true;
  }

  void run() const {
    if (print_flutter_ml()) return;
    try {
      const Tape tape = open_model(std::filesystem::path(model));
      if (!device.empty()) return print_shaders(tape);
      disassemble(tape, {full, Paint::for_file(STDOUT_FILENO)},
                  [](std::string_view piece) { fmt::print("{}", piece); });
    } catch (const NeedsBinding& needs) {
      refuse(needs);
    }
  }
};

}  // namespace

Command dis_command() {
  return make_command<Dis>("dis",
                           "Print a tape, also flutter_ml's, as text; or its kernels for a GPU");
}

}  // namespace spool::cli
