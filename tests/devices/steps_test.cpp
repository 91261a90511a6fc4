// Compares every scalar operator and cast, on every element type, SIMD target and GPU, with the
// reference: element by element, on the values where loops go wrong.
#include <hwy/targets.h>

#include <cmath>
#include <limits>
#include <map>

#include "core/narrow_float.hpp"
#include "devices/gpu/gpu_device.hpp"
#include "devices/gpus.hpp"
#include "ops/elementwise.hpp"
#include "support/emulated_cuda.hpp"
#include "support/tensors.hpp"
#include "vm/handles.hpp"

namespace spool::testing {
namespace {

/// The ends of ranges, ties of rounding, widths of shifts, and large angles; with either sign.
std::vector<Scalar> awkward_values(DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<Scalar> values;
  // clang-format off
  for (const double value : {0.0, 1e-30, 0x1p-25, 0x3p-25, 1e-5, 0.3, 0.5, 1.0, 1 + 0x1p-8, 1 + 0x1p-11,
                             1 + 0x3p-11, 1 + 0x1p-11 + 0x1p-40, 1.5, 2.0, 2.5, 3.0, 7.0, 8.0, 16.0, 31.0, 32.0,
                             63.0, 64.0, 127.0, 128.0, 255.0, 2049.0, 29000.5, 65519.0, 65520.0, 999999.0,
                             0x1p24 + 0x1p16 + 1, 0x1p31, 0x1p32 + 5, 0x1p63, 1e30, highest(dtype), kInfinity,
                             std::nan("")}) {
    // clang-format on
    values.push_back(Scalar::of(dtype, value));
    values.push_back(Scalar::of(dtype, -value));
  }
  return values;
}

Tensor tensor_of_scalars(DType dtype, const std::vector<Scalar>& values) {
  Tensor elements = Tensor::uninitialized(dtype, {std::ssize(values)});
  for (std::size_t i = 0; i < values.size(); ++i) {
    store(dtype, elements.mutable_bytes(), static_cast<std::int64_t>(i), values[i]);
  }
  return elements;
}

/// Adds the operator on two inputs of the type as a result, if it takes them.
bool add_result(Expression& body, const ScalarOpInfo& op, DType dtype) {
  if (op.typing == Typing::kLeaf || op.typing == Typing::kCast) return false;
  Step step{.op = op.op};
  try {
    step.dtype = result_dtype(op.op, op.arity == 3 ? std::vector{DType::kBool, dtype, dtype}
                                                   : std::vector(op.arity, dtype));
  } catch (const Error&) {
    return false;
  }
  for (std::size_t i = 0; i < op.arity; ++i)
    step.operands[i] = body.add_leaf(ScalarOp::kInput, dtype, i % 2);
  if (op.arity == 3)
    step.operands[0] = body.add({ScalarOp::kCast, DType::kBool, {step.operands[1]}});
  body.results.push_back(body.add(step));
  return true;
}

/// Each operator that takes the type, each cast from it, and the powers that are multiplied out.
std::vector<NamedValue> all_steps(const Value& a, const Value& b) {
  std::vector<NamedValue> results;
  for (const ScalarOpInfo& op : scalar_ops()) {
    if (Expression body; add_result(body, op, a.dtype()))
      results.push_back({std::string(op.name), ops::map(body, {a, b}, {a.size(0), b.size(0)})});
  }
  for (const DTypeInfo& to : kDTypes) {
    results.push_back(
        {"to " + std::string(to.name), ops::cast_overflowing(a, *find_dtype(to.name))});
  }
  if (info(a.dtype()).bits >= 8 && a.dtype() != DType::kBool) {
    for (const int power : {3, 4})
      results.push_back({"power " + std::to_string(power), pow(a, power)});
  }
  return results;
}

/// The step that is one of `choices`, by the position along the first axis.
std::uint16_t add_choice(Expression& body, std::vector<std::uint16_t> choices) {
  const std::uint16_t position = body.add_leaf(ScalarOp::kIndex, DType::kI64, 0);
  for (std::size_t bit = 1; bit < choices.size(); bit *= 2) {
    const std::uint16_t mask = body.add_leaf(ScalarOp::kConstant, DType::kI64, bit);
    const std::uint16_t masked = body.add({ScalarOp::kAnd, DType::kI64, {position, mask}});
    const std::uint16_t is_set = body.add({ScalarOp::kCast, DType::kBool, {masked}});
    for (std::size_t i = 0; i + bit < choices.size(); i += 2 * bit) {
      choices[i] = body.add({ScalarOp::kSelect,
                             body.steps[choices[i]].dtype,
                             {is_set, choices[i + bit], choices[i]}});
    }
  }
  return choices[0];
}

/// The operators and casts as the planes of a few results, since a GPU takes long to compile each
/// launch and each store. A step that changes the type is widened to i64 or to `widest_float`.
std::vector<NamedValue> all_steps_in_planes(const Value& a, const Value& b, DType widest_float) {
  Expression body;
  std::vector<std::string> names;
  for (const ScalarOpInfo& op : scalar_ops()) {
    if (add_result(body, op, a.dtype())) names.emplace_back(op.name);
  }
  for (const DTypeInfo& to : kDTypes) {
    if (to.name == "f64" && widest_float != DType::kF64) continue;
    const std::uint16_t first = body.add_leaf(ScalarOp::kInput, a.dtype(), 0);
    body.results.push_back(body.add({ScalarOp::kCast, *find_dtype(to.name), {first}}));
    names.push_back("to " + std::string(to.name));
  }

  struct Planes {
    std::vector<std::uint16_t> steps;
    std::vector<std::string> names;
  };
  std::map<DType, Planes> by_type;
  for (std::size_t i = 0; i < names.size(); ++i) {
    DType type = body.result_dtype(i);
    if (type != a.dtype()) type = is_float(type) ? widest_float : DType::kI64;
    by_type[type].steps.push_back(body.add({ScalarOp::kCast, type, {body.results[i]}}));
    by_type[type].names.push_back(names[i]);
  }
  body.results.clear();
  for (const auto& [type, planes] : by_type) body.results.push_back(add_choice(body, planes.steps));

  const Value all = ops::map(body, {a, b}, {std::ssize(names), a.size(0), b.size(0)});
  std::vector<NamedValue> results;
  for (std::size_t result = 0; const auto& [type, planes] : by_type) {
    const Values each = unstack(all.node().result(result++), 0);
    for (std::size_t i = 0; i < planes.names.size(); ++i)
      results.push_back({planes.names[i], each[i]});
  }
  return results;
}

/// A function that is not rounded correctly may be off by a few last places of f32, and so by one
/// of a narrower type. Those that subtract are held to that as an absolute error too.
bool agrees(std::string_view name, DType dtype, Scalar actual, Scalar expected) {
  if (actual == expected || !is_float(dtype)) return actual == expected;
  const double got = actual.real();
  const double wanted = expected.real();
  if (std::isnan(got) || std::isnan(wanted)) return std::isnan(got) && std::isnan(wanted);
  if (name.starts_with("to ") || name == "neg" || name == "round") return false;
  const double share = byte_size(dtype) >= 4 ? 5e-7 : (dtype == DType::kF16 ? 1e-3 : 8e-3);
  const double least = name == "gelu" ? 1e-6 : 1e-37;
  return got == wanted || std::abs(got - wanted) <= share * std::abs(wanted) + least;
}

/// Runs steps on every pair of the type's awkward values.
class Steps : public ::testing::TestWithParam<std::size_t> {
 protected:
  NamedTensors run(const Tape& tape, const std::string& device) const {
    return Session(tape, {.device = device}).run(inputs);
  }
  Graph in_planes(DType widest_float) const {
    return {{a, b}, all_steps_in_planes(expand_dims(a, {1}), b, widest_float)};
  }

