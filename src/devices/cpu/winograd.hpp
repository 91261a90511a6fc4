#pragma once

#include "devices/cpu/epilogue.hpp"
#include "primitives/window.hpp"

namespace spool::cpu {

/// A 3 x 3 convolution with 2.25 or 4 times fewer multiplications, or an empty body where that does
/// not apply or would not pay. It keeps a transformed copy of the weights, 1.8 or 4 times their
/// size. Its error is some 1e-5 of the largest result, and an infinity in the image makes the whole
/// square of results around it NaN.
Body plan_winograd(Planning& p, const primitives::Window& window, const Epilogue& epilogue);

}  // namespace spool::cpu
