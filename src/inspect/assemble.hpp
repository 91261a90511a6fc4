#pragma once

#include <spool/runtime.hpp>

#include <string_view>

namespace spool {

/// The tape that a text describes, in the form of docs/text-form.md. Accepts any bytes. A refusal,
/// the verifier's too, reads "`origin`:line:column: cause", and then shows the place.
Tape assemble(std::string_view text, std::string_view origin);

}  // namespace spool
