// Products, windows, norms and attention. Each is converted between the transpositions that undo
// Spool's layout, and those then cancel the ones that it was written between.
#include <algorithm>

#include "compiler/passes.hpp"
#include "onnx/writer/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/movement.hpp"
#include "ops/normalization.hpp"
#include "ops/products.hpp"
#include "ops/softmax.hpp"
#include "ops/views.hpp"
#include "primitives/pool.hpp"

namespace spool::onnx::writer {
namespace {

using ops::channels_first;

/// An operator on the channels-first form of an image, as the node's channels-last result.
Value on_image(const char* op_type, const Node& node, const Value& image, Values others,
               const Attributes& attributes) {
  others.insert(others.begin(), channels_first(image));
  return ops::channels_last(
      computed(op_type, others, channels_first(node.result()).type(), attributes));
}

/// The image with the node's padding, which is filled with the value.
Value padded(const Node& node, const Value& image, double value) {
  const std::size_t rank = image.rank() - 2;
  Sizes before(image.rank(), 0);
  Sizes sizes = image.sizes();
  for (std::size_t axis = 0; axis < rank; ++axis) {
    before[axis + 1] = node.arguments[axis];
    sizes[axis + 1] = node.arguments[axis] + sizes[axis + 1] + node.arguments[rank + axis];
  }
  return ops::spread(image, before, Ints(image.rank(), 1), sizes, value);
}

/// The node's padding, if it is constant; otherwise nothing.
Ints constant_pads(const Node& node) {
  Ints pads;
  for (const Size& pad : node.arguments) {
    if (!pad.is_constant()) return {};
    pads.push_back(pad.value());
  }
  return pads;
}

Attributes window_of(const Node& node, const Ints& pads) {
  Attributes window{{"strides", node.attributes.integers("strides")},
                    {"dilations", node.attributes.integers("dilations")}};
  if (!pads.empty()) window.set("pads", pads);
  return window;
}

Value convolution(const Node& node, const Value& bias) {
  const Value weights = channels_first(ops::move_axis(node.inputs[1], -1, 0));
  const Ints pads = constant_pads(node);
  Attributes window = window_of(node, pads).with("group", node.attributes.integer("groups"));
  if (weights.type().is_static()) {
    const Shape shape = weights.type().shape();
    window.set("kernel_shape", Ints(shape.begin() + 2, shape.end()));
  }
  return on_image("Conv", node, pads.empty() ? padded(node, node.inputs[0], 0) : node.inputs[0],
                  bias ? Values{weights, bias} : Values{weights}, window);
}

Replacement convert_pool(const Node& node) {
  using primitives::Pooling;
  const Value& x = node.inputs[0];
  const Pooling pooling = primitives::pooling_of(node.attributes);
  const Ints& kernel = node.attributes.integers("kernel");
  Ints pads = constant_pads(node);
  for (std::size_t i = 0; i < pads.size(); ++i) {
    if (pads[i] >= kernel[i % kernel.size()]) pads.clear();  // Runtimes refuse so much.
  }
  Attributes window = window_of(node, pads).with("kernel_shape", kernel);
  if (pooling == Pooling::kMax)
    return on_image("MaxPool", node, pads.empty() ? padded(node, x, -ops::kInfinite) : x, {},
                    window);
  window.set("count_include_pad", std::int64_t{pooling == Pooling::kAverage ? 1 : 0});
  // A padding of +0, ONNX Runtime would put back into the pool, and then refuse.
  const auto average = [&](const Value& image) {
    const Value whole = pads.empty() ? padded(node, image, -0.0) : image;
    return on_image("AveragePool", node, whole, {}, window);
  };
  const bool counts_padding = pads.empty() && pooling == Pooling::kAverageInside;
  return counts_padding ? average(x) / average(ones_like(x)) : average(x);
}

Replacement convert_batch_norm(const Node& node) {
  return on_image("BatchNormalization", node, node.inputs[0],
                  {node.inputs.begin() + 1, node.inputs.end()},
                  {{"epsilon", node.attributes.real("epsilon")}});
}

Replacement convert_layer_norm(const Node& node) {
  return computed("LayerNormalization", node.inputs, node.types[0],
                  {{"epsilon", node.attributes.real("epsilon")}});
}

Value product_of(const Value& a, const Value& b) {
  return computed("MatMul", {a, b}, matmul(a, b).type());
}

Value matrix_product(const Node& node, const Value& bias) {
  const Value& a = node.inputs[0];
  const Value& b = node.inputs[1];
  if (node.types[0].rank() != 2 || !is_float(a.dtype()))
    return bias ? product_of(a, b) + bias : product_of(a, b);
  const bool is_transposed = b.node().is(ops::kTranspose);
  Values inputs{a, is_transposed ? b.node().inputs[0] : b};
  if (bias) inputs.push_back(bias);
  return computed("Gemm", inputs, node.types[0], {{"transB", std::int64_t{is_transposed ? 1 : 0}}});
}

Value softmax_of(const Value& x, bool is_log) {
  const Ints order = x.node().is(ops::kTranspose) ? x.node().attributes.integers("order")
                                                  : ops::all_axes(x.rank());
  const Value rows = transpose(x, ops::inverse(order));
  return transpose(
      computed(is_log ? "LogSoftmax" : "Softmax", {rows}, rows.type(), {{"axis", order.back()}}),
      order);
}

Replacement convert_cross_entropy(const Node& node) {
  const Value labels = expand_dims(node.inputs[1], -1);
  return -squeeze(ops::take_along(softmax_of(node.inputs[0], true), labels, -1), -1);
}

/// Spelled out as exporters do, which is what runtimes recognise.
Replacement convert_attention(const Node& node) {
  const auto swap_heads = [](const Value& x) { return transpose(x, {0, 2, 1, 3}); };
  const Value q = swap_heads(ops::widened(node.inputs[0]));
  const auto for_each_head = [&](const Value& shared) {
    Value x = swap_heads(ops::widened(shared));
    if (x.size(1) == q.size(1)) return x;
    const Sizes runs{x.size(0), x.size(1), q.size(1) / x.size(1), x.size(2), x.size(3)};
    return reshape(broadcast_to(expand_dims(x, 2), runs),
                   {x.size(0), q.size(1), x.size(2), x.size(3)});
  };
  Value scores = product_of(q, ops::transpose_matrices(for_each_head(node.inputs[1]))) *
                 node.attributes.real("scale");
  Value bias = node.inputs.size() == 4 ? ops::widened(node.inputs[3]) : Value();
  if (node.attributes.flag("causal")) bias = ops::causal_bias(bias, q, swap_heads(node.inputs[1]));
  if (bias) scores = scores + bias;
  Value weights = softmax_of(scores, false);
  if (node.attributes.flag("zero_masked_rows") || node.attributes.flag("zero_nan_rows"))
    weights = where(computed("IsNaN", {weights}, {DType::kBool, weights.type().axes}), 0, weights);
  return cast(swap_heads(product_of(weights, for_each_head(node.inputs[2]))), node.types[0].dtype);
}

constexpr Converter kLayerConverters[] = {
    {"attention", convert_attention},
    {"batch_norm", convert_batch_norm},
    {"conv", [](const Node& node) -> Replacement { return convolution(node, {}); }},
    {"cross_entropy", convert_cross_entropy},
    {"layer_norm", convert_layer_norm},
    {"matmul", [](const Node& node) -> Replacement { return matrix_product(node, {}); }},
    {"pool", convert_pool},
    // ONNX has no way to refuse a call.
    {"require", [](const Node& node) -> Replacement { return node.inputs[0]; }},
    {"softmax",
     [](const Node& node) -> Replacement {
       return softmax_of(node.inputs[0], node.attributes.flag("log"));
     }},
};

/// Whether the node adds a bias to a product that nothing else reads.
bool adds_bias(const Node& node, const Readers& readers) {
  return node.op->scalar == ScalarOp::kAdd && ops::is_bare_product(node.inputs[0].node()) &&
         readers.is_sole(node.inputs[0]) &&
         node.inputs[1].sizes() == Sizes{node.inputs[0].size(-1)};
}

}  // namespace

Graph convert_layers(const Graph& graph) {
  // The fused gradients are made of layers too.
  const Graph plain = rewrite(graph, [](const Node& node) -> Replacement {
    const bool is_fused = node.op->primitive != nullptr && node.op->expand != nullptr;
    return is_fused ? node.op->expand(node) : Values{};
  });
  const Readers readers(plain);
  const auto rule = [&](const Node& old, const Rewriter& now) -> Replacement {
    if (!adds_bias(old, readers)) return convert_by(kLayerConverters, now.rebuilt(old).node());
    const Value product = now.rebuilt(old.inputs[0].node());
    const auto with_bias = product.node().is(ops::kConv) ? convolution : matrix_product;
    return with_bias(product.node(), now[old.inputs[1]]);
  };
  return passes::sink_transposes(Rewriter().run(plain, rule));
}

}  // namespace spool::onnx::writer
