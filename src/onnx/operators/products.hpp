#pragma once

#include "onnx/operator.hpp"

namespace spool::onnx {

/// An input of a Gemm, transposed if the attribute `flag` says so.
Value gemm_operand(Call& c, std::size_t number, std::string_view flag);
/// ONNX's Gemm, by the inputs and attributes of the node.
Value gemm(Call& c);

/// x * factor, in x's own type even if that is an integer.
Value scaled(const Value& x, double factor);

}  // namespace spool::onnx
