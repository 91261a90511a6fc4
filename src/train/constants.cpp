#include "train/constants.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "ops/codes.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/products.hpp"

namespace spool::train {
namespace {

/// What a constant seems to be. Empty for a real weight.
using Role = std::string_view;
constexpr Role kStatistic = "a running statistic";

// What the elements say.

double element(const Node& weight, std::int64_t index) {
  return load(weight.tensor.dtype(), weight.tensor.bytes(), index).real();
}

template <class Test>
bool all_elements(const Node& weight, Test test) {
  for (std::int64_t i = 0; i < weight.tensor.count(); ++i) {
    if (!test(element(weight, i))) return false;
  }
  return true;
}

/// Whether two elements are further apart than training takes those that started equal.
bool varies(const Node& weight) {
  return !all_elements(weight, [&](double x) { return std::abs(x - element(weight, 0)) < 0.25; });
}

/// Zeros and numbers that softmax makes nothing of; any with a huge negative; or zeros and ones,
/// unless they are added, as the bias of an LSTM's gates is.
bool is_mask(const Node& weight, bool is_added) {
  if (!all_elements(weight, [](double x) { return x > -1e9; })) return true;
  return ((!is_added && all_elements(weight, [](double x) { return x == 0 || x == 1; })) ||
          all_elements(weight, [](double x) { return x == 0 || x <= -100; })) &&
         varies(weight);
}

/// Enough for a table that was rounded to bf16.
constexpr double kTolerance = 0.02;

/// Whether each row has as many sines as cosines of the same angles, in any order, or is padding.
bool is_sinusoidal(const Node& weight) {
  if (weight.tensor.rank() < 2) return false;
  const std::int64_t width = weight.tensor.shape().back();
  if (weight.tensor.count() <= width) return false;
  for (std::int64_t row = 0; row < weight.tensor.count(); row += width) {
    double squares = 0;
    for (std::int64_t i = row; i < row + width; ++i) squares += std::pow(element(weight, i), 2);
    const double share = 2 * squares / static_cast<double>(width);
    if (share != 0 && !(std::abs(share - 1) < kTolerance / 4)) return false;
  }
  const auto is_whole = [](double x) { return x == std::round(x); };
  return all_elements(weight, [](double x) { return std::abs(x) <= 1; }) &&
         !all_elements(weight, is_whole) && varies(weight);
}

/// Whether they are the cosines and the sines of the same angles, at any one amplitude.
bool are_rotary(const Node& a, const Node& b) {
  if (a.types != b.types || a.tensor.rank() < 2 || a.tensor.count() < 4) return false;
  const auto radius = [&](std::int64_t i) { return std::hypot(element(a, i), element(b, i)); };
  for (std::int64_t i = 1; i < a.tensor.count(); ++i) {
    if (!(std::abs(radius(i) / radius(0) - 1) < kTolerance / 2)) return false;
  }
  const auto is_small = [&](double x) { return std::abs(x) < radius(0) * 0.9; };
  return varies(a) && varies(b) && !(all_elements(a, is_small) && all_elements(b, is_small));
}

/// The weights that are rotary with another. The two of a pair are read together, so each is tried
/// only with the last few of its type.
std::unordered_set<const Node*> find_rotary(const Nodes& weights) {
  constexpr std::size_t kReach = 32;
  std::unordered_map<std::string, Nodes> by_type;
  std::unordered_set<const Node*> rotary;
  for (const Node* weight : weights) {
    Nodes& alike = by_type[to_string(weight->types[0])];
    alike.push_back(weight);
    for (const Node* other : std::span(alike).last(std::min(alike.size(), kReach))) {
      if (are_rotary(*weight, *other)) rotary.insert({weight, other});
    }
  }
  return rotary;
}

// What the uses say.

bool is_product(const Node& node) { return node.is(ops::kMatmul) || node.is(ops::kConv); }

/// A table is the same table when rows are looked up in it, or it is joined to itself.
bool moves(const Node& node) {
  const auto is_first = [&](const Value& x) { return origin(x) == origin(node.inputs[0]); };
  return passes_on(node) || node.is(ops::kGather) ||
         (node.is(ops::kConcat) && std::ranges::all_of(node.inputs, is_first));
}

/// Whether the value is the codes of quantised numbers, or sums of them, as floats.
bool is_codes(Value value) {
  for (;; value = Value(value.node().inputs[0])) {
    const Node& node = value.node();
    if (node.is(ops::kGather) && node.inputs[0].node().is(kConstant))  // A codebook.
      return node.is_constant;
    const DType dtype = value.dtype();
    if (dtype == DType::kBool || dtype == DType::kI64) return false;
    if (!is_float(dtype) || byte_size(dtype) == 1) return true;
    if (!passes_on(node) && !ops::is(value, ScalarOp::kCast) && !ops::is(value, ScalarOp::kSub))
      return false;
  }
}

class Judge {
  using enum ScalarOp;

