#pragma once

#include "onnx/model.hpp"

namespace spool::onnx {

/// The nodes, each after those whose outputs it reads, and otherwise as they were. ONNX demands
/// that order, but tools that insert casts do not keep it. Nodes in a cycle stay out of order.
std::vector<NodeProto> in_dependency_order(std::vector<NodeProto> nodes);

}  // namespace spool::onnx
