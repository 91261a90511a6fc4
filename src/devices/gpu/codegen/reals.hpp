// Kernels that are the same for floats of every width.
#pragma once

#include <limits>

#include "devices/gpu/codegen/folding.hpp"
#include "devices/gpu/codegen/planning.hpp"

namespace spool::gpu {

/// `NAME() -> Real`.
inline void define_real(Shader& shader, std::string_view name, double value, DType dtype) {
  const DType real = accumulator(dtype);
  shader.define(fmt::format("fn {}() -> Real {{ return {}; }}", name,
                            literal(Scalar::of(real, value), real)));
}

/// `lowest() -> Real`, the least that is finite. A softmax whose peak starts there gives -inf a
/// weight of zero even if it has seen nothing else, so its parts can be taken apart and joined.
inline void define_lowest(Shader& shader, DType dtype) {
  define_real(shader, "lowest",
              dtype == DType::kF64 ? std::numeric_limits<double>::lowest()
                                   : std::numeric_limits<float>::lowest(),
              dtype);
}

/// Puts the type's name for each `Real` in the text, as in `Real(0)` and `exp_Real(x)`.
inline Shader with_reals(Shader shader, DType dtype) {
  constexpr std::string_view kWord = "Real";
  for (std::size_t at = 0; (at = shader.text.find(kWord, at)) != std::string::npos;)
    shader.text.replace(at, kWord.size(), register_type(dtype));
  return shader;
}

}  // namespace spool::gpu