 public:
  Judge(const Graph& graph, const Uses& uses) : uses_(uses), rotary_(find_rotary(uses.weights())) {
    for (const Value& input : graph.inputs) raw_.insert(&input.node());
    for (const Node* node : uses.nodes()) look_back(*node);
    const Nodes& nodes = uses.nodes();
    std::for_each(nodes.rbegin(), nodes.rend(), [&](const Node* node) { look_ahead(*node); });
  }

  /// A weight is a constant if it is one to each reader that passes a gradient to it.
  Role role_of(const Node& weight) const {
    const std::string& name = weight.names[0];
    if (name.ends_with("running_mean") || name.ends_with("running_var")) return kStatistic;
    if (weight.tensor.rank() == 0) return "a number without axes";
    if (weight.tensor.count() == 0) return "empty";
    if (byte_size(weight.tensor.dtype()) == 1) return "quantised";
    if (is_sinusoidal(weight) || rotary_.contains(&weight)) return "a table of sines and cosines";

    Role role = "out of any gradient's reach";
    for (const Use& use : uses_.of(weight.result(), moves)) {
      if (use.reader == nullptr) return {};
      if (!passes_gradient(use)) continue;
      role = role_in(use, weight);
      if (role.empty()) break;
    }
    return role;
  }

 private:
  void look_back(const Node& node) {
    const auto any_input = [&](const std::unordered_set<const Node*>& set) {
      return std::ranges::any_of(node.inputs,
                                 [&](const Value& x) { return set.contains(&x.node()); });
    };
    const auto is_fixed_or_raw = [&](const Value& x) {
      return x.node().is_constant || raw_.contains(&x.node());
    };
    if (node.is(spool::kInput) || any_input(data_)) data_.insert(&node);
    const bool is_linear = passes_on(node) || node.op->scalar == kCast || node.op->scalar == kAdd ||
                           node.op->scalar == kSub || node.op->scalar == kMul ||
                           node.op->scalar == kDiv;
    if (is_linear && any_input(raw_) && std::ranges::all_of(node.inputs, is_fixed_or_raw))
      raw_.insert(&node);
    if (node.is_constant &&
        (node.op->scalar == kSqrt || node.op->scalar == kRsqrt || any_input(rooted_)))
      rooted_.insert(&node);
  }

  void look_ahead(const Node& node) {
    const bool rounds = node.op->scalar == kFloor || node.op->scalar == kRound ||
                        (node.op->scalar == kCast && !is_float(node.types[0].dtype) &&
                         is_float(node.inputs[0].dtype()));
    const bool makes_codes = node.is(ops::kRoundThrough) || node.is(ops::kCodes);
    if ((rounds && !makes_codes) || node.op->name == "stop_gradient") return;
    for (const Value& result : node.results()) {
      const auto passes = [&](const Use& use) { return passes_gradient(use); };
      if ((is_float(result.dtype()) || node.op->grad != nullptr) &&
          std::ranges::any_of(uses_.of(result, [](const Node&) { return false; }), passes))
        live_.insert(&node);
    }
  }

  bool passes_gradient(const Use& use) const {
    if (use.reader == nullptr || !use.reader->bodies.empty()) return true;
    return live_.contains(use.reader) && !(use.reader->op->name == "dropout" && use.input == 1);
  }

  /// Whether the use's result is read, and only in ways that pass the test.
  template <class Test>
  bool leads_only_to(const Use& use, Test test) const {
    const std::vector<Use> next = uses_.of(use.reader->result(), moves);
    return !next.empty() && std::ranges::all_of(next, test);
  }

  Role role_in(const Use& use, const Node& weight) const {
    const Op& op = *use.reader->op;
    if (std::ranges::count(op.statistics, use.input) > 0 || is_statistic(use)) return kStatistic;
    if (is_quantisation(use)) return "a scale or zero point of quantised numbers";
    if (is_angle(use)) return "an angle or a frequency";
    if (!op.scalar && !use.is(ops::kConcat) && op.name != "attention") return {};
    if (is_mask(weight, use.is(kAdd))) return "a mask";
    if (is_preparation(use)) return "the mean or deviation of an input";
    if (weight.tensor.count() == 1) return is_learnt_number(use, weight) ? "" : "a single number";
    // Such as the scales of a resizing, of which each meets only positions.
    const auto is_data = [&](const Value& x) { return data_.contains(&x.node()); };
    const bool is_setting = use.value.type().count() == 1 && op.scalar &&
                            std::ranges::none_of(use.reader->inputs, is_data);
    return is_setting ? "a list of settings" : "";
  }

