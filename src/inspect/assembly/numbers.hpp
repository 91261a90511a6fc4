// Numbers in the text form. One is printed in decimal if that reads back as the same bits, and
// otherwise, as a NaN with a payload is, as its bits in hexadecimal.
#pragma once

#include <optional>

#include "core/scalar.hpp"
#include "inspect/assembly/scanner.hpp"

namespace spool::assembly {

/// A number, or one of the words true, false, inf and nan.
bool is_literal(const Token& token);
/// What a literal is by its looks: bool, i64 or f32.
DType natural_dtype(const Token& token);

/// The N of a word such as "t12", if it has that form and begins with `letter`.
std::optional<std::uint64_t> number_after(char letter, std::string_view word);

std::int64_t read_integer(const Token& token);
/// Refuses a negative one.
std::int64_t read_size(const Token& token);

/// An element of a tensor, as it lies in memory.
std::string print_element(DType dtype, const std::byte* element);
void read_element(const Token& token, DType dtype, std::byte* element);

/// A number of a kernel, whose bits are those of the `Scalar`: 64, whatever the type.
std::string print_scalar(Scalar value, DType dtype);
Scalar read_scalar(const Token& token, DType dtype);

}  // namespace spool::assembly
