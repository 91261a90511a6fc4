#include "flutter_ml/call.hpp"

namespace spool::flutter_ml {
namespace {

void mse_backward(Call& c) {
  // Older clients send the first and the last operand the other way round.
  const bool is_swapped = !c.shape("dloss").empty() && c.shape("dpred").empty();
  const Value factor = c.as(is_swapped ? "dpred" : "dloss", {}) * 2 / c.count("pred");
  c.add(is_swapped ? "dloss" : "dpred", factor * (c("pred") - c("target")));
}

/// A probability that is kept from 1e-9 to 0.999999, and what it leaves to 1. That is bounded on
/// its own, since the f32 nearest to 0.999999 would leave 1.3% too much.
struct Odds {
  explicit Odds(const Value& p) : yes(clip(p, 1e-9, 0.999999)), no(clip(1 - p, 1e-6, 1)) {}

  Value yes;
  Value no;
};

/// Whether each of a row's classes is its label.
Value is_label(Call& c) {
  const Shape logits = c.shape("logits", 2);
  return equal(c.indices(c.as("labels", {logits[0], 1}), logits[1], "a label"), iota({logits[1]}));
}

constexpr Opcode kLossOpcodes[] = {
    {400, "MSE_LOSS_FORWARD", "pred target >loss",
     [](Call& c) { c.set("loss", mean(square(c("pred") - c("target")))); }},
    {401, "MSE_LOSS_BACKWARD", "dloss pred target >dpred", mse_backward},
    {402, "BCE_LOSS_FORWARD", "pred target >loss",
     [](Call& c) {
       const Odds q(c("pred"));
       c.set("loss", -mean(c("target") * log(q.yes) + (1 - c("target")) * log(q.no)));
     }},
    // Unlike the loss, this is not divided by the count.
    {403, "BCE_LOSS_BACKWARD", "dloss pred target >dpred",
     [](Call& c) {
       const Odds q(c("pred"));
       c.add("dpred", c.as("dloss", {}) * ((1 - c("target")) / q.no - c("target") / q.yes));
     }},
    {2006, "CROSS_ENTROPY_FORWARD", "logits labels >loss",
     [](Call& c) { c.set("loss", -sum(where(is_label(c), log_softmax(c.rows("logits")), 0), 1)); }},
    {2007, "CROSS_ENTROPY_BACKWARD", "dloss logits labels >dlogits",
     [](Call& c) {
       const Value error = softmax(c.rows("logits")) - cast(is_label(c), DType::kF32);
       c.add("dlogits", c.as("dloss", {c.shape("logits", 2)[0], 1}) * error);
     }},
};

}  // namespace

std::span<const Opcode> loss_opcodes() { return kLossOpcodes; }

}  // namespace spool::flutter_ml
