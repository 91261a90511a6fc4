#include "train/lora.hpp"

#include <algorithm>
#include <cmath>

#include "core/random.hpp"
#include "core/text.hpp"
#include "ops/products.hpp"
#include "ops/views.hpp"
#include "train/constants.hpp"
#include "train/nn_weights.hpp"

namespace spool::train {
namespace {

constexpr std::int64_t kMostRank = 4096;

/// Whether the node passes on every element once, so that it can be undone.
bool rearranges(const Node& node) {
  return node.is(ops::kTranspose) || (node.is(ops::kReshape) && node.is_constant) ||
         (passes_on(node) && node.op->view == nullptr);
}

/// Takes x, which is laid out as `operand`, back to the layout of the weight beneath that.
Value as_stored(Value x, const Value& operand) {
  for (const Node* node = &operand.node(); !node->is(kWeight); node = &node->inputs[0].node()) {
    if (node->is(ops::kTranspose))
      x = transpose(x, ops::inverse(node->attributes.integers("order")));
    if (node->is(ops::kReshape)) x = reshape(x, node->inputs[0].sizes());
  }
  return x;
}

/// Whether two chains of transpositions and reshapes do the same to one value.
bool are_same_views(const Value& a, const Value& b) {
  const Node* x = &a.node();
  const Node* y = &b.node();
  for (; x != y; x = &x->inputs[0].node(), y = &y->inputs[0].node()) {
    if (x->op != y->op || x->types != y->types || x->attributes != y->attributes) return false;
  }
  return true;
}

/// Whether the use is as the one matrix of a product, or the kernel of a convolution without
/// groups: with them, the factors would cost more than the kernel.
bool can_be_factored(const Use& use) {
  if (use.is(ops::kConv)) return use.input == 1 && use.reader->attributes.integer("groups") == 1;
  return use.is(ops::kMatmul) && use.value.rank() == 2 &&
         (use.input == 1 || !use.partner().node().is_constant);
}

/// The axes of that operand as PyTorch has them: [out, in], and then those of a kernel.
Ints torch_order(const Use& use) {
  Ints order = ops::all_axes(use.value.rank());
  if (use.input == 1) {
    std::ranges::rotate(order, order.end() - 2);
    std::swap(order[0], order[1]);
  }
  return order;
}

Value torch_layout(const Use& use) { return transpose(use.value, torch_order(use)); }

/// The sizes as [out, in], cut between the two axes that make their sum least.
Shape as_matrix(const Tensor& tensor) {
  Shape best{1, tensor.count()};
  std::int64_t rows = 1;
  for (const std::int64_t size : tensor.shape()) {
    rows *= size;
    if (rows + tensor.count() / rows < best[0] + best[1]) best = {rows, tensor.count() / rows};
  }
  return best;
}

/// For each node of a graph, how many come before it.
using Places = std::unordered_map<const Node*, std::size_t>;

/// The products that read a weight, and how it is a matrix to the first of them.
struct Layer {
  Layer(const Node& weight, const Uses& uses, const Places& outside_bodies) {
    const std::vector<Use> all = uses.of(weight.result(), rearranges);
    std::ranges::copy_if(all, std::back_inserter(products), [&](const Use& use) {
      return outside_bodies.contains(use.reader) && can_be_factored(use);
    });
    std::ranges::sort(products, {}, [&](const Use& use) { return outside_bodies.at(use.reader); });
    shape = products.empty() ? as_matrix(weight.tensor) : torch_layout(products[0]).type().shape();
    if (products.empty()) return;
    const Value probe = parameter("", Type::of(weight.tensor.dtype(), shape));
    const auto agrees = [&](const Use& use) {
      return torch_layout(use).sizes() == probe.sizes() &&
             are_same_views(stored(probe, use), stored(probe, products[0]));
    };
    is_factored = products.size() == all.size() && std::ranges::all_of(products, agrees);
  }

  /// x, which has `shape`, in the layout of the weight.
  static Value stored(const Value& x, const Use& use) {
    return as_stored(transpose(x, ops::inverse(torch_order(use))), use.value);
  }

  std::vector<Use> products;
  Shape shape;               ///< [out, in], and then the sizes of a kernel.
  bool is_factored = false;  ///< Whether the products are all its readers, and see it alike.
};

class Adapter {
 public:
  /// A starts uniform within 1 / sqrt(in), as in PEFT.
  Adapter(const Node& frozen, const Shape& shape, const Lora& lora, std::uint64_t seed)
      : scale_(lora.alpha.value_or(2.0 * static_cast<double>(lora.rank)) /
               static_cast<double>(lora.rank)) {
    const std::string& name = frozen.names[0];
    Shape a_shape = shape;
    a_shape[0] = lora.rank;
    Shape b_shape = shape;
    std::ranges::fill(b_shape, 1);
    b_shape[0] = shape[0];
    b_shape[1] = lora.rank;
    Tensor start = Tensor::uninitialized(DType::kF32, a_shape);
    const double bound = nn::inverse_root(start.count() / lora.rank);
    Random random(mix(seed, name));
    for (float& x : start.mutable_values<float>())
      x = static_cast<float>(random.symmetric() * bound);
    const DType dtype = frozen.tensor.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
    a = weight(name + ".lora_a", convert(start, dtype));
    b = weight(name + ".lora_b", Tensor::zeros(dtype, b_shape));
  }

