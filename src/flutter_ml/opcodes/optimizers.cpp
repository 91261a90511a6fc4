#include "flutter_ml/call.hpp"
#include "ops/adam.hpp"

namespace spool::flutter_ml {
namespace {

void adam(Call& c) {
  const Value rate = c.argument("lr");
  const Values next =
      ops::adam({c("w"), c("m"), c("v")}, c("g"), rate, c.argument("step", 1, ops::kInfinite),
                {c.real("b1"), c.real("b2"), c.real("eps"), 0});
  // The decay comes after the update, where AdamW has it before.
  c.set("w", c.real("decay") == 0 ? next[0] : next[0] - next[0] * (rate * c.real("decay")));
  c.set("m", next[1]);
  c.set("v", next[2]);
}

constexpr Opcode kOptimizerOpcodes[] = {
    {500, "SGD_UPDATE", ">w g $lr:f32",
     [](Call& c) { c.set("w", c("w") - c("g") * c.argument("lr")); }},
    {502, "ADAM_UPDATE", ">w g >m >v $lr:f32 b1:f32 b2:f32 eps:f32 $step:i32 decay:f32", adam},
    {504, "CLIP_GRAD_VALUE", ">g $limit:f32",
     [](Call& c) {
       const Value limit = abs(c.argument("limit"));
       c.set("g", clip(c("g"), -limit, limit));
     }},
};

}  // namespace

std::span<const Opcode> optimizer_opcodes() { return kOptimizerOpcodes; }

}  // namespace spool::flutter_ml
