#pragma once

#include <functional>
#include <span>

#include "core/colour.hpp"

namespace spool::flutter_ml {

/// Gives `print` a line for each instruction of a flutter_ml tape, or of each distinct tape of a
/// recording. Damage is refused after the lines before it.
void list(std::span<const std::byte> bytes, const Paint& paint,
          const std::function<void(const std::string&)>& print);

}  // namespace spool::flutter_ml
