#include "core/error.hpp"

#if defined(__clang__) && FMT_VERSION < 100000
// Clang and GCC give this function different names, so a libfmt that GCC built does not have it.
#include <fmt/format.h>
template void fmt::detail::vformat_to<char>(buffer<char>&, string_view, format_args, locale_ref);
#endif

namespace spool {

void throw_formatted(fmt::string_view format, fmt::format_args arguments) {
  throw Error(fmt::vformat(format, arguments));
}

void rethrow_as(const std::string& message) {
  try {
    throw;
  } catch (const LimitExceeded&) {
    throw LimitExceeded(message);
  } catch (const Error&) {
    throw Error(message);
  }
}

void rethrow_with(std::string_view context, const Error& error) {
  rethrow_as(fmt::format("{}: {}", context, error.what()));
}

}  // namespace spool
