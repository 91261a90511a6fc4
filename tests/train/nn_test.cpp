// tests/python/test_nn.py checks the layers against their formulas, and against the sums here.
#include <spool/spool.hpp>
#include <spool/trees.hpp>

#include "support/refusal.hpp"

namespace spool::nn_test {
namespace {

/// The elements of what `write` makes, which may have loops.
Tensor computed(const std::function<Value()>& write) {
  const Graph graph = trace({}, [&](const Values&) {
    return std::vector<NamedValue>{{"y", write()}};
  });
  return Session(compile(graph)).run({})[0].tensor;
}

float distance(const std::function<Value()>& difference) {
  return computed([&] { return amax(abs(difference())); }).item<float>();
}

/// An axis with its name, or without.
using Naming = std::function<nn::Features(const char*, std::int64_t)>;
using Layer = std::unique_ptr<nn::Module>;

struct Row {
  const char* name;
  double sum;
  const char* input;
  Layer (*make)(const Naming& axis, const Names& space);
};

constexpr const char* kImage = "f32[batch=2, c=4, y=6, x=5]";
constexpr const char* kText = "f32[batch=2, time=5, c=16]";
constexpr const char* kSteps = "f32[time=5, batch=2, c=16]";
const nn::TransformerOptions kDecoder{{.kv_heads = 2, .causal = true, .rotary = true}};

AxisRefs or_default(const Names& space) { return space.empty() ? AxisRefs() : space; }

// clang-format off
#define MAKE(Type, ...) \
  []([[maybe_unused]] const Naming& axis, [[maybe_unused]] const Names& space) { \
    return Layer(new nn::Type(nullptr, "layer", __VA_ARGS__)); }

const Row kRows[] = {
  {"linear", -6.7519, kText, MAKE(Linear, axis("c", 16), axis("c", 3))},
  {"conv", -3.0747, kImage, MAKE(Conv2d, axis("c", 4), axis("c", 6), {3, 2}, {.stride = 2, .padding = 1, .groups = 2, .axes = space})},
  {"conv_transpose", 7.2590, kImage, MAKE(ConvTranspose2d, axis("c", 4), axis("c", 3), 3, {.stride = 2, .padding = 1, .axes = space})},
  {"max_pool", 6.9802, kImage, MAKE(MaxPool, 2, {.axes = or_default(space)})},
  {"avg_pool", 6.7917, kImage, MAKE(AvgPool, 3, {.stride = 1, .padding = 1, .axes = or_default(space)})},
  {"batch_norm", 31.0745, kImage, MAKE(BatchNorm, axis("c", 4))},
  {"layer_norm", 4.7847, kText, MAKE(LayerNorm, {{axis("time", 5).name(), 5}, {axis("c", 16).name(), 16}})},
  {"rms_norm", 3.4656, kText, MAKE(RMSNorm, axis("c", 16))},
  {"lstm", -0.9646, kSteps, MAKE(LSTM, axis("c", 16), axis("c", 3), {.num_layers = 2, .bidirectional = true})},
  {"gru", 2.2562, kSteps, MAKE(GRU, axis("c", 16), axis("c", 3))},
  {"attention", 0.8572, kText, MAKE(Attention, axis("c", 16), 4)},
  {"block", -6.3961, kText, MAKE(TransformerBlock, axis("c", 16), 4, kDecoder)},
};
// clang-format on

TEST(Layers, GiveTheNumbersOfPythonByPositionAndByName) {
  for (const Row& row : kRows) {
    for (const bool by_name : {false, true}) {
      const Type type = Type::parse(row.input);
      Names axes;
      for (const Axis& axis : type.axes) axes.push_back(axis.name);
      nn::manual_seed(2);
      const Layer layer =
          row.make([&](const char* name,
                       std::int64_t size) { return nn::Features(by_name ? name : "", size); },
                   by_name ? Names{"y", "x"} : Names());
      const Value x = constant(nn::uniform(type.shape(), 2));
      const Tensor y = computed([&] {
        return by_name ? transpose((*layer)(transpose(with_axes(x, axes))), axes) : (*layer)(x);
      });
      const Value total = sum(constant(y) * constant(nn::normal(y.shape())));
      EXPECT_NEAR(evaluate({total})[0].item<float>(), row.sum, 2e-3) << row.name << " " << by_name;
    }
  }
}

TEST(Layers, DecodeThroughAPagedCacheAsInOnePass) {
  const nn::TransformerBlock block(nullptr, "block", {"c", 16}, 4, kDecoder);
  const Value x = with_axes(constant(nn::normal({7, 16})), {"time", "c"});
  const auto difference = [&] {
    nn::PagedCache cache = block.self_attn.new_cache(reverse(arange(3)), 3, 3);
    const Value first = block.decode(slice(x, "time", 0, 4), cache, 0);
    return concatenate({first, block.decode(slice(x, "time", 4), cache, 4)}, "time") - block(x);
  };
  EXPECT_LT(distance(difference), 1e-5);
}

TEST(Layers, ReadTheLastAxesOfAnInputWithoutTheirNames) {
  const nn::TransformerBlock block(nullptr, "block", {"c", 16}, 4, kDecoder);
  const Value x = constant(nn::normal({2, 7, 16}));
  const Value expected = without_axes(block(with_axes(x, {"batch", "time", "c"})));
  EXPECT_LT(distance([&] { return without_axes(block(x)) - expected; }), 1e-5);
  EXPECT_REFUSED(block(with_axes(x, {"batch", "step", ""})), "no axis 'time'; name axes with");
  EXPECT_REFUSED(block.linear1(transpose(x)), "nor one of size 16 without a name at its end");
  EXPECT_REFUSED(block.linear1(cast(x, DType::kF64)), "the input holds f64, not the f32 of");
}

TEST(Layers, TakeTheOptionsOfPyTorch) {
  const Value x = constant(nn::normal({2, 3, 6, 5}));
  const nn::Conv2d same(nullptr, "same", 3, 4, {4, 3}, {.padding = "same", .dilation = {1, 2}});
  const Value padded = pad(x, {0, 0, 1, 2}, {0, 0, 2, 2});
  const Value expected = conv(padded, same.weight, same.bias, {.dilation = {1, 2}});
  EXPECT_LT(distance([&] { return same(x) - expected; }), 1e-5);
  EXPECT_REFUSED(nn::Conv2d(nullptr, "", 3, 4, 3, {.stride = 2, .padding = "same"}), "stride of 1");
  EXPECT_REFUSED(nn::Padding("full"), "not 'full'");

  nn::Sequential model;
  model.add<nn::BatchNorm>(3, 1e-5, 0.1, false).add<nn::GELU>().add<nn::Flatten>();
  model.add<nn::LayerNorm>(90, 1e-5, false)
      .add<nn::ReLU>()
      .add<nn::RMSNorm>(90, std::nullopt, false);
  const Value normal = batch_norm(x, zeros({3}), ones({3}), {}, {}, {.training = true});
  const Value y = rms_norm(relu(layer_norm(flatten(gelu(normal), 1))));
  EXPECT_EQ(model.weights().size(), 2U);  // The running statistics.
  EXPECT_LT(distance([&] { return model(x) - y; }), 1e-5);
}

struct Model : nn::Module {
  nn::Parameter gain{this, "gain", nn::normal({3}), {"c"}};
  nn::List<nn::Linear> layers{this, "layers", 2, nn::Features("c", 3), nn::Features("c", 3), false};
  nn::Sequential tail{this, "tail"};

