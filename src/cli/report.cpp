#include "cli/report.hpp"

#include <fmt/core.h>

#include "core/text.hpp"

namespace spool::cli {

Option json_option(bool& json) { return {"--json", "", &json, "Print the report as JSON"}; }

Json to_json(const NamedTensor& tensor) {
  return {{"name", tensor.name},
          {"dtype", to_string(tensor.tensor.dtype())},
          {"shape", tensor.tensor.shape()}};
}

void print_json(const Json& report) {
  fmt::print("{}\n", report.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

std::string format_duration(double seconds) {
  if (seconds < 1e-3) return fmt::format("{:.1f} us", 1e6 * seconds);
  return seconds < 1 ? fmt::format("{:.2f} ms", 1e3 * seconds) : fmt::format("{:.2f} s", seconds);
}

void print_table(Table table, std::string_view indent) {
  constexpr std::size_t kWidest = 80;
  std::vector<std::size_t> widths;
  for (auto& row : table) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = printable(row[column]);
      // Neither a row's last cell nor a very long one widens its column.
      if (column + 1 < row.size() && row[column].size() <= kWidest)
        widths[column] = std::max(widths[column], row[column].size());
    }
  }
  for (const auto& row : table) {
    fmt::print("{}", indent);
    for (std::size_t column = 0; column + 1 < row.size(); ++column) {
      fmt::print("{:<{}}  ", row[column], widths[column]);
    }
    fmt::print("{}\n", row.back());
  }
}

}  // namespace spool::cli
