// Compares every scalar operator and cast, on every element type and SIMD target, with the
// reference: element by element, on the values where loops go wrong.
#include <hwy/targets.h>

#include <cmath>
#include <limits>

#include "ops/elementwise.hpp"
#include "support/tensors.hpp"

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

/// Each operator that takes the type, each cast from it, and the powers that are multiplied out.
std::vector<NamedValue> all_steps(const Value& a, const Value& b) {
  std::vector<NamedValue> results;
  for (const ScalarOpInfo& op : scalar_ops()) {
    if (op.typing == Typing::kLeaf || op.typing == Typing::kCast) continue;
    const Values inputs = op.arity == 3 ? Values{cast(b, DType::kBool), a, b} : Values{a, b};
    Expression body;
    Step step{.op = op.op};
    std::vector<DType> dtypes;
    for (std::size_t i = 0; i < op.arity; ++i) {
      dtypes.push_back(inputs[i].dtype());
      step.operands[i] = body.add_leaf(ScalarOp::kInput, dtypes[i], i);
    }
    try {
      step.dtype = result_dtype(op.op, dtypes);
    } catch (const Error&) {
      continue;
    }
    body.results = {body.add(step)};
    results.push_back({std::string(op.name), ops::map(body, inputs, {a.size(0), b.size(0)})});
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

class Steps : public ::testing::TestWithParam<std::size_t> {};

TEST_P(Steps, AgreeWithTheReferenceOnAwkwardValues) {
  const auto dtype = static_cast<DType>(GetParam());
  const std::vector<Scalar> values = awkward_values(dtype);
  const std::int64_t count = std::ssize(values);
  Tensor elements = Tensor::uninitialized(dtype, {count});
  for (std::size_t i = 0; i < values.size(); ++i) {
    store(dtype, elements.mutable_bytes(), static_cast<std::int64_t>(i), values[i]);
  }
  const Type row = Type::of(dtype, {count});
  const Values x{input("a", row), input("b", row)};
  const Tape tape = compile({x, all_steps(expand_dims(x[0], {1}), x[1])});
  const NamedTensors inputs{{"a", elements}, {"b", elements}};

  const NamedTensors expected = Session(tape, {.device = "reference"}).run(inputs);
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    const NamedTensors actual = Session(tape, {.device = "cpu"}).run(inputs);
    hwy::SetSupportedTargetsForTest(0);
    for (const auto& [name, wanted] : expected) {
      const Tensor& computed = actual.get(name);
      if (has_same_bits(computed, wanted)) continue;
      const DType type = wanted.dtype();
      const std::int64_t width = wanted.count() / count;
      for (std::int64_t i = 0; i < wanted.count(); ++i) {
        const Scalar got = load(type, computed.bytes(), i);
        if (agrees(name, type, got, load(type, wanted.bytes(), i))) continue;
        ADD_FAILURE() << hwy::TargetName(target) << ": " << name << " of "
                      << to_string(load(dtype, elements.bytes(), i / width), dtype) << " and "
                      << to_string(load(dtype, elements.bytes(), i % width), dtype) << " is "
                      << to_string(got, type) << ", not "
                      << to_string(load(type, wanted.bytes(), i), type);
        break;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Types, Steps, ::testing::Range<std::size_t>(0, kDTypes.size()),
                         [](const auto& type) { return std::string(kDTypes[type.param].name); });

}  // namespace
}  // namespace spool::testing
