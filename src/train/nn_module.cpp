#include <spool/compile.hpp>
#include <spool/nn/module.hpp>
#include <spool/trace.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/random.hpp"
#include "core/text.hpp"
#include "ops/control.hpp"

namespace spool::nn {
namespace {

thread_local Random initial_weights(0);

template <class Draw>
Tensor drawn(const Shape& shape, const Draw& draw) {
  Tensor tensor = Tensor::uninitialized(DType::kF32, shape);
  for (float& value : tensor.mutable_values<float>()) value = static_cast<float>(draw());
  return tensor;
}

std::string dotted(const std::string& path, const std::string& name) {
  return path.empty() ? name : path + "." + name;
}

}  // namespace

void manual_seed(std::uint64_t seed) {
  initial_weights = Random(seed);
  ops::seed_random_calls(seed);
}

Tensor uniform(const Shape& shape, double bound) {
  return drawn(shape, [&] { return initial_weights.symmetric() * bound; });
}

/// By Box and Muller's method.
Tensor normal(const Shape& shape) {
  return drawn(shape, [] {
    const double radius = std::sqrt(-2 * std::log((1 - initial_weights.symmetric()) / 2));
    return radius * std::cos(std::numbers::pi * initial_weights.symmetric());
  });
}

Parameter::Parameter(Module* owner, std::string name, const std::optional<Tensor>& initial,
                     const Names& axes)
    : owner_(owner), name_(std::move(name)) {
  if (owner == nullptr) fail("the parameter {} needs an owner", quote(name_));
  if (initial) reset(*initial, axes);
  owner_->parameters_.push_back(this);
}

Parameter::~Parameter() { std::erase(owner_->parameters_, this); }

void Parameter::reset(const Tensor& initial, const Names& axes) {
  const Value value = weight(dotted(owner_->path_, name_), initial);
  Value::operator=(axes.empty() ? value : with_axes(value, axes));
}

Module::Module(Module* owner, std::string name)
    : owner_(owner), name_(std::move(name)), path_(dotted(owner ? owner->path_ : "", name_)) {
  if (owner_ != nullptr) owner_->members_.push_back(this);
}

Module::~Module() {
  if (owner_ != nullptr) std::erase(owner_->members_, this);
}

Module::Scope::Scope(const Module* module)
    : source_(std::make_shared<SourceScope>(module->path_)) {}

Value Module::operator()(const Value& x) const {
  const Scope scope(this);
  return forward(x);
}

Value Module::forward(const Value&) const {
  fail("{} has no `forward` of one tensor", describe("module", path_));
}

Graph Module::trace(const Value& x, const std::string& output) const {
  return spool::trace({x}, [&](const Values& inputs) {
    return std::vector<NamedValue>{{output, (*this)(inputs[0])}};
  });
}

ByName<Parameter*> Module::parameters_by_path() const {
  ByName<Parameter*> all;
  for (Parameter* parameter : parameters_) {
    if (*parameter) all.emplace_back(parameter->name_, parameter);
  }
  for (const Module* member : members_) {
    for (const auto& [path, parameter] : member->parameters_by_path())
      all.emplace_back(dotted(member->name_, path), parameter);
  }
  return all;
}

void Module::for_each_tensor(const std::function<void(const std::string& path, Value&)>& visit) {
  for (const auto& [path, parameter] : parameters_by_path()) visit(path, *parameter);
}

std::vector<NamedValue> Module::weights() const {
  std::vector<NamedValue> all;
  for (const auto& [path, parameter] : parameters_by_path()) all.push_back({path, *parameter});
  return all;
}

NamedTensors Module::state_dict() const {
  NamedTensors state;
  for (const auto& [path, value] : weights()) state.push_back({path, evaluate(Values{value})[0]});
  return state;
}

void Module::load_state_dict(const NamedTensors& state, bool strict) {
  const ByName<Parameter*> all = parameters_by_path();
  for (const auto& [path, tensor] : state) {
    const auto found = std::ranges::find(all, path, &ByName<Parameter*>::value_type::first);
    if (found == all.end()) {
      // PyTorch's batch norm counts its batches.
      if (!strict || path.ends_with("num_batches_tracked")) continue;
      fail("load_state_dict: there is no weight {}", quote(path));
    }
    const Type given = Type::of(tensor.dtype(), tensor.shape());
    if (given != ops::bare(*found->second).type())
      fail("load_state_dict: {} is {}, not {}", quote(path), found->second->type(), given);
  }
  for (const auto& [path, parameter] : all) {
    if (strict && state.find(path) == nullptr) fail("load_state_dict: {} is missing", quote(path));
  }
  for (const auto& [path, parameter] : all) {
    if (const Tensor* tensor = state.find(path))
      parameter->reset(*tensor, ops::names_of(*parameter));
  }
}

Sequential& Sequential::add(std::function<Value(const Value&)> step) {
  steps_.push_back(std::move(step));
  return *this;
}

Value Sequential::forward(const Value& x) const {
  Value y = x;
  for (const auto& step : steps_) y = step(y);
  return y;
}

}  // namespace spool::nn
