#include "onnx/scope.hpp"

#include <algorithm>

#include "core/cancel.hpp"
#include "core/checked.hpp"
#include "core/limits.hpp"
#include "core/unknown_size.hpp"
#include "graph/trace.hpp"
#include "onnx/operator.hpp"
#include "ops/elementwise.hpp"

namespace spool::onnx {
namespace {

/// The message without the node's name, which the operation that failed may have put before it.
std::string_view without_name(std::string_view why, const std::string& name) {
  const std::string named = fmt::format(" {}: ", quote(name));
  const std::string_view after_operation = why.substr(std::min(why.find(' '), why.size()));
  return after_operation.starts_with(named) ? after_operation.substr(named.size()) : why;
}

std::int64_t default_version(const Opsets& opsets, std::int64_t fallback) {
  return opsets.contains("") ? opsets.at("") : fallback;
}

}  // namespace

void Context::count_nodes(std::uint64_t count) {
  poll_cancel();
  nodes = saturating_add(nodes, count);
  check_limit(Limit::kNodes, nodes, kInlined);
  check_limit(Limit::kMemory, Node::bytes_made() - bytes_before, "its graph");
}

void Context::count_constant(DType dtype, const Shape& shape) {
  constant_bytes = saturating_add(constant_bytes, byte_size(dtype, shape));
  check_limit(Limit::kMemory, constant_bytes, "the model's constants");
}

Scope::Scope(Context& shared)
    : context(shared), opset_(default_version(shared.model.opsets, kNewestOpset)) {}

Scope::Scope(Scope& parent, bool sees_parent)
    : context(parent.context),
      outer_(sees_parent ? &parent : nullptr),
      depth_(parent.depth_ + 1),
      is_in_body_(sees_parent || parent.is_in_body_),
      opset_(parent.opset_),
      prefix_(parent.prefix_),
      attributes_(sees_parent ? parent.attributes_ : AttributeMap{}),
      callers_(parent.callers_) {
  check_limit(Limit::kNesting, depth_, "a function or a graph");
  context.count_nodes(1);
}

void Scope::define(const std::string& name, const Value& value) {
  if (!values_.emplace(name, value).second) fail("{} is defined twice", quote(name));
  if (!value) return;
  // A loop's body is first built on its initial values, which only its first turn has.
  const bool is_initial = is_in_body_ && Trace::began_after(value.node().serial);
  context.known.observe(is_initial ? value : value.named(prefix_ + name));
}

void Scope::keep(const std::string& name, const Value& value) {
  Trace::add_effect(kept(value, name));
  if (!is_in_body_) context.kept.push_back({name, value});
}

void Scope::keep_given() {
  const GraphProto& graph = context.model.graph;
  const auto offer = [&](const std::string& name) {
    // An initialiser that nothing reads has no value yet.
    const bool is_there = values_.contains(name) || context.keep.claims(name);
    const Value value = is_there ? find(name) : Value();
    if (value && context.keep.takes(name, value, KeepList::By::kNameOnly))
      context.kept.push_back({name, value});
  };
  for (const ValueInfo& input : graph.inputs) offer(input.name);
  for (const Initializer& initializer : graph.initializers) offer(initializer.name);
}

Value Scope::find(const std::string& name) {
  if (name.empty()) return {};
  if (values_.contains(name)) return values_.at(name);
  if (skipped_.contains(name)) throw Skipped{};
  if (!initializers_.contains(name)) {
    if (outer_ == nullptr) fail("nothing before it defines {}", quote(name));
    return outer_->find(name);
  }
  const OrUnsupported<Tensor>& tensor = initializers_.at(name)->tensor;
  if (const auto* refusal = std::get_if<Unsupported>(&tensor)) {
    context.problems.add("initialiser", name, refusal->why);
    throw Skipped{};
  }
  define(name, weight(name, supported(tensor)));
  return values_.at(name);
}

Values Scope::run(const GraphProto& graph) {
  for (const Initializer& initializer : graph.initializers)
    initializers_[initializer.name] = &initializer;
  for (const NodeProto& node : graph.nodes) {
    context.count_nodes(1);
    const std::string name = prefix_ + node.name;
    try {
      const SourceScope source(name);
      convert(node);
      continue;
    } catch (const Problems::Unbound& error) {
      context.problems.add_unbound(node.op_type, name, error.what());
    } catch (const LimitExceeded& error) {  // It ends the import, and the innermost node is named.
      if (std::exchange(context.has_passed_limit, true)) throw;
      rethrow_as(
          fmt::format("{}: {}", describe(node.op_type, name), without_name(error.what(), name)));
    } catch (const Error& error) {
      context.problems.add(node.op_type, name, std::string(without_name(error.what(), name)));
    } catch (const Skipped&) {
      // Its cause has been noted.
    }
    skipped_.insert(node.outputs.begin(), node.outputs.end());
  }
  Values outputs;
  for (const ValueInfo& output : graph.outputs) outputs.push_back(find(output.name));
  return outputs;
}

Values Scope::run_inner(const GraphProto& graph, const Values& arguments) {
  if (arguments.size() != graph.inputs.size())
    fail("its graph takes {} inputs, and gets {}", graph.inputs.size(), arguments.size());
  Scope inner(*this, true);
  auto axis_sizes = context.known.axis_sizes;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& name = graph.inputs[i].name;
    inner.define(name, arguments[i]);
    if (arguments[i] && context.keep.takes(prefix_ + name, arguments[i]))
      inner.keep(prefix_ + name, arguments[i]);
  }
  Values outputs = inner.run(graph);
  context.known.axis_sizes = std::move(axis_sizes);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i])
      fail("its graph's output {} is an absent optional", quote(graph.outputs[i].name));
  }
  return outputs;
}

