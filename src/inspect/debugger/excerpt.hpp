#pragma once

#include <spool/tensor.hpp>

namespace spool::debugger {

/// The elements in nested brackets and aligned columns, or those at the corners if there are many.
/// Floats are rounded to about six digits. It is whole lines, each after two spaces.
std::string excerpt(const Tensor& tensor);

}  // namespace spool::debugger
