#include "flutter_ml/call.hpp"

namespace spool::flutter_ml {
namespace {

/// Logarithms and square roots take nothing smaller. Their gradients are not zero below it.
Value floored(const Value& x) { return maximum(x, 1e-7); }

Value power(const Value& x, double p) { return p == 1 ? x : pow(x, p); }

void fill(Call& c, const Value& value) { c.set("y", broadcast_to(value, {c.count("y")})); }

constexpr Opcode kElementwiseOpcodes[] = {
    {6, "COPY", "x >y", [](Call& c) { c.set("y", c("x")); }},
    {8, "FILL", ">y $value:f32", [](Call& c) { fill(c, c.argument("value")); }},
    {10, "ZERO_GRAD", ">y", [](Call& c) { fill(c, ops::scalar(DType::kF32, 0)); }},
    {100, "ADD", "a b >c", [](Call& c) { c.set("c", c("a") + c("b")); }},
    {102, "ADD_INTO", "src >dst", [](Call& c) { c.add("dst", c("src")); }},
    {104, "ADD_SCALAR", "x >y $s:f32", [](Call& c) { c.set("y", c("x") + c.argument("s")); }},
    {106, "SUBTRACT", "a b >c", [](Call& c) { c.set("c", c("a") - c("b")); }},
    {108, "SUBTRACT_INTO", "src >dst", [](Call& c) { c.add("dst", -c("src")); }},
    {110, "MULTIPLY", "a b >c", [](Call& c) { c.set("c", c("a") * c("b")); }},
    {111, "MULTIPLY_BACKWARD", "dy other >dx", [](Call& c) { c.add("dx", c("dy") * c("other")); }},
    {112, "DIVIDE", "a b >c", [](Call& c) { c.set("c", c("a") / c("b")); }},
    {113, "DIVIDE_BACKWARD", "a b dy >da >db",
     [](Call& c) {
       const Value da = c("dy") / c("b");
       c.add("da", da);
       c.add("db", -da * (c("a") / c("b")));
     }},
    {114, "EXP_ELEMENTWISE", "x >y", [](Call& c) { c.set("y", exp(c("x"))); }},
    {115, "EXP_BACKWARD", "dy y >dx", [](Call& c) { c.add("dx", c("dy") * c("y")); }},
    {116, "LOG_ELEMENTWISE", "x >y", [](Call& c) { c.set("y", log(floored(c("x")))); }},
    {117, "LOG_BACKWARD", "dy x >dx", [](Call& c) { c.add("dx", c("dy") / floored(c("x"))); }},
    {118, "ABS_ELEMENTWISE", "x >y", [](Call& c) { c.set("y", abs(c("x"))); }},
    {119, "ABS_BACKWARD", "dy x >dx", [](Call& c) { c.add("dx", c("dy") * sign(c("x"))); }},
    {120, "SQRT_ELEMENTWISE", "x >y", [](Call& c) { c.set("y", sqrt(floored(c("x")))); }},
    {121, "SQRT_BACKWARD", "dy y >dx",
     [](Call& c) { c.add("dx", c("dy") / (2 * floored(c("y")))); }},
    {122, "POW_ELEMENTWISE", "x >y p:f32", [](Call& c) { c.set("y", power(c("x"), c.real("p"))); }},
    {123, "POW_BACKWARD", "dy x >dx p:f32",
     [](Call& c) { c.add("dx", c("dy") * c.real("p") * power(c("x"), c.real("p") - 1)); }},
    {124, "CLAMP_ELEMENTWISE", "x >y $lo:f32 $hi:f32",
     [](Call& c) { c.set("y", minimum(maximum(c("x"), c.argument("lo")), c.argument("hi"))); }},
    {125, "CLAMP_BACKWARD", "dy x >dx $lo:f32 $hi:f32",
     [](Call& c) {
       const Value is_inside = logical_and(greater_equal(c("x"), c.argument("lo")),
                                           less_equal(c("x"), c.argument("hi")));
       c.add("dx", where(is_inside, c("dy"), 0));
     }},
    {206, "SCALE_MATRIX", "x >y $s:f32", [](Call& c) { c.set("y", c("x") * c.argument("s")); }},
    {207, "SCALE_MATRIX_BACKWARD", "dy >dx $s:f32",
     [](Call& c) { c.add("dx", c("dy") * c.argument("s")); }},
};

}  // namespace

std::span<const Opcode> elementwise_opcodes() { return kElementwiseOpcodes; }

}  // namespace spool::flutter_ml
