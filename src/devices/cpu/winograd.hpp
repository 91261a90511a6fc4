// 3 x 3 convolutions and their weights' gradients, with 2.25 or 4 times fewer multiplications. The
// error is some 1e-6 of the largest result, and an infinity in the image makes the whole square of
// results around it NaN. Each plan is an empty body where that does not apply or would not pay.
#pragma once

#include "devices/cpu/epilogue.hpp"
#include "primitives/window.hpp"

namespace spool::cpu {

/// The transformed weights are 1.8 or 4 times the size. Constant ones are kept, and others are made
/// at each call.
Body plan_winograd(Planning& p, const primitives::Window& window, const Epilogue& epilogue);
Body plan_winograd_weight_grad(Planning& p, const primitives::Window& window);

}  // namespace spool::cpu
