#include "onnx/import.hpp"

#include <algorithm>

#include "compiler/passes.hpp"
#include "core/cancel.hpp"
#include "core/checked.hpp"
#include "core/limits.hpp"
#include "graph/trace.hpp"
#include "onnx/operator.hpp"
#include "onnx/scope.hpp"
#include "ops/control.hpp"

namespace spool::onnx {
namespace {

/// Looks at every node before any is converted, also at those that conversion will skip.
class Survey {
 public:
  explicit Survey(Context& context) : context_(context) {}

  /// Notes the operators that are not supported, and gives the number of nodes with every function
  /// inlined. Each function is looked at once, so that is quick however large the number is.
  std::uint64_t count_nodes(const GraphProto& graph, std::size_t depth = 0) {
    check_limit(Limit::kNesting, depth, "a function or a graph");
    std::uint64_t total = graph.nodes.size();
    for (const NodeProto& node : graph.nodes) {
      poll_cancel();
      for (const auto& [name, data] : node.attributes) {
        const auto* inner = std::get_if<Subgraph>(&data);
        const std::uint64_t once = inner != nullptr ? count_nodes(**inner, depth + 1) : 0;
        // A loop's body is converted twice at least: first to see what grows.
        const bool is_loop = node.op_type == "Loop" || node.op_type == "Scan";
        total = saturating_add(total, saturating_add(once, is_loop ? once : 0));
      }
      if (find_operator(node.op_type) == nullptr)
        total = saturating_add(total, count_called(node, depth + 1));
    }
    return total;
  }

 private:
  std::uint64_t count_called(const NodeProto& node, std::size_t depth) {
    const auto function = context_.model.functions.find(node.op_type);
    if (function == context_.model.functions.end()) {
      context_.problems.add_unsupported(node.op_type, node.name);
      return 0;
    }
    // A function that calls itself finds this 0, and is refused when it is converted.
    const auto [known, is_new] = functions_.try_emplace(node.op_type, 0);
    if (is_new) known->second = count_nodes(function->second.body, depth);
    return known->second;
  }

  Context& context_;
  std::map<std::string, std::uint64_t> functions_;
};

template <class Named>
const Named* find_named(const std::vector<Named>& list, const std::string& name) {
  const auto found = std::ranges::find(list, name, &Named::name);
  return found != list.end() ? &*found : nullptr;
}

void check_option_names(const GraphProto& graph, const CompileOptions& options) {
  const auto check = [&](const std::string& name, bool may_be_initializer) {
    if (find_named(graph.inputs, name) != nullptr) return;
    if (may_be_initializer && find_named(graph.initializers, name) != nullptr) return;
    fail("it has no input {}; it has {}", quote(name), quote_names(graph.inputs));
  };
  for (const auto& [name, tensor] : options.constants) check(name, true);
  for (const auto& [name, type] : options.inputs) check(name, false);
}

/// Refuses a type that the model's declaration rules out.
void check_fits(const ValueInfo& declared, const Type& given) {
  const Type& type = supported(declared.type);
  bool fits = given.dtype == type.dtype && (!declared.has_rank || given.rank() == type.rank());
  for (std::size_t axis = 0; fits && axis < type.rank(); ++axis) {
    const Size& size = type.axes[axis].size;
    fits = !size.is_constant() || !given.axes[axis].size.is_constant() ||
           size == given.axes[axis].size;
  }
  if (!fits)
    fail("it must be {}, not {}",
         declared.has_rank ? to_string(type) : std::string(to_string(type.dtype)), given);
}

/// The inputs that the tape will take. The scope learns of the others.
Values declare_inputs(Scope& scope, const CompileOptions& options) {
  const GraphProto& graph = scope.context.model.graph;
  std::unordered_set<std::string_view> initialized;  // An old model lists each as an input too.
  for (const Initializer& each : graph.initializers) initialized.insert(each.name);
  Values inputs;
  for (const ValueInfo& info : graph.inputs) {
    const std::string& name = info.name;
    try {
      if (const Tensor* fixed = options.constants.find(name)) {
        check_fits(info, Type::of(fixed->dtype(), fixed->shape()));
      } else if (options.inputs.contains(name)) {
        check_fits(info, options.inputs.at(name));
        inputs.push_back(input(name, options.inputs.at(name)));
      } else if (initialized.contains(name)) {
        continue;
      } else if (info.is_optional) {
        scope.define(name, {});
      } else if (const Type& type = supported(info.type); info.has_rank) {
        inputs.push_back(input(name, type));
      } else {
        scope.context.problems.add_rankless(name);
        scope.skip(name);
      }
    } catch (const Error& error) {
      scope.context.problems.add("input", name, error.what());
      scope.skip(name);
    }
  }
  return inputs;
}

/// The sizes to fix, less those that only an input which is now a constant had.
std::map<std::string, std::int64_t> remaining_dims(const GraphProto& graph, const Values& inputs,
                                                   const CompileOptions& options) {
  Symbols open;
  for (const Value& value : inputs) add_symbols(value.node(), open);
  std::map<std::string, std::int64_t> dims = options.dims;
  for (const ValueInfo& info : graph.inputs) {
    const Type* type = std::get_if<Type>(&info.type);
    if (type == nullptr || options.constants.find(info.name) == nullptr) continue;
    for (const Size& size : type->sizes()) {
      const std::string symbol = size.symbol_name().value_or("");
      if (!open.names.contains(symbol)) dims.erase(symbol);
    }
  }
  return dims;
}

/// Appends those whose names no output has yet.
void add_outputs(Graph& graph, const std::vector<NamedValue>& values) {
  std::set<std::string> names;
  for (const NamedValue& output : graph.outputs) names.insert(output.name);
  std::ranges::copy_if(values, std::back_inserter(graph.outputs),
                       [&](const NamedValue& value) { return names.insert(value.name).second; });
}

}  // namespace

Graph import_model(const Model& model, const CompileOptions& options) {
  const auto opset = model.opsets.find("");
  if (opset != model.opsets.end() && (opset->second < 1 || opset->second > kNewestOpset))
    fail("it has opset {}, and Spool reads 1 to {}", opset->second, kNewestOpset);
  check_option_names(model.graph, options);

  const Trace trace;
  Context context{model, KeepList(options.keep)};
  Scope scope(context);
  check_limit(Limit::kNodes, Survey(context).count_nodes(model.graph), Context::kInlined);
  Graph graph{declare_inputs(scope, options), {}};
  graph = passes::fix_sizes(graph, remaining_dims(model.graph, graph.inputs, options));
  context.problems.set_inputs(graph.inputs);
  for (const Value& value : graph.inputs) scope.define(value.name(), ops::bare(value));
  for (const auto& [name, tensor] : options.constants) scope.define(name, constant(tensor.clone()));

  try {
    for (const Value& value : scope.run(model.graph)) {
      const std::string& name = model.graph.outputs[graph.outputs.size()].name;
      if (!value) context.problems.add("output", name, "it is an optional that is absent");
      if (value && value.type().is_list)
        context.problems.add("output", name, "sequences are supported only inside a model");
      graph.outputs.push_back({name, value});
    }
    if (!context.keep.is_empty()) scope.keep_given();
  } catch (const Scope::Skipped&) {
    // The problems say why.
  }
  context.problems.refuse_any();
  context.keep.check_all_found();
  add_outputs(graph, context.kept);
  return ops::counting_random_calls(trace.finish(graph));
}

}  // namespace spool::onnx
