#include "cli/bindings.hpp"

#include <spool/data.hpp>

#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::cli {

Options Bindings::options() {
  return {{"--dim", "NAME=SIZE", &dims, "Fix a free size"},
          {"--constant", "NAME=FILE.npy", &constants, "Fix an input, or replace an initialiser"},
          {"--declare", "NAME=TYPE", &types,
           "Give an input a type such as f32[batch,3], or make an optional one or an initialiser "
           "an input"}};
}

CompileOptions Bindings::read() const {
  CompileOptions options{dims};
  for (const auto& [name, file] : constants) options.constants.push_back({name, read_npy(file)});
  for (const auto& [name, type] : types) {
    options.inputs[name] =
        with_context("input " + quote(name), [text = type] { return Type::parse(text); });
  }
  return options;
}

std::string flags_for(const NeedsBinding& needs) {
  std::vector<std::string> flags;
  flags.reserve(needs.constants.size() + needs.dims.size() + needs.inputs.size());
  for (const std::string& name : needs.constants)
    flags.push_back("--constant " + name + "=FILE.npy");
  for (const std::string& name : needs.dims) flags.push_back("--dim " + name + "=SIZE");
  for (const std::string& name : needs.inputs) flags.push_back("--declare " + name + "=TYPE");
  return join(flags, printable, " ");
}

void ask_for_bindings(const NeedsBinding& needs) {
  fail("{}\nGive {}.", needs.what(), flags_for(needs));
}

void ask_to_compile(const NeedsBinding& needs) {
  fail("{}\nCompile it with {}, or run the ONNX file itself.", needs.what(), flags_for(needs));
}

}  // namespace spool::cli
