// Kernels in the text form, both ways. The primitive comes before a launch's operands, and the rest
// after them: " body={neg(x0)} rank=1 from 'minus'".
#pragma once

#include "inspect/assembly/expressions.hpp"
#include "tape/program.hpp"

namespace spool::assembly {

/// The attributes and the sources, each with a space before it.
std::string print_settings(const Kernel& kernel, const KernelStyle& style);

/// A kernel whose expressions have yet to be given types.
struct WrittenKernel {
  Kernel kernel;
  std::vector<std::pair<std::string, WrittenExpression>> expressions{};
  Sources sources{""};

  /// Of one that stands alone.
  Kernel build() const;
  /// Of a launch with these tensors and so many integers. Throws the shape rule's `Error` if that
  /// is needed for an epilogue, and refuses the product.
  Kernel build(std::span<const tape::Register> operands, std::size_t integers) const;
};

WrittenKernel read_primitive(Scanner& scanner);
/// Whether an attribute or "from" comes next.
bool begins_settings(const Scanner& scanner);
void read_settings(Scanner& scanner, WrittenKernel& written);

}  // namespace spool::assembly
