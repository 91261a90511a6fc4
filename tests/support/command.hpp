#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "cli/cli.hpp"

namespace spool::testing {

struct CommandOutcome {
  int status;
  std::string text;  ///< Of both streams.
};

/// Runs the `spool` command in this process.
inline CommandOutcome spool_command(std::vector<std::string> words) {
  words.insert(words.begin(), "spool");
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  ::testing::internal::CaptureStdout();
  ::testing::internal::CaptureStderr();
  const int status = cli::main(static_cast<int>(pointers.size()), pointers.data());
  return {status,
          ::testing::internal::GetCapturedStdout() + ::testing::internal::GetCapturedStderr()};
}

}  // namespace spool::testing