  Model() { tail.add(relu).add<nn::Dropout>(0.5).add<nn::RMSNorm>(nn::Features("c", 3)); }
  Value forward(const Value& x) const override { return tail(layers(x * gain)); }
};

TEST(Modules, ListAndReplaceTheirWeights) {
  Model model;
  Model other;
  model.eval();
  other.eval();
  Names paths;
  for (const NamedValue& weight : model.weights()) paths.push_back(weight.name);
  EXPECT_EQ(paths, (Names{"gain", "layers.0.weight", "layers.1.weight", "tail.2.weight"}));
  EXPECT_EQ(collect_dims({"c"}, model).at("c").size, 3);

  const Value x = with_axes(constant(nn::normal({9, 3})), {"batch", "c"});
  EXPECT_GT(distance([&] { return model(x) - other(x); }), 0.1);
  other.load_state_dict(model.state_dict());
  EXPECT_EQ(distance([&] { return model(x) - other(x); }), 0);
  update_tensors([](const Value& w) { return cast(w, DType::kF64); }, other);
  EXPECT_EQ(other(cast(x, DType::kF64)).dtype(), DType::kF64);

  EXPECT_REFUSED(model.load_state_dict({}), "'gain' is missing");
  EXPECT_REFUSED(model.load_state_dict({{"gain", nn::normal({4})}}), "is f32[c=3], not f32[4]");
  EXPECT_REFUSED(nn::Module()(x), "has no `forward`");
}

}  // namespace
}  // namespace spool::nn_test
