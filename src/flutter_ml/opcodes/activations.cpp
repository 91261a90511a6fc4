#include <numbers>

#include "flutter_ml/call.hpp"

namespace spool::flutter_ml {
namespace {

Value slope_of_gelu(const Value& x) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  return erfc(x * (-1 / sqrt2)) * 0.5 + x * exp(x * x * -0.5) * (inv_sqrtpi / sqrt2);
}

constexpr Opcode kActivationOpcodes[] = {
    {300, "RELU", "x >y", [](Call& c) { c.set("y", relu(c("x"))); }},
    {301, "RELU_BACKWARD", "x dy >dx",
     [](Call& c) { c.add("dx", where(greater(c("x"), 0), c("dy"), 0)); }},
    {302, "SIGMOID", "x >y", [](Call& c) { c.set("y", sigmoid(c("x"))); }},
    {303, "SIGMOID_BACKWARD", "y dy >dx",
     [](Call& c) { c.add("dx", c("dy") * c("y") * (1 - c("y"))); }},
    {304, "TANH", "x >y", [](Call& c) { c.set("y", tanh(c("x"))); }},
    {305, "TANH_BACKWARD", "y dy >dx",
     [](Call& c) { c.add("dx", c("dy") * (1 - square(c("y")))); }},
    {306, "GELU_FORWARD", "x >y", [](Call& c) { c.set("y", gelu(c("x"))); }},
    {307, "GELU_BACKWARD", "x dy >dx",
     [](Call& c) { c.add("dx", c("dy") * slope_of_gelu(c("x"))); }},
    {308, "SOFTMAX_FORWARD", "x >y", [](Call& c) { c.set("y", softmax(c.rows("x"))); }},
    {309, "SOFTMAX_BACKWARD", "dy y >dx",
     [](Call& c) {
       const Value y = c.rows("y");
       const Value dy = c.as("dy", c.shape("y", 2));
       c.add("dx", y * (dy - sum(dy * y, 1, true)));
     }},
};

}  // namespace

std::span<const Opcode> activation_opcodes() { return kActivationOpcodes; }

}  // namespace spool::flutter_ml
