// The lines of a function in the text form.
#pragma once

#include "inspect/assembly/expressions.hpp"
#include "tape/program.hpp"

namespace spool::assembly {

inline constexpr Colour kKeywordColour = Colour::kMagenta;
inline constexpr Colour kNameColour = Colour::kGreen;
inline constexpr Colour kTypeColour = Colour::kCyan;
inline constexpr Colour kLabelColour = Colour::kYellow;

/// How many of the kernels and of the messages are declared at the top, and so go by a label.
/// Those that follow are each written out in the one instruction that uses it.
struct Declared {
  std::size_t kernels = 0;
  std::size_t messages = 0;

  /// The fewest from which the assembler gets the same tables.
  static Declared needed_for(const tape::Program& program);
};

/// A function's inputs are shown with their registers, and an import's are not.
std::string print_signature(const tape::Signature& signature, bool has_registers,
                            const Paint& paint);

/// Of a verified program, which must outlive it. No line has its newline.
class FunctionListing {
 public:
  FunctionListing(const tape::Program& program, const tape::Function& function, Declared declared,
                  KernelStyle style);

  /// The lines for registers of which the signature and the code do not say all.
  std::vector<std::string> registers() const;
  std::string instruction(std::size_t offset) const;

 private:
  std::string declaration(std::uint32_t index, bool with_empty_name) const;
  std::string target(const tape::Instruction& instruction) const;

  const tape::Program& program_;
  const tape::Function& function_;
  Declared declared_;
  KernelStyle style_;
  /// For each tensor register but the inputs, the result that declares it, if there is one.
  std::vector<const tape::Place*> first_writes_;
};

}  // namespace spool::assembly
