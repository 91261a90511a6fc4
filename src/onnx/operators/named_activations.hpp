// The activations that an operator names in an attribute, such as an LSTM or a FusedConv.
#pragma once

#include "onnx/operator.hpp"

namespace spool::onnx {

struct NamedActivation {
  Value operator()(const Value& x) const { return formula(x, alpha, beta); }

  std::string_view name;
  Value (*formula)(const Value& x, double alpha, double beta);
  int parameter_count = 0;  ///< It reads none, alpha, or both.
  double alpha = 0;
  double beta = 0;
};

/// With its default parameters. The case of the letters does not matter. Refuses an unknown name.
NamedActivation activation_named(std::string_view name);

}  // namespace spool::onnx
