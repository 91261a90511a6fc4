#include "core/error.hpp"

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
