#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "compiler/evaluate.hpp"
#include "compiler/passes.hpp"
#include "compiler/small_matrix.hpp"
#include "ops/elementwise.hpp"
#include "ops/movement.hpp"
#include "ops/patches.hpp"
#include "ops/products.hpp"
#include "ops/views.hpp"

namespace spool::passes {
namespace {

/// Less than these saves next to nothing, and is seldom a learnt layer.
constexpr std::int64_t kLeastWeights = 1024;
constexpr std::int64_t kLeastDepth = 16;

bool is_worthwhile(const Value& weights, const Size& depth) {
  return weights.node().is_constant && is_float(weights.dtype()) &&
         weights.dtype() != DType::kF64 && weights.type().count().value() >= kLeastWeights &&
         depth.value() >= kLeastDepth;
}

Tensor elements_of(const Value& x) {
  const Value wide = cast(x, DType::kF32);
  return wide.node().is_literal() ? wide.node().tensor : evaluate_once({wide})[0];
}

/// A product in which one operand is a constant matrix.
struct Layer {
  Value weights;
  bool is_left = false;  ///< Whether they are the first operand.

  static std::optional<Layer> of(const Node& node) {
    if (!ops::is_bare_product(node) || node.is_constant || node.attributes.has("packed")) return {};
    const bool is_conv = node.is(ops::kConv);
    const bool is_left = !is_conv && node.inputs[0].node().is_constant;
    const Layer layer{node.inputs[is_left ? 0 : 1], is_left};
    const Value& weights = layer.weights;
    if (!weights.node().is_constant || weights.type().count() == 0) return {};
    const bool is_one_matrix = is_conv
                                   ? node.attributes.integer("groups") == 1
                                   : weights.type().count() == weights.size(-2) * weights.size(-1);
    if (!is_one_matrix || !is_worthwhile(weights, layer.matrix().size(0))) return {};
    return layer;
  }

  /// [K, N]
  Value matrix() const {
    const Value rows = reshape(weights, {-1, weights.size(-1)});
    return is_left ? ops::transpose_matrices(rows) : rows;
  }
};

/// How large each element along the last axis tends to be, squared, if it comes straight from a
/// normalisation. Language models have a few that are far larger than the rest, and an error in the
/// weights that meet those matters so much more.
std::vector<float> mean_squares(Value x) {
  const Size depth = x.size(-1);
  const auto keeps_rows = [&](const Node& node) {
    return (node.is(ops::kReshape) || node.is(ops::kSlice) ||
            ops::is(node.result(), ScalarOp::kCast)) &&
           node.inputs[0].rank() > 0 && node.inputs[0].size(-1) == depth;
  };
  while (keeps_rows(x.node())) x = Value(x.node().inputs[0]);
  if (x.node().op->primitive != &primitives::kNormalize && !ops::is(x, ScalarOp::kMul)) return {};

  std::vector<float> squares;
  for (const Value& each : x.node().inputs) {  // Its scale and its bias.
    if (!each.node().is_constant || each.rank() == 0 || each.size(-1) != depth ||
        each.type().count() != depth) {
      continue;
    }
    const Tensor elements = elements_of(each);
    squares.resize(static_cast<std::size_t>(depth.value()));
    std::ranges::transform(squares, elements.values<float>(), squares.begin(),
                           [](float sum, float term) { return sum + term * term; });
  }
  const auto is_finite = [](float square) { return std::isfinite(square); };
  if (squares.empty() || !std::ranges::all_of(squares, is_finite)) return {};
  const float most = std::ranges::max(squares);
  if (most == 0) return {};
  for (float& square : squares) square = std::max(square / most, 1e-6F);
  return squares;
}

/// Whether all that is done with a value is to multiply others by it, as with the sines and cosines
/// of rotary positions. Those are not learnt, and do not bear rounding.
bool is_only_a_factor(const Value& value, const Readers& readers) {
  Values pending{value};
  std::unordered_set<Value> seen;
  while (!pending.empty()) {
    const Value next = pending.back();
    pending.pop_back();
    for (const Node* reader : readers.of(next)) {
      if (reader == nullptr) return false;
      const Value result = reader->result();
      const auto varies = [&](const Value& x) { return x != next && !x.node().is_constant; };
      if (ops::is(result, ScalarOp::kMul) && std::ranges::any_of(reader->inputs, varies)) continue;
      const bool passes_it_on = reader->op->view != nullptr || reader->is(ops::kConcat) ||
                                ops::is(result, ScalarOp::kCast) ||
                                ops::is(result, ScalarOp::kNeg) || ops::is(result, ScalarOp::kMul);
      if (!passes_it_on) return false;
      if (seen.insert(result).second) pending.push_back(result);
    }
  }
  return true;
}

class Shrinking {
 public:
  Shrinking(const Graph& graph, const SmallFormat& format) : format_(format), readers_(graph) {
    // Products come first, so that a table finds the one that it is tied to.
    for (const Node* node : in_order(graph)) {
      const std::optional<Layer> layer = Layer::of(*node);
      if (!layer || find(*layer) != nullptr) continue;
      const bool has_rows = node->is(ops::kMatmul) && !layer->is_left && format.has_blocks();
      const Tensor elements = elements_of(layer->matrix());
      if (!format.holds(largest_magnitude(elements))) continue;
      known_[layer->is_left ? 1 : 0].emplace(layer->weights, layers_.size());
      layers_.emplace_back(
          *layer, SmallMatrix(layer->weights, elements, format, SmallMatrix::Layout::kPanels,
                              has_rows ? mean_squares(node->inputs[0]) : std::vector<float>()));
    }
  }

