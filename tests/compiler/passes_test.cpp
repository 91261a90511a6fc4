// Each row gives a graph and the launches that it must compile to. The numbers must stay the same.
#include <numbers>

#include "compiler/passes.hpp"
#include "core/text.hpp"
#include "ops/integer_matmul.hpp"
#include "ops/views.hpp"
#include "support/refusal.hpp"
#include "support/tensors.hpp"
#include "vm/handles.hpp"

namespace spool::testing {
namespace {

struct PassRow {
  std::string name;
  std::vector<std::string> inputs;
  Values (*build)(const Values& x);
  /// Each primitive, with its expression if it has one.
  std::string launches;

  friend std::ostream& operator<<(std::ostream& out, const PassRow& row) { return out << row.name; }
};

std::string launches_of(const Tape& tape) {
  return join(
      tape.handle()->module->program().kernels,
      [](const Kernel& kernel) {
        std::string text(kernel.primitive->name);
        for (const char* name : {"body", "epilogue"}) {
          if (kernel.attributes.has(name)) text += to_string(kernel.attributes.expression(name));
        }
        return kernel.attributes.has("packed") ? "packed " + text : text;
      },
      " ");
}

Value w(const std::string& name, const Shape& shape) { return random_weight(name, shape); }

Value normalized(const Value& x) {
  const Value centred = x - mean(x, Ints{-1}, true);
  return centred / sqrt(mean(pow(centred, 2), Ints{-1}, true) + 1e-5);
}

Value gate(const Value& x) { return erf(x / std::numbers::sqrt2) + 1; }

Value heads(const Value& x) {
  return transpose(reshape(x, {x.size(0), x.size(1), 2, -1}), {0, 2, 1, 3});
}

Value normed(const Value& x) {
  return batch_norm(x, w("mean", {4}), abs(w("variance", {4})), w("scale", {4}), w("bias", {4}));
}

#define GIVES(...) [](const Values& x) -> Values { return {__VA_ARGS__}; }

// clang-format off
const PassRow kPassRows[] = {
  {"chain", {"f32[n, 4]", "f32[4]"}, GIVES(tanh(x[0] * x[1] + 2)), "map{tanh(add(mul(x0, x1), 2))}"},
  {"common_parts", {"f32[5]"}, GIVES(exp(x[0]) * exp(x[0]) * 1), "map{s1 = exp(x0); mul(s1, s1)}"},
  {"constants", {"f32[100]"}, GIVES(x[0] + exp(w("a", {100}) * 2)), "map{add(x0, x1)}"},
  {"costly_value_is_stored", {"f32[5]"}, GIVES(-exp(x[0]), abs(exp(x[0]))), "map{exp(x0)} map{neg(x0)} map{abs(x0)}"},
  {"cheap_value_is_repeated", {"f32[5]"}, GIVES(-(x[0] + 1), abs(x[0] + 1)), "map{neg(add(x0, 1))} map{abs(add(x0, 1))}"},
  {"small_value_is_not_repeated", {"f32[5, 4]", "f32[4]"}, GIVES(x[0] * exp(x[1])), "map{exp(x0)} map{mul(x0, x1)}"},
  {"prologue", {"f32[5, 4]"}, GIVES(sum(x[0] * x[0], Ints{1}, true)), "reduce{mul(x0, x0)}"},
  {"views_are_free", {"f32[4, 6]"}, GIVES(-ops::narrow(reshape(transpose(x[0], {1, 0}), {2, 3, 4}), 1, 1, 2)), "map{neg(x0)}"},
  {"names_do_not_come_back", {"f32[row=2, 3]", "f32[column=2, 3]"}, GIVES(reshape(flatten(x[0]), {2, 3}) + without_axes(x[1])), "map{add(x0, x1)}"},
  {"each_product_keeps_an_epilogue", {"f32[2, 2]", "f32[2, 2]"}, GIVES((matmul(x[0], x[0]) + 1) * (matmul(x[1], x[1]) + 2)),
   "matmul{add(x0, 1)} matmul{mul(x1, add(x0, 2))}"},
  {"epilogue", {"f32[n, 4]"}, GIVES(relu(matmul(x[0], w("a", {4, 3})) + w("b", {3}))), "packed matmul{relu(add(x0, x1))}"},
  {"dot_is_one_product", {"f32[time, batch, in=4]"},
   GIVES(relu(dot(x[0], with_axes(w("a", {3, 4}), {"out", "in"}), "in"))), "packed matmul{relu(x0)}"},
  {"dot_packs_weights_on_the_left", {"f32[in=4, batch]"},
   GIVES(transpose(dot(with_axes(w("a", {3, 4}), {"out", "in"}), x[0], "in"))), "packed matmul"},
  {"a_diagonal_is_a_view", {"f32[4, 6]"}, GIVES(-diagonal(x[0], 1)), "map{neg(x0)}"},
  {"product_with_two_readers", {"f32[2, 2]"}, GIVES(matmul(x[0], x[0]), relu(matmul(x[0], x[0]))), "matmul map{relu(x0)}"},
  {"gelu", {"f32[9]"}, GIVES(x[0] * gate(x[0]) * 0.5), "map{gelu(x0)}"},
  {"gelu_regrouped", {"f32[9]", "f32[9]"}, GIVES(0.5 * x[0] * gate(x[0]), x[1] * (gate(x[1]) * 0.5)), "map{gelu(x0)} map{gelu(x0)}"},
  {"not_gelu", {"f32[9]", "f32[9]"}, GIVES(x[1] * gate(x[0]) * 0.5), "map{mul(mul(x1, add(erf(div(x0, 1.4142135)), 1)), 0.5)}"},
  {"layer_norm", {"f32[n, 8]"}, GIVES(normalized(x[0]) * w("a", {8}) + w("b", {8})), "normalize"},
  {"scale_after_bias", {"f32[n, 8]"}, GIVES((normalized(x[0]) + w("b", {8})) * w("a", {8})), "normalize map{mul(x0, x1)}"},
  {"attention", {"f32[b=b, s=s, 8]", "f32[b=b, 1, 1, s=s]"},
   GIVES(transpose(matmul(softmax(matmul(heads(x[0]), transpose(heads(x[0]), {0, 1, 3, 2})) / 2 + without_axes(x[1])), heads(x[0])), {0, 2, 1, 3})),
   "attention"},
  {"attention_with_two_biases", {"f32[2, 3, 3]", "f32[3, 3]", "f32[3]"},
   GIVES(matmul(softmax(matmul(x[0], x[0]) + x[1] + x[2]), x[0])), "map{add(x0, x1)} attention copy"},
  {"attention_without_nan", {"f32[2, 2, 3, 3]"}, [](const Values& x) -> Values {
     const Value weights = softmax(matmul(log(x[0] + 0.8), x[0]));
     return {transpose(matmul(where(logical_not(equal(weights, weights)), 0, weights), x[0]), {0, 2, 1, 3})};
   }, "map{log(add(x0, 0.8))} attention"},
  {"narrow_floats_are_widened", {"f16[n, 4]"}, GIVES(relu(matmul(x[0], random_weight("a", {4, 3}, DType::kF16)))),
   "map{f32(x0)} packed matmul map{f16(relu(x0))}"},
  {"epilogue_of_another_type", {"u8[5, 4]"},
   GIVES(cast(ops::matmul_integer(x[0], random_weight("a", {4, 3}, DType::kI8)), DType::kF32) * 2),
   "matmul_integer{mul(f32(x0), 2)}"},
  {"patches_stay_last", {"f32[n, 3, 4, 4]", "f32[n, 4, 5]"},
   GIVES(transpose(flatten(conv(x[0], w("k", {5, 3, 2, 2}), {}, {{2, 2}}), 2), {0, 2, 1}) + x[1]), "packed conv map{add(x0, x1)}"},
  {"attention_with_shared_keys", {"f32[2, 2, 3, 4]", "f32[2, 1, 4, 4]"}, GIVES(matmul(softmax(matmul(x[0], x[1])), x[1])),
   "matmul softmax matmul"},
  {"batch_norm", {"f32[n, 3, 6, 6]"}, GIVES(ops::channels_last(relu(normed(conv(x[0], w("k", {4, 3, 3, 3})))))),
   "packed conv{relu(add(x0, x1))}"},
  {"frozen_batch_norm", {"f32[n, 3, 6, 6]"}, GIVES(ops::channels_last(conv(x[0], w("k", {4, 3, 3, 3})) * w("a", {4, 1, 1}) + w("b", {4, 1, 1}))),
   "packed conv{add(x0, x1)}"},
  {"scale_for_each_pixel", {"f32[n, 3, 6, 6]"}, GIVES(ops::channels_last(conv(x[0], w("k", {4, 3, 3, 3})) * w("a", {4}))), "packed conv{mul(x0, x1)}"},
  {"gather_keeps_the_layout", {"f32[n, 3, 6]"},
   GIVES(ops::channels_last(take(conv(x[0], w("k", {4, 3, 3})), iota(Type::parse("i64[3]"), 0), 2) * 2)), "packed conv gather map{mul(x0, 2)}"},
  {"channels_stay_last", {"f32[1, 4, 6, 6]"}, [](const Values& x) -> Values {
     const Value y = conv(x[0], w("k", {4, 4, 1, 1}));
     return {mean(max_pool(concatenate({y, relu(y)}, 1), {2, 2}, {.stride = {1}}), Ints{2, 3})};
   }, "packed conv map{relu(x0)} concat pool reduce{x0} map{div(x0, 25)}"},
};
// clang-format on
#undef GIVES

class Passes : public ::testing::TestWithParam<PassRow> {};

TEST_P(Passes, GiveTheseLaunchesAndTheSameNumbers) {
  Graph graph;
  for (const std::string& type : GetParam().inputs)
    graph.inputs.push_back(input("x" + std::to_string(graph.inputs.size()), type));
  for (const Value& value : GetParam().build(graph.inputs))
    graph.outputs.push_back({"y" + std::to_string(graph.outputs.size()), value});

  const Tape tape = compile(graph);
  EXPECT_EQ(launches_of(tape), GetParam().launches);
  const NamedTensors inputs = random_inputs(graph);
  const NamedTensors fast = Session(tape).run(inputs);
  for (const auto& [name, expected] :
       Session(compile(graph, {.optimize = false}), {.device = "reference"}).run(inputs)) {
    EXPECT_TRUE(is_close(fast.get(name), expected, 1e-5)) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Rows, Passes, ::testing::ValuesIn(kPassRows),
                         [](const auto& row) { return row.param.name; });

TEST(Compiler, GivesANamedModelTheLaunchesOfAPositionalOne) {
  const Value x = input("x", "f32[batch, time, dim=8]");
  const Value up = w("up", {8, 12});
  const Value down = w("down", {12, 8});
  const auto launches = [&](const Value& y) { return launches_of(compile({{x}, {{"y", y}}})); };

  const Value h = heads(relu(matmul(without_axes(x), up)));
  const Value mixed = matmul(softmax(matmul(h, swapaxes(h, -1, -2))), h);
  const Value by_position = mean(matmul(flatten(swapaxes(mixed, 1, 2), 2), down), 1);

  const Value wide = relu(dot(x, with_axes(up, {"dim", "wide"}), "dim"));
  const Value queries = split(wide, "wide", {{"head", 2}, {"part", -1}});
  const Value keys = rename(queries, {{"time", "key"}});
  const Value found = dot(softmax(dot(queries, keys, "part"), "key"), keys, "key");
  const Value joined = merge(swapaxes(found, "head", "time"), {"head", "part"}, "wide");
  const Value by_name = mean(dot(joined, with_axes(down, {"wide", "dim"}), "wide"), "time");

  EXPECT_EQ(launches(by_name), launches(by_position));
  EXPECT_THAT(launches(by_name), ::testing::HasSubstr("attention packed matmul"));
}

TEST(Compiler, PrintsAGraphAfterAPass) {
  const Value x = input("x", "f32[batch, 2, 3]");
  const Graph graph{{x}, {{"y", relu(transpose(x, {2, 0, 1})) * 2}}};
  EXPECT_EQ(to_string(passes::sink_transposes(passes::drop_axis_names(graph))),
            R"(%0: f32[batch, 2, 3] = input 'x'
%1: f32[batch, 2, 3] = relu %0
%2: f32[batch, 2, 3] = mul %1, 2
%3: f32[3, batch, 2] = transpose %2 order=[2, 0, 1]
output 'y' = %3
)");
}

TEST(Compiler, GivesTheSameBytesEachTime) {
  const auto bytes = [] {
    const Value x = input("x", "f32[n, 4, h, w]");
    const Tape tape =
        compile_training({{x}, {{"y", mean(normed(conv(x, w("k", {4, 4, 3, 3}))), Ints{2, 3})}}});
    const std::span<const std::byte> file = tape.handle()->module->file().bytes();
    return std::vector(file.begin(), file.end());
  };
  EXPECT_EQ(bytes(), bytes());
}

TEST(Compiler, TakesAGraphOfAnyDepth) {
  constexpr int kDepth = 30000;
  const Value x = input("x", "f32[2]");
  Value y = x;
  for (int i = 0; i < kDepth; ++i) y = y + 1;
  const NamedTensors results =
      Session(compile({{x}, {{"y", y}}})).run({{"x", Tensor::zeros(DType::kF32, {2})}});
  EXPECT_EQ(results.get("y").values<float>()[1], kDepth);
}

TEST(Compiler, FixesSizesAndKeepsAxisNames) {
  const Value x = input("x", "f32[batch, time, pixel=4]");
  const Graph graph{{x}, {{"y", sum(relu(transpose(x, {2, 1, 0})), Ints{1})}}};
  EXPECT_EQ(to_string(compile(graph).function().outputs[0]), "f32[pixel=4, batch]");
  EXPECT_EQ(to_string(compile(graph, {.dims = {{"batch", 7}}}).function().inputs[0]),
            "f32[batch=7, time, pixel=4]");
  EXPECT_REFUSED(compile(graph, {.dims = {{"bacth", 7}}}), "the free sizes are 'batch', 'time'");
}

TEST(Compiler, ChecksAtRunTimeWhatItCannotProve) {
  const Value x = input("x", "f32[row=n]");
  const auto run = [&](const Value& y, std::int64_t size) {
    return Session(compile({{x}, {{"y", y}}}))
        .run({{"x", Tensor::zeros(DType::kF32, {size})}})
        .get("y")
        .shape();
  };
  EXPECT_EQ(run(reshape(x, {2, -1}), 6), (Shape{2, 3}));
  EXPECT_REFUSED(run(reshape(x, {2, -1}), 7), "differ in their number of elements (7 is not 6)");
  EXPECT_EQ(run(broadcast_to(x, {4}), 1), (Shape{4}));
  EXPECT_REFUSED(run(broadcast_to(x, {4}), 5), "does not stretch");
  EXPECT_REFUSED(run(ops::narrow(without_axes(x), 0, 2, 2), 3), "reaches outside axis 0");
  EXPECT_REFUSED(run(without_axes(x) + w("b", {4}), 3),
                 "axis 0 of 'x' (3) must equal axis 0 of 'b' (4)");
  EXPECT_REFUSED(run(take(w("table", {4}), cast(x, DType::kI64) + 4, 0), 1),
                 "index 4 is out of range");
}

TEST(Compiler, RefusesAnInputThatIsNotListed) {
  const Value x = input("x", "f32[2]");
  EXPECT_REFUSED(compile({{x}, {{"y", x + input("z", "f32[2]")}}}), "input 'z' is read");
}

}  // namespace
}  // namespace spool::testing
