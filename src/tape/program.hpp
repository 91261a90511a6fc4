// What a tape holds, as plain data.
#pragma once

#include <spool/tensor.hpp>
#include <spool/type.hpp>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "primitives/primitive.hpp"
#include "tape/instruction.hpp"

namespace spool::tape {

/// Each size is a constant or a lone symbol.
struct Port {
  std::string name;
  Type type;
};

struct Signature {
  std::string name;
  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
};

/// A constant, or the value with which a global starts.
struct Stored {
  std::string name;
  Shape shape;
  /// Of that shape; or of rank 0, a splat, if every element is the same.
  Tensor elements;

  /// Makes a splat if it can.
  static Stored of(std::string name, const Tensor& tensor);

  DType dtype() const { return elements.dtype(); }
  bool is_splat() const { return elements.rank() != shape.size(); }
  /// Shares `elements`, or fills a new tensor with a splat.
  Tensor tensor() const;
};

/// A tensor register keeps one element type and rank.
struct Register {
  DType dtype;
  std::size_t rank;
  std::string name{};    ///< The value that it holds, for messages; may be empty.
  bool is_list = false;  ///< It holds any number of such tensors.
};

struct Function {
  Signature signature;
  bool exported = true;
  /// The first ones receive the inputs.
  std::vector<Register> registers{};
  std::uint32_t integer_registers = 0;
  std::vector<Instruction> code{};
};

/// The instructions that something jumps to.
std::set<std::size_t> jump_targets(const Function& function);

struct Program {
  std::vector<Stored> constants{};
  std::vector<Stored> globals{};
  std::vector<Kernel> kernels{};
  std::vector<std::string> messages{};  ///< Of the instructions that can fail.
  std::vector<Signature> imports{};
  std::vector<Function> functions{};
  std::map<std::string, std::string> metadata{};  ///< Free text, which the VM does not read.

  /// The declaration of any place that is in range, with at most so many bytes of its name.
  Register declared(const Function& function, Place place, std::size_t longest = SIZE_MAX) const;
};

}  // namespace spool::tape