  void expect_agreement(const NamedTensors& actual, bool is_gpu) const {
    for (const auto& [name, computed] : actual) {
      const Tensor& wanted = expected.get(name);
      if (has_same_bits(computed, wanted)) continue;
      const DType type = wanted.dtype();
      const std::int64_t width = computed.count() / elements.count();
      for (std::int64_t i = 0; i < computed.count(); ++i) {
        const Scalar got = load(computed.dtype(), computed.bytes(), i);
        const Scalar exact = load(type, wanted.bytes(), i * wanted.count() / computed.count());
        if (agrees(name, type, got, exact)) continue;
        // A GPU computes in f32, where a tiny result is 0, which this type lacks.
        if (is_gpu && type == DType::kF8E8M0 && exact.real() == lowest(type) &&
            std::isnan(got.real()))
          continue;
        ADD_FAILURE() << name << " of "
                      << to_string(load(dtype, elements.bytes(), i / width), dtype) << " and "
                      << to_string(load(dtype, elements.bytes(), i % width), dtype) << " is "
                      << to_string(got, type) << ", not " << to_string(exact, type);
        break;
      }
    }
  }

  const DType dtype = static_cast<DType>(GetParam());
  const Tensor elements = tensor_of_scalars(dtype, awkward_values(dtype));
  const NamedTensors inputs{{"a", elements}, {"b", elements}};
  const Value a = input("a", Type::of(dtype, {elements.count()}));
  const Value b = input("b", Type::of(dtype, {elements.count()}));
  const Tape each_step = compile({{a, b}, all_steps(expand_dims(a, {1}), b)});
  const NamedTensors expected = run(each_step, "reference");
};

TEST_P(Steps, AgreeWithTheReferenceOnAwkwardValues) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    expect_agreement(run(each_step, "cpu"), false);
    hwy::SetSupportedTargetsForTest(0);
  }
}

