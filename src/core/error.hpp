#pragma once

#include <fmt/core.h>
#include <spool/error.hpp>
#include <spool/tensor.hpp>
#include <spool/type.hpp>

#include <string>
#include <string_view>
#include <type_traits>

namespace spool {

/// The types that fmt prints through their `to_string`.
template <class T>
concept Printable =
    std::is_same_v<T, DType> || std::is_same_v<T, Shape> || std::is_same_v<T, Size> ||
    std::is_same_v<T, Axis> || std::is_same_v<T, Type> || std::is_same_v<T, Tensor>;

[[noreturn]] void throw_formatted(fmt::string_view format, fmt::format_args arguments);

/// Throws an `Error`.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw_formatted(format, fmt::make_format_args(args...));
}

/// For a handler of an `Error`: throws another message, as a `LimitExceeded` if that was one.
[[noreturn]] void rethrow_as(const std::string& message);
[[noreturn]] void rethrow_with(std::string_view context, const Error& error);

/// Runs `body`, and puts `context` (a text, or a function that makes one) before any `Error`.
template <class Context, class Body>
decltype(auto) with_context(const Context& context, Body&& body) {
  try {
    return body();
  } catch (const Error& error) {
    if constexpr (std::is_invocable_v<Context>) {
      rethrow_with(context(), error);
    } else {
      rethrow_with(context, error);
    }
  }
}

}  // namespace spool

template <spool::Printable T>
struct fmt::formatter<T> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(const T& value, format_context& context) {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};