const AttributeData* Scope::resolve(const AttributeData& data) const {
  const auto* reference = std::get_if<Reference>(&data);
  if (reference == nullptr) return &data;
  const auto found = attributes_.find(reference->name);
  return found != attributes_.end() ? &found->second : nullptr;
}

Values Scope::call_function(const FunctionProto& function, const NodeProto& node,
                            const Values& inputs) {
  const std::vector<ValueInfo>& parameters = function.body.inputs;
  if (inputs.size() > parameters.size())
    fail("the function takes {} inputs, not {}", parameters.size(), inputs.size());
  if (std::ranges::count(callers_, &function) > 0) fail("the function calls itself");
  Scope inner(*this, false);
  inner.callers_.push_back(&function);
  inner.opset_ = default_version(function.opsets, opset_);
  inner.attributes_ = function.defaults;
  for (const auto& [name, data] : node.attributes) {
    if (const AttributeData* given = resolve(data)) inner.attributes_[name] = *given;
  }
  for (std::size_t i = 0; i < parameters.size(); ++i)
    inner.define(parameters[i].name, i < inputs.size() ? inputs[i] : Value());
  inner.prefix_ = prefix_ + node.name + "/";
  return inner.run(function.body);
}

/// PyTorch's exporter stores weights that happen to be equal once, and gives the others as
/// identities of it. They are different weights, and must train apart.
bool Scope::is_merged_weight(const NodeProto& node, const Values& inputs) const {
  return context.model.producer == "pytorch" && node.op_type == "Identity" &&
         node.outputs.size() == 1 && inputs.size() == 1 && initializers_.contains(node.inputs[0]) &&
         inputs[0] && inputs[0].node().is(kWeight);
}

void Scope::convert(const NodeProto& node) {
  const auto function = context.model.functions.find(node.op_type);
  const Operator* converter = find_operator(node.op_type);
  if (converter == nullptr && function == context.model.functions.end()) throw Skipped{};

  Values inputs;
  for (const std::string& name : node.inputs) inputs.push_back(find(name));
  Values results;
  if (is_merged_weight(node, inputs)) {
    results = {weight(node.outputs[0], inputs[0].node().tensor)};
  } else if (converter == nullptr) {
    results = call_function(function->second, node, inputs);
  } else {
    const ops::StrictTypes strict;
    Call call(node, std::move(inputs), opset_, *this);
    try {
      results = converter->convert(call).values;
    } catch (const UnknownSize& error) {
      context.problems.need(error.size, error.what());
    }
    call.refuse_unread_attributes();
  }
  for (std::size_t number = 0; number < node.outputs.size(); ++number) {
    const std::string& name = node.outputs[number];
    if (name.empty()) continue;
    if (number >= results.size()) fail("it has no output {}, {}", number, quote(name));
    const Value& result = results[number];
    define(name, result);
    if (!result || context.keep.is_empty()) continue;
    const bool is_node_kept = !result.type().is_list && context.keep.claims(prefix_ + node.name);
    if (context.keep.takes(prefix_ + name, result) || is_node_kept) keep(prefix_ + name, result);
  }
}

}  // namespace spool::onnx