  Replacement operator()(const Node& old, const Rewriter& now) {
    if (old.is(ops::kGather)) return look_up(old, now[old.inputs[1]]);
    const std::optional<Layer> layer = Layer::of(old);
    const SmallMatrix* small = layer ? find(*layer) : nullptr;
    if (small == nullptr) return {};

    const Value x = ops::widened(now[old.inputs[layer->is_left ? 1 : 0]]);
    const Value rows = layer->is_left ? ops::transpose_matrices(x) : x;
    const Value a =
        ops::require(rows, {rows.size(-1), layer->weights.size(layer->is_left ? -1 : -2),
                            "the operands differ in depth"});
    const Value y = old.is(ops::kConv)
                        ? small->times(ops::patches(a, ops::Sliding::of(old)), a.rank() - 1)
                        : small->times(a);
    const Type& type = old.types[0];
    return cast(ops::with_rank(layer->is_left ? ops::transpose_matrices(y) : y, type.rank()),
                type.dtype);
  }

 private:
  const SmallMatrix* find(const Layer& layer) const {
    const auto& known = known_[layer.is_left ? 1 : 0];
    return known.contains(layer.weights) ? &layers_[known.at(layer.weights)].second : nullptr;
  }

  Replacement look_up(const Node& gather, const Value& indices) {
    const Value& table = gather.inputs[0];
    const bool takes_rows = table.rank() == 2 && gather.attributes.all().size() == 1 &&
                            gather.attributes.integer("axis") == 0;
    if (!takes_rows || gather.is_constant || !is_worthwhile(table, table.size(1)) ||
        is_only_a_factor(gather.result(), readers_)) {
      return {};
    }
    if (!tables_.contains(table)) tables_.emplace(table, shrink_table(table));
    const std::optional<SmallMatrix>& small = tables_.at(table);
    return small ? cast(small->columns(indices), table.dtype()) : Value();
  }

  /// Exporters often store a tied table twice, so it is known by its elements.
  std::optional<SmallMatrix> shrink_table(const Value& table) const {
    const Value matrix = ops::transpose_matrices(table);
    const Tensor elements = elements_of(matrix);
    for (const auto& [layer, small] : layers_) {
      if (layer.matrix().sizes() == matrix.sizes() &&
          std::ranges::equal(elements_of(layer.matrix()).values<float>(), elements.values<float>()))
        return small;
    }
    if (!format_.holds(largest_magnitude(elements))) return {};
    return SmallMatrix(table, elements, format_, SmallMatrix::Layout::kColumns);
  }

  const SmallFormat& format_;
  Readers readers_;
  std::vector<std::pair<Layer, SmallMatrix>> layers_;
  std::array<std::unordered_map<Value, std::size_t>, 2> known_;  ///< On the right, and the left.
  std::unordered_map<Value, std::optional<SmallMatrix>> tables_;
};

}  // namespace

Graph shrink_weights(const Graph& graph, std::string_view format) {
  Shrinking shrinking(graph, SmallFormat::named(format));
  return Rewriter().run(graph, std::ref(shrinking));
}

}  // namespace spool::passes
