#pragma once

#include <gmock/gmock.h>

#include <optional>
#include <string>

#include "spool/error.hpp"

namespace spool::testing {

/// The message of the `Error` that `call` throws, if it throws one. Other exceptions pass through.
template <class Call>
std::optional<std::string> refusal(Call&& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return std::nullopt;
}

}  // namespace spool::testing

/// Expects `statement` to throw `spool::Error` with `text` in its message. Takes `<<`.
#define EXPECT_REFUSED(statement, text)                                         \
  EXPECT_THAT(::spool::testing::refusal([&] { static_cast<void>(statement); }), \
              ::testing::Optional(::testing::HasSubstr(text)))
