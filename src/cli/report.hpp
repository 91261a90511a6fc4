// What the commands that print a report share.
#pragma once

#include <nlohmann/json.hpp>
#include <spool/tensor.hpp>

#include <optional>
#include <string>
#include <vector>

#include "cli/command.hpp"

namespace spool::cli {

using Json = nlohmann::ordered_json;

Option json_option(bool& json);

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

/// The name, type and shape.
Json to_json(const NamedTensor& tensor);

/// Bytes that are not UTF-8 print as U+FFFD, and numbers that are not finite as null.
void print_json(const Json& report);

/// "12.3 us", "1.23 ms" or "1.23 s".
std::string format_duration(double seconds);

/// Rows of cells.
using Table = std::vector<std::vector<std::string>>;

/// Prints the cells in aligned columns. They may hold a user's text.
void print_table(Table table, std::string_view indent = "");

}  // namespace spool::cli
