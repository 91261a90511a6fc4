// What must not be lost to a path that was given by mistake.
#pragma once

#include <filesystem>
#include <string_view>

namespace spool::train {

/// Refuses a file that is a run which has not ended, or a tape of a newer format, which may be one.
void check_is_no_run(const std::filesystem::path& path);

/// Refuses a file that does not begin as the `kind` of file does that is to replace it.
void check_is_of_kind(const std::filesystem::path& path, std::string_view beginning,
                      std::string_view kind);

}  // namespace spool::train
