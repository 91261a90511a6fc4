#include "onnx/operators/named_activations.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "ops/elementwise.hpp"

namespace spool::onnx {
namespace {

using X = const Value&;

// clang-format off
constexpr NamedActivation kActivations[] = {
    {"Relu", [](X x, double, double) { return relu(x); }},
    {"Sigmoid", [](X x, double, double) { return sigmoid(x); }},
    {"Softplus", [](X x, double, double) { return relu(x) + log1p(exp(-abs(x))); }},
    {"Softsign", [](X x, double, double) { return x / (abs(x) + 1); }},
    {"Tanh", [](X x, double, double) { return tanh(x); }},
    {"Elu", [](X x, double a, double) { return where(less(x, 0), expm1(x) * a, x); }, 1, 1},
    {"LeakyRelu", [](X x, double a, double) { return where(less(x, 0), x * a, x); }, 1, 0.01},
    {"ThresholdedRelu", [](X x, double a, double) { return where(greater(x, a), x, 0); }, 1, 1},
    {"Affine", [](X x, double a, double b) { return x * a + b; }, 2, 1, 0},
    {"Clip", [](X x, double a, double b) { return clip(x, a, b); }, 2, -HUGE_VAL, HUGE_VAL},
    {"HardSigmoid", [](X x, double a, double b) { return clip(x * a + b, 0, 1); }, 2, 0.2, 0.5},
    {"ScaledTanh", [](X x, double a, double b) { return tanh(x * b) * a; }, 2, 1, 1},
};
// clang-format on

}  // namespace

NamedActivation activation_named(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const NamedActivation& activation : kActivations) {
    if (std::ranges::equal(activation.name, name, {}, lower, lower)) return activation;
  }
  fail("activation {} is not one of {}", quote(name), quote_names(kActivations));
}

}  // namespace spool::onnx