  /// The variance in sqrt(variance + epsilon). The mean in (x - mean) / deviation, or in
  /// shift - mean * factor.
  bool is_statistic(const Use& use) const {
    const auto is_root = [](const Use& next) { return next.is(kSqrt) || next.is(kRsqrt); };
    const auto is_rooted = [&](const Value& x) { return rooted_.contains(&x.node()); };
    const auto is_subtrahend = [](const Use& next) { return next.is(kSub) && next.input == 1; };
    const auto is_divisor = [](const Use& next) { return next.is(kDiv) && next.input == 1; };
    if (is_root(use)) return true;
    if (use.is(kAdd)) return use.reader->is_constant && leads_only_to(use, is_root);
    if (use.is(kMul)) return is_rooted(use.partner()) && leads_only_to(use, is_subtrahend);
    if (is_divisor(use)) {
      const Value centred = origin(use.partner());
      return ops::is(centred, kSub) && centred.node().inputs[1].node().is_constant;
    }
    return is_subtrahend(use) && leads_only_to(use, [&](const Use& next) {
             if (next.is(kDiv)) return next.input == 0 && next.partner().node().is_constant;
             return next.is(kMul) && is_rooted(next.partner());
           });
  }

  /// The scales of a product's two sides may be multiplied together first.
  bool is_quantisation(const Use& use) const {
    const auto scales_codes = [](const Use& next) {
      return (next.is(kMul) || next.is(kSub)) && is_codes(next.partner());
    };
    if (use.reader->op->primitive == &primitives::kMatmulBlocks) return use.input > 0;
    if (use.is(kDiv)) return leads_only_to(use, [](const Use& next) { return next.is(kRound); });
    return scales_codes(use) || (use.is(kMul) && leads_only_to(use, scales_codes));
  }

  /// A sine alone is an activation, and the weights before it are learnt.
  bool is_angle(const Use& use) const {
    const auto is_wave = [](const Use& next) { return next.is(kSin) || next.is(kCos); };
    if (is_wave(use)) return true;
    return (use.is(kMul) || use.is(ops::kMatmul)) && leads_only_to(use, is_wave) &&
           !leads_only_to(use, [](const Use& next) { return next.is(kSin); });
  }

  /// Arithmetic on an input, before any layer has read it. An addend or a factor might be a table
  /// of positions or a learnt gain, unless it follows the mean, or is for the colours of an image.
  bool is_preparation(const Use& use) const {
    if (!raw_.contains(use.reader) || use.reader->inputs.size() != 2) return false;
    const auto is_arithmetic = [](const Node& node) {
      return passes_on(node) || node.op->scalar || node.op->transposed != nullptr;
    };
    if (std::ranges::none_of(uses_.of(use.reader->result(), is_arithmetic), [](const Use& next) {
          return next.reader != nullptr && is_product(*next.reader);
        }))
      return false;
    if (use.is(kSub) || use.is(kDiv)) return use.input == 1;
    const Size count = origin(use.value).type().count();
    return (use.is(kMul) && ops::is(origin(use.partner()), kSub)) ||
           (use.partner().rank() == 4 && count.is_constant() && count.value() <= 4);
  }

  /// Of an elementwise reader. One number is learnt as the bias of a product; where a layer has one
  /// for each feature, and there is just one feature; as the slope of a rectifier; and as a gate
  /// that starts shut.
  bool is_learnt_number(const Use& use, const Node& weight) const {
    if (!use.is(kAdd) && !use.is(kMul)) return false;
    const Value& x = use.partner();
    if (use.is(kAdd) && leads_only_to(use, [](const Use& next) {
          return next.is(kSqrt) || next.is(kRsqrt) || next.is(kLog) || next.is(kPow) ||
                 (next.is(kDiv) && next.input == 1);
        }))
      return false;
    const auto is_rectifier = [&](const Use& next) {
      return next.is(kSelect) && next.reader->inputs[2] == x;
    };
    if (use.is(kMul) && (element(weight, 0) == 0 || leads_only_to(use, is_rectifier))) return true;
    const Value made = origin(x);
    if (is_product(made.node()) && (use.is(kAdd) || made.size(-1) == 1)) return true;
    return data_.contains(&x.node()) && (x.rank() < 2 || x.size(-1) == 1);
  }

  const Uses& uses_;
  std::unordered_set<const Node*> rotary_;
  std::unordered_set<const Node*> data_;    ///< What depends on an input.
  std::unordered_set<const Node*> raw_;     ///< The inputs, perhaps shifted and scaled.
  std::unordered_set<const Node*> rooted_;  ///< The constants that depend on a square root.
  std::unordered_set<const Node*> live_;    ///< What passes a gradient on to its inputs.
};

}  // namespace

std::unordered_map<const Node*, std::string_view> find_constants(
    const Graph& graph, const Uses& uses, const std::set<std::string>& known) {
  const Judge judge(graph, uses);
  std::unordered_map<const Node*, std::string_view> constants;
  for (const Node* weight : uses.weights()) {
    if (const Role role = judge.role_of(*weight); !role.empty()) constants[weight] = role;
    if (known.contains(weight->names[0])) constants.emplace(weight, "a buffer of its module");
  }
  return constants;
}

}  // namespace spool::train
