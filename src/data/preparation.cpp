// A `Preparation` as metadata: a JSON list for each member that is not empty.
#include <spool/dataset.hpp>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/json.hpp"

namespace spool {
namespace {

using data::Json;

template <class Self, class Visit>
void visit_members(Self& preparation, Visit visit) {
  visit("spool.data.target", preparation.target);
  visit("spool.data.columns", preparation.columns);
  visit("spool.data.classes", preparation.classes);
  visit("spool.data.image_size", preparation.image_size);
  visit("spool.data.mean", preparation.mean);
  visit("spool.data.std", preparation.std);
}

/// JSON's strings are Unicode, so a name that is not UTF-8 becomes the list of its bytes.
Json encode_item(const Json& item) {
  try {
    std::ignore = item.dump();
    return item;
  } catch (const Json::type_error&) {
    const auto& name = item.get_ref<const std::string&>();
    return std::vector<std::uint8_t>(name.begin(), name.end());
  }
}

bool decode_item(const Json& item, std::int64_t& size) {
  if (item.is_number_integer()) item.get_to(size);
  return item.is_number_integer();
}

bool decode_item(const Json& item, double& number) {
  if (item.is_number()) item.get_to(number);
  return item.is_number();
}

bool decode_item(const Json& item, std::string& name) {
  if (item.is_string()) item.get_to(name);
  if (!item.is_array()) return item.is_string();
  for (const Json& byte : item) {
    if (!byte.is_number_unsigned() || byte.get<std::uint64_t>() > 255) return false;
    name += byte.get<char>();
  }
  return true;
}

}  // namespace

Preparation Preparation::from_metadata(const std::map<std::string, std::string>& metadata) {
  Preparation preparation;
  visit_members(preparation, [&](const char* key, auto& member) {
    const auto found = metadata.find(key);
    if (found == metadata.end()) return;
    const Json list = data::parse_json(found->second, fmt::format("the metadata '{}'", key));
    const auto append = [&](const Json& item) { return decode_item(item, member.emplace_back()); };
    if (!list.is_array() || !std::all_of(list.begin(), list.end(), append))
      fail("the metadata '{}' is damaged: {}", key, quote(found->second.substr(0, 60)));
  });
  return preparation;
}

std::map<std::string, std::string> Preparation::to_metadata() const {
  std::map<std::string, std::string> metadata;
  visit_members(*this, [&](const char* key, const auto& member) {
    Json list = Json::array();
    for (const auto& item : member) list.push_back(encode_item(item));
    if (!list.empty()) metadata[key] = list.dump();
  });
  return metadata;
}

}  // namespace spool
