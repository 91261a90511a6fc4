// Between a `Program` and its FlatBuffer, whose layout is in tape.fbs.
#pragma once

#include "core/file.hpp"
#include "tape/program.hpp"

namespace spool::tape {

/// The most bytes of text that a program may stand for, for each of its own. Texts may be shared.
inline constexpr std::size_t kTextPerByte = 64;

/// The tensors are given offsets in order, constants first, each at the next multiple of
/// `kAlignment`.
std::vector<std::byte> write_schema(const Program& program);

/// Accepts any aligned bytes, and refuses malformed ones. The result shares `weights`, and has yet
/// to be verified.
Program read_schema(std::span<const std::byte> bytes, const SharedBytes& weights);

}  // namespace spool::tape