TEST_P(Steps, AgreeWithTheReferenceOnAGpu) {
  for (const std::string& device : gpu_devices()) {
    SCOPED_TRACE(device);
    const DType widest = device == "cuda" ? DType::kF64 : DType::kF32;
    if (dtype == DType::kF64 && widest != dtype) continue;
    expect_agreement(run(compile(in_planes(widest)), device), true);
  }
}

TEST_P(Steps, AgreeWithTheReferenceInCudaText) {
  // The narrower types add only text that WGSL shares.
  if (byte_size(dtype) < 4 && dtype != DType::kBool && dtype != DType::kI8 && dtype != DType::kF16)
    return;
  EmulatedCuda cuda;
  cuda.compile_gathered();
  const Graph graph = in_planes(DType::kF64);
  vm::Machine machine(compile(graph).handle()->module, gpu::open(cuda.driver()));
  NamedTensors actual;
  for (const Tensor& result : machine.call(0, std::vector{elements, elements}))
    actual.push_back({graph.outputs[actual.size()].name, result});
  expect_agreement(actual, true);
}

INSTANTIATE_TEST_SUITE_P(Types, Steps, ::testing::Range<std::size_t>(0, kDTypes.size()),
                         [](const auto& type) { return std::string(kDTypes[type.param].name); });

TEST(NarrowFloats, AreRoundedOnAGpuAtEveryTie) {
  for (const DTypeInfo& narrow : kDTypes) {
    if (narrow.kind != DTypeKind::kFloat || narrow.bits > 16) continue;
    const DType dtype = *find_dtype(narrow.name);
    std::vector<float> values;
    for (int code = 0; code < (1 << narrow.bits) - 1; ++code) {
      const double value = decode_float(dtype, code);
      const auto tie = static_cast<float>((value + decode_float(dtype, code + 1)) / 2);
      if (std::isnan(tie)) continue;
      values.insert(values.end(), {static_cast<float>(value), tie, std::nextafter(tie, 0.0F),
                                   std::nextafter(tie, 2 * tie)});
    }
    const Tensor wide = tensor_of(values, {std::ssize(values)});
    const Value x = input("x", Type::of(DType::kF32, {wide.count()}));
    const Tape tape = compile({{x}, {{"y", ops::cast_overflowing(x, dtype)}}});
    for (const std::string& device : gpu_devices()) {
      EXPECT_TRUE(has_same_bits(Session(tape, {.device = device}).run({{"x", wide}}).get("y"),
                                convert(wide, dtype)))
          << narrow.name << " on " << device;
    }
  }
}

}  // namespace
}  // namespace spool::testing
