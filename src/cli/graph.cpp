#include <algorithm>

#include "cli/bindings.hpp"
#include "cli/model_file.hpp"
#include "core/file.hpp"
#include "core/text.hpp"
#include "inspect/graphviz.hpp"
#include "inspect/picture.hpp"
#include "vm/handles.hpp"

namespace spool::cli {
namespace {

struct Draw {
  std::string model;
  std::string output;
  bool before = false;
  std::string function = "predict";
  std::vector<std::string> patterns;
  Bindings bindings;

  Options options() {
    return Options{
               model_option(model),
               {"-o,--output", "G.svg", &output, "The picture: .svg, .png, .pdf or .dot", true},
               {"--before", "", &before, "Draw an ONNX model as imported, before the passes"},
               {"--function", "NAME", &function, "The function of a tape (default: predict)"},
               {"--nodes", "PATTERN", &patterns, "Draw only these nodes; * stands for any text"}} +
           bindings.options();
  }

  void run() const {
    check_spares_model(output, model);
    const std::string extension = std::filesystem::path(output).extension();
    constexpr std::array<std::string_view, 4> kExtensions{".svg", ".png", ".pdf", ".dot"};
    if (std::ranges::count(kExtensions, extension) == 0)
      fail("{} must end in one of {}", quote(output), join(kExtensions, std::identity()));
    check_writable(output);

    Picture picture = draw();
    picture.title = fmt::format("{}: {}", std::filesystem::path(model).filename().string(),
                                before ? "as imported" : function);
    if (!patterns.empty()) picture = part_of(picture, patterns);
    const std::string dot = to_dot(picture);
    const std::string file = extension == ".dot" ? dot : run_graphviz(dot, extension.substr(1));
    write_file(output, std::as_bytes(std::span(file)));
  }

  Picture of_tape(const Tape& tape) const {
    const vm::Module& module = *tape.handle()->module;
    const std::vector<tape::Function>& all = module.program().functions;
    // A private function can be drawn too. `find_function` refuses any other name.
    const auto found = std::ranges::find(
        all, function, [](const tape::Function& each) { return each.signature.name; });
    return picture_of(module.program(), found != all.end()
                                            ? static_cast<std::size_t>(found - all.begin())
                                            : module.find_function(function));
  }

  Picture draw() const {
    const ModelFile file(model);
    const onnx::Source& source = file.source();
    const CompileOptions options = bindings.read();
    if (source.is_tape() && before)
      fail("{} is a tape, so its passes have run; --before needs the ONNX file", quote(model));
    if (source.is_tape()) return of_tape(source.open(options));
    if (function != "predict")
      fail("an ONNX model has only the function 'predict', not {}", quote(function));
    try {
      const onnx::Model parsed = source.parse();
      Picture imported = picture_of(source.import(parsed, options), parsed);
      if (before) return imported;
      Picture compiled = of_tape(source.compile(parsed, options));
      add_absorbed_nodes(compiled, imported);
      return compiled;
    } catch (const NeedsBinding& needs) {
      ask_for_bindings(needs);
    }
  }
};

}  // namespace

Command graph_command() {
  return make_command<Draw>("graph", "Draw a model, before or after the passes, or a tape");
}

}  // namespace spool::cli
