#pragma once

#include "devices/gpu/codegen/shader.hpp"

namespace spool::gpu {

/// An expression as statements, each on a new line.
struct Steps {
  /// `input` and `index` give the text for those leaves, the second as an i32. The arguments that
  /// the expression reads become the shader's.
  Steps(Shader& shader, const Expression& body, std::span<const std::int64_t> arguments,
        const std::function<std::string(std::size_t input)>& input,
        const std::function<std::string(std::size_t axis)>& index, std::string_view indent);

  std::string statements;
  std::vector<std::string> results;
};

/// The view whose places are the positions along one axis.
View positions_along(const Shape& domain, std::size_t axis);

}  // namespace spool::gpu
