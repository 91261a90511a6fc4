#include "onnx/model_compiler.hpp"

#include "vm/handles.hpp"

namespace spool::onnx {
namespace {

template <class Named>
std::vector<tape::Port> names_of(const std::vector<Named>& list) {
  std::vector<tape::Port> ports;
  ports.reserve(list.size());
  for (const Named& item : list) ports.push_back({item.name, {}});
  return ports;
}

const tape::Signature& predict_of(const Tape& tape) {
  const vm::Module& module = *tape.handle()->module;
  return module.program().functions[module.find_function("predict")].signature;
}

}  // namespace

ModelCompiler::ModelCompiler(Source source, const CompileOptions& options, const vm::Links& state,
                             ModelBreakpoints& breakpoints)
    : source_(std::move(source)),
      model_(source_.parse()),
      binder_(model(), options),
      links_(vm::resolve_links(state, names_of(model().graph.outputs), names_of(binder_.inputs()))),
      breakpoints_(breakpoints) {
  for (const auto& link : links_) binder_.mark_as_state(link.second);
}

const Model& ModelCompiler::model() {
  if (!model_) model_ = source_.parse();
  return *model_;
}

void ModelCompiler::let_model_go() {
  holds_model_ = false;
  forget_model();
}

void ModelCompiler::forget_model() {
  if (holds_model_) return;
  model_.reset();
  evict(source_.bytes().owner, source_.bytes().bytes);
  source_.external_data().evict();
}

template <class Work>
auto ModelCompiler::with_model(const Work& work) {
  try {
    auto result = work();
    forget_model();
    return result;
  } catch (...) {
    forget_model();
    throw;
  }
}

ModelCompiler::Compiled ModelCompiler::compile(const Binder::Binding& binding,
                                               const std::set<std::string>& inner) {
  Compiled first = compile(binder_.options(binding), inner);
  if (!binder_.untie_lengths(predict_of(first.tape), links_)) return first;
  return compile(binder_.options(binding), inner);
}

ModelCompiler::Compiled ModelCompiler::compile(const CompileOptions& options,
                                               const std::set<std::string>& inner) {
  return with_model([&] {
    CompileOptions all = options;
    all.keep.insert(all.keep.end(), inner.begin(), inner.end());
    for (std::string& where : breakpoints_.values(source_, model(), all))
      all.keep.push_back(std::move(where));
    return Compiled{options, source_.compile(model(), all), all.keep == options.keep};
  });
}

Tape ModelCompiler::compile_plain(const CompileOptions& options) {
  return with_model([&] { return source_.compile(model(), options); });
}

}  // namespace spool::onnx
