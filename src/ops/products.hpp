// Matrix products and convolutions. In both, the second input has the result's last axis as its
// own.
#pragma once

#include <spool/ops/products.hpp>

#include "ops/axes.hpp"

namespace spool::ops {

extern const Op kMatmul, kConv;

/// Whether the node is a product that has no epilogue yet.
inline bool is_bare_product(const Node& node) {
  return (node.is(kMatmul) || node.is(kConv)) && !node.attributes.has("epilogue");
}

/// Likewise, with the quantised products too.
inline bool can_take_epilogue(const Node& node) {
  const Primitive* primitive = node.op->primitive;
  return primitive != nullptr && primitive->attributes.find("epilogue") != std::string_view::npos &&
         !node.attributes.has("epilogue");
}

}  // namespace spool::ops