  /// The weight with the adapter added, rounded once.
  Value merged(const Value& frozen, const Layer& layer) const {
    const Value change = matmul(flatten(b, 1) * scale_, flatten(a, 1));
    const Value laid_out =
        layer.products.empty()
            ? reshape(change, frozen.sizes())
            : Layer::stored(reshape(change, Sizes(layer.shape.begin(), layer.shape.end())),
                            layer.products[0]);
    return cast(cast(frozen, a.dtype()) + laid_out, frozen.dtype());
  }

  /// What the adapter adds to a product, whose other operand is x.
  Value change(const Use& use, const Value& x) const {
    const Node& product = *use.reader;
    const Value wide = cast(x, a.dtype());
    if (use.input == 0) return matmul(b, matmul(a, wide) * scale_);
    const auto operand = [&](const Value& factor) {
      return transpose(factor, ops::inverse(torch_order(use)));
    };
    // Channels are last, so the convolution with B, which is 1 × 1, is a product too.
    return matmul(remake(product, {wide, operand(a)}) * scale_, transpose(flatten(b, 1)));
  }

  Value a;
  Value b;

 private:
  double scale_;
};

bool has_quantised_matrices(const Uses& uses) {
  return std::ranges::any_of(uses.nodes(), [](const Node* node) {
    return node->is(kWeight) && node->tensor.rank() > 1 && byte_size(node->tensor.dtype()) == 1 &&
           node->tensor.dtype() != DType::kBool;
  });
}

void check_lora(const Lora& lora) {
  if (lora.rank < 1 || lora.rank > kMostRank)
    fail("the rank of LoRA must be from 1 to {}, not {}", kMostRank, lora.rank);
  if (lora.alpha && !(*lora.alpha > 0 && std::isfinite(*lora.alpha)))
    fail("the alpha of LoRA must be a positive number, not {}", *lora.alpha);
}

/// The weights that get adapters, in the order of their use.
std::vector<std::pair<const Node*, Layer>> choose_layers(const Graph& model, const Uses& uses,
                                                         const Names& targets, const Names& spared,
                                                         const onnx::WeightNotes& notes) {
  Places outside_bodies;
  for (const Node* node : in_order(model)) outside_bodies.emplace(node, outside_bodies.size());
  const auto constants = find_constants(model, uses, notes.constants);
  const auto excuse = [&](const Node& weight) -> std::string {
    if (std::ranges::count(spared, weight.names[0]) > 0) return "is new, and trains whole";
    if (constants.contains(&weight) && std::ranges::count(targets, weight.names[0]) == 0)
      return fmt::format("seems to be {}", constants.at(&weight));
    if (weight.tensor.count() == 0) return "is empty";
    const Layer layer(weight, uses, outside_bodies);
    const bool is_matrix = !layer.products.empty() || std::ranges::min(layer.shape) > 1;
    return is_matrix && weight.tensor.rank() > 1 ? "" : "is not a matrix";
  };
  Nodes chosen = uses.weights();
  std::erase_if(chosen, [&](const Node* weight) { return !excuse(*weight).empty(); });
  const Nodes matrices = chosen;
  if (!targets.empty() && !matrices.empty())
    chosen = matching(targets, matrices, uses, notes, excuse);

  std::vector<std::pair<const Node*, Layer>> layers;
  for (const Node* weight : chosen) {
    Layer layer(*weight, uses, outside_bodies);
    if (layer.is_factored || !targets.empty()) layers.emplace_back(weight, std::move(layer));
  }
  if (!layers.empty()) return layers;
  if (has_quantised_matrices(uses))
    fail("LoRA has nothing to adapt: the model's matrices are quantised; tune its float original");
  if (matrices.empty()) {
    fail("LoRA has nothing to adapt: the model has no matrix of float weights{}",
         spared.empty() ? "" : " besides its new head");
  }
  fail(
      "LoRA has nothing to adapt: no weight is read only as the matrix of a product or the kernel "
      "of a convolution; `targets` may name others, such as {}",
      quote(matrices.back()->names[0]));
}

}  // namespace

Adapted add_adapters(const Graph& model, const Lora& lora, const std::vector<std::string>& spared,
                     std::uint64_t seed, const onnx::WeightNotes& notes) {
  check_lora(lora);
  const Uses uses(model);
  Adapted adapted;
  std::unordered_map<const Node*, std::pair<Use, Adapter>> factored;
  std::unordered_map<const Node*, Value> merged;
  for (const auto& [frozen, layer] : choose_layers(model, uses, lora.targets, spared, notes)) {
    const Adapter adapter(*frozen, layer.shape, lora, seed);
    adapted.adapters.insert(adapted.adapters.end(), {adapter.a.name(), adapter.b.name()});
    const Value whole = adapter.merged(frozen->result(), layer);
    adapted.merged[frozen->names[0]] = whole;
    if (!layer.is_factored) merged[frozen] = whole;
    for (const Use& use : layer.is_factored ? layer.products : std::vector<Use>())
      factored.emplace(use.reader, std::pair(use, adapter));
  }

  const Graph graph = Rewriter().run(model, [&](const Node& old, const Rewriter& now) {
    if (!factored.contains(&old)) return Value();
    const auto& [use, adapter] = factored.at(&old);
    const Value y = now.rebuilt(old);
    return y + cast(adapter.change(use, now[use.partner()]), y.dtype());
  });
  adapted.graph = replace_weights(
      graph, [&](const Node& weight) { return merged.contains(&weight); },
      [&](const Node& weight) { return merged.at(&weight); });
  return adapted;
}

}  // namespace spool::train
