// A profile in the forms that other programs read. docs/profiler.md describes them.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "inspect/profile.hpp"

namespace spool {

/// The summary and the tables. Its texts may hold any bytes.
nlohmann::ordered_json profile_json(const Profile& profile);

/// The example call and its memory, in Chrome's JSON trace format.
std::string profile_trace(const Profile& profile);

/// A page that needs no other file.
std::string profile_page(const Profile& profile);

}  // namespace spool
