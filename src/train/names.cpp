#include "train/names.hpp"

#include <charconv>

#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::train {

std::int64_t number_in(const std::map<std::string, std::string>& metadata, const char* key,
                       std::int64_t least, std::int64_t most) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return 0;
  const std::string& text = found->second;
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < least || number > most)
    fail("the metadata {} is damaged: {}", quote(key), quote(text.substr(0, 60)));
  return number;
}

}  // namespace spool::train
