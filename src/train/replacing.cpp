#include "train/replacing.hpp"

#include <spool/runtime.hpp>

#include "core/error.hpp"
#include "core/text.hpp"
#include "tape/file.hpp"
#include "train/names.hpp"
#include "train/run_state.hpp"

namespace spool::train {
namespace {

/// Empty if there is no ordinary file that can be read.
SharedBytes old_contents(const std::filesystem::path& path) try {
  return is_regular_file(path) ? map_file(path) : SharedBytes();
} catch (const std::runtime_error&) {
  return {};
}

bool is_unfinished_run(const std::filesystem::path& path) try {
  const auto metadata = Tape::load(path).metadata();
  return metadata.contains(kRunState) && !RunState::from_json(metadata.at(kRunState)).has_ended;
} catch (const Error&) {
  return false;
}

}  // namespace

void check_is_no_run(const std::filesystem::path& path) {
  const SharedBytes old = old_contents(path);
  if (!tape::looks_like_tape(old.bytes)) return;
  if (tape::is_newer_format(old.bytes))
    fail("{} is a tape of a newer format; remove it, if it is to go", quote(path.string()));
  if (is_unfinished_run(path))
    fail("{} is a run that has not ended; resume it, or remove it", quote(path.string()));
}

void check_is_of_kind(const std::filesystem::path& path, std::string_view beginning,
                      std::string_view kind) {
  const SharedBytes old = old_contents(path);
  const std::string_view text(reinterpret_cast<const char*>(old.bytes.data()), old.bytes.size());
  if (!text.starts_with(beginning) && !beginning.starts_with(text))
    fail("{} is not {}, and would be replaced", quote(path.string()), kind);
}

}  // namespace spool::train
