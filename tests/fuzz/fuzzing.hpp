// What the fuzz targets share. Each NAME_fuzzer.cpp defines `fuzz`, and becomes bin/fuzz_NAME.
#pragma once

#include <spool/runtime.hpp>

#include <filesystem>
#include <span>
#include <string_view>

namespace spool::testing {

/// Gives the bytes to the code under test, with the process's limits set low. It may throw `Error`.
/// Any other exception is a finding, as is a crash, a leak, a hang, or a broken `require`.
void fuzz(std::span<const std::byte> bytes);

inline std::string_view text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Ends the process, with `what` as the finding, unless the condition holds.
void require(bool condition, std::string_view what);

/// A file of this name, in a folder that is the process's own, which holds the bytes.
std::filesystem::path scratch_file(std::string_view name, std::span<const std::byte> bytes);

/// Calls each function twice on "cpu" and on "reference", with small inputs made up to fit it, and
/// imports that give zeros. Any of that may be refused.
void exercise(const Tape& tape);

}  // namespace spool::testing
