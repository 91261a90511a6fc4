#include "data/table_layout.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "data/table_sample.hpp"
#include "data/text_file.hpp"

namespace spool::data {
namespace {

constexpr std::string_view kUnnamed = "column ";

/// The keys that a header is likely to have.
using Names = std::set<std::string, std::less<>>;

/// The names, with each that is not among the `keys` cut at its commas.
std::vector<std::string> split_lists(const std::vector<std::string>& names, const Names& keys) {
  std::vector<std::string> pieces;
  for (const std::string& name : names) {
    const bool is_whole = keys.contains(column_key(name));
    for (std::size_t at = 0; at <= name.size(); at += pieces.back().size() + 1)
      pieces.push_back(name.substr(at, is_whole ? name.npos : name.find(',', at) - at));
  }
  return pieces;
}

Names likely_names(const Preparation& preparation) {
  Names names;
  for (const std::vector<std::string>* given : {&preparation.columns, &preparation.target}) {
    for (const std::string& name : *given) names.insert(column_key(name));
    for (const std::string& name : split_lists(*given, Names())) names.insert(column_key(name));
  }
  if (preparation.target.empty()) names.insert(kTargetNames.begin(), kTargetNames.end());
  return names;
}

std::size_t count_names(const Row& row, const Names& names) {
  std::size_t count = 0;
  for (std::size_t i = 0; i < row.kinds.size(); ++i) {
    count += row.kinds[i] != Kind::kNumber && names.contains(column_key(row.cells[i]));
  }
  return count;
}

/// What speaks for a delimiter, the weightiest first.
struct Merit {
  std::size_t names = 0;
  /// The share of the text that becomes numbers, in rows of one width. Counting bytes lets
  /// `1,5;2,5` be two numbers, and not a 1 and a 5 with text between them.
  double numbers = 0;
  std::size_t cells = 0;

  auto operator<=>(const Merit&) const = default;
};

Merit judge(const Sample& sample, const Names& names) {
  constexpr std::int64_t kHeadRows = 32;
  Merit merit;
  std::map<std::size_t, double> number_bytes;
  double bytes = 0;
  for (const Row& row : sample) {
    for (const std::string_view cell : row.cells.cells)
      bytes += static_cast<double>(cell.size() + 1);
    if (row.values() < 2 || row.is_comment()) continue;
    if (row.cells.row <= kHeadRows) merit.names = std::max(merit.names, count_names(row, names));
    merit.cells += row.values();
    double& sum = number_bytes[row.kinds.size()];
    for (std::size_t i = 0; i < row.kinds.size(); ++i) {
      if (row.kinds[i] == Kind::kNumber) sum += static_cast<double>(row.cells[i].size());
    }
  }
  for (const auto& [width, sum] : number_bytes)
    merit.numbers = std::max(merit.numbers, sum / bytes);
  // A title may well have a known name in it.
  if (merit.numbers == 0) merit.names = 0;
  return merit;
}

Records find_delimiter(std::string_view text, const Names& names) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  if (line.size() == 5 && is_word(line.substr(0, 4), "sep=") && (line[4] & 0x80) == 0 &&
      line[4] != '"') {
    return {text.substr(line.size()), line[4]};  // As Excel has it.
  }
  Records best(text, ',');
  Merit most;
  for (const char delimiter : {',', ';', '\t', '|', ' '}) {
    const Records records(text, delimiter);
    const Merit merit = judge(take_sample(records), names);
    // Spaces also stand in titles and between thousands, so they must win by far.
    if (delimiter == ' ' && merit.numbers < std::max(0.25, 2 * most.numbers)) continue;
    if (merit > most) std::tie(best, most) = std::pair(records, merit);
  }
  return best;
}

/// A header may be written as a comment, as NumPy does.
std::string_view uncommented(std::string_view name) {
  return name.size() > 1 && name.starts_with('#') ? trimmed(name.substr(1)) : name;
}

/// Tells the header from the titles above it and the examples below it, by how they fit the columns
/// that hold numbers.
class Surveyor {
 public:
  Surveyor(const Records& records, const Preparation& preparation)
      : sample_(take_sample(records)),
        preparation_(preparation),
        names_(likely_names(preparation)) {
    std::vector<std::size_t> votes;
    std::size_t voters = 0;
    for (const Row& row : sample_) {
      if (row.count(Kind::kNumber) == 0 || row.is_comment()) continue;
      ++voters;
      votes.resize(std::max(votes.size(), row.kinds.size()));
      for (std::size_t i = 0; i < row.kinds.size(); ++i) votes[i] += row.kinds[i] == Kind::kNumber;
    }
    for (std::size_t i = 0; i < votes.size(); ++i) {
      if (2 * votes[i] >= voters) numeric_.push_back(i);
    }
  }

  Layout layout() const {
    if (sample_.empty()) fail("the file is empty");
    auto first = std::ranges::find_if(
        sample_, [&](const Row& row) { return !row.is_comment() && has_numbers(row); });
    if (first == sample_.end()) return without_numbers();

    auto header = sample_.end();
    for (auto row = sample_.begin(); row != first; ++row) {
      if (could_be_header(*row, *first) &&
          (header == sample_.end() || rank(*row) > rank(*header))) {
        header = row;
      }
    }
    const bool is_named = header != sample_.end() && known_names(*header) > 0;
    if (!is_named && names_columns(*first, header == sample_.end())) header = first;
    if (header != sample_.end()) return below(header);

    while (first != sample_.begin() && !is_title(first[-1])) --first;
    Layout layout{first->start, false, {}, first->cells.cells.size()};
    for (std::size_t cell = 0; cell < usual_width(first); ++cell) {
      if (is_empty(cell, first)) continue;
      const std::string name = fmt::format("{}{}", kUnnamed, layout.columns.size() + 1);
      layout.columns.push_back({name, name, cell, false});
    }
    return layout;
  }

  /// Whether there is a word at the top, and a number with a decimal comma on each line below it.
  bool is_one_column() const {
    return sample_.size() > 1 && sample_[0].kinds == std::vector{Kind::kText} &&
           std::all_of(sample_.begin() + 1, sample_.end(), [](const Row& row) {
             return row.cells.cells.size() <= 2 && row.count(Kind::kText) == 0;
           });
  }

 private:
  using Place = Sample::const_iterator;

  bool is_numeric(std::size_t cell) const { return std::ranges::binary_search(numeric_, cell); }

  std::size_t in_numeric(const Row& row, Kind kind) const {
    std::size_t count = 0;
    for (std::size_t i = 0; i < row.kinds.size(); ++i)
      count += row.kinds[i] == kind && is_numeric(i);
    return count;
  }

  std::size_t known_names(const Row& row) const { return count_names(row, names_); }
  bool has_numbers(const Row& row) const {
    return 2 * in_numeric(row, Kind::kNumber) > numeric_.size();
  }

  bool is_title(const Row& row) const {
    return row.is_comment() ? !has_numbers(row) : row.values() == 1 && row.count(Kind::kText) == 1;
  }

  bool could_be_header(const Row& row, const Row& example) const {
    const std::size_t names = in_numeric(row, Kind::kText);
    const std::size_t index = row.kind(0) == Kind::kEmpty && numeric_[0] == 0 ? 1 : 0;
    return row.kinds.size() >= std::min<std::size_t>(2, example.kinds.size()) &&
           (2 * names + index > numeric_.size() || (names > 0 && known_names(row) > 0));
  }

  std::tuple<std::size_t, std::size_t, bool> rank(const Row& row) const {
    return {known_names(row), in_numeric(row, Kind::kText), !row.is_comment()};
  }

  /// How often each value occurs in a column.
  std::map<std::string_view, std::size_t> tally(std::size_t cell) const {
    poll_cancel();
    std::map<std::string_view, std::size_t> counts;
    for (const Row& row : sample_) {
      if (row.count(Kind::kNumber) > 0) ++counts[row.cells[cell]];
    }
    return counts;
  }

  /// Whether a row of mostly numbers is the header: years, wavelengths, or pandas' 0, 1, 2. If it
  /// only may be, and there is no other, it is refused.
  bool names_columns(const Row& row, bool is_only_candidate) const {
    constexpr std::size_t kEnoughRows = 20;
    Names keys;
    std::size_t counted = 0;
    bool has_class = false, has_odd_word = false;
    for (std::size_t i = 0; i < row.kinds.size(); ++i) {
      const std::string& key = *keys.insert(column_key(row.cells[i])).first;
      if (key == std::to_string(counted)) ++counted;
      if (row.kinds[i] != Kind::kText) continue;
      const auto counts = tally(i);
      const bool may_mean_yes = key == "y" && !is_numeric(i) && preparation_.target.empty();
      if (counts.at(row.cells[i]) > 1) {
        has_class = true;
      } else if (names_.contains(key) && !may_mean_yes) {
        return true;
      } else if (!is_numeric(i) && sample_.size() >= kEnoughRows) {
        const auto is_single = [](const auto& entry) { return entry.second == 1; };
        has_odd_word |= std::ranges::count_if(counts, is_single) == 1;
      }
    }
    if (!is_only_candidate || has_class) return false;

    const auto has_all = [&](const std::vector<std::string>& names) {
      return !names.empty() &&
             std::ranges::all_of(split_lists(names, keys), [&](const std::string& name) {
               return keys.contains(column_key(name));
             });
    };
    const bool counts_up = counted >= 2 && counted == row.count(Kind::kNumber);
    const bool has_index = row.kind(0) == Kind::kEmpty && sample_.back().kind(0) != Kind::kEmpty;
    if (has_all(preparation_.columns)) return true;
    if (counts_up && (has_index || has_all(preparation_.target))) return true;
    const auto is_position = [](const std::string& key) { return key.starts_with(kUnnamed); };
    if ((counts_up || has_odd_word) && std::ranges::none_of(names_, is_position)) {
      fail(
          "row {} could be the header or an example. If it is the header, give its names to "
          "target= or columns= (--target, --column); if not, give 'column 1', 'column 2' and so on",
          row.cells.row);
    }
    return false;
  }

  bool is_empty(std::size_t cell, const Place& first) const {
    return std::all_of(first, sample_.end(),
                       [&](const Row& row) { return row.cells[cell].empty(); });
  }

  std::size_t usual_width(const Place& first) const {
    std::map<std::size_t, std::size_t, std::greater<>> rows;
    for (Place row = first; row != sample_.end(); ++row) ++rows[row->kinds.size()];
    return std::ranges::max_element(rows, {}, [](const auto& entry) { return entry.second; })
        ->first;
  }

  /// The table will be refused. The likeliest header lets that name a cell.
  Layout without_numbers() const {
    return below(std::ranges::max_element(
        sample_, {}, [&](const Row& row) { return std::pair(known_names(row), row.values()); }));
  }

  Layout below(const Place& header) const {
    const Place first = header + 1;
    const std::int64_t row = header->cells.row;
    if (header->cells.unclosed) fail("row {} has a quote that is not closed", row);
    if (first == sample_.end()) fail("there are no examples below the header in row {}", row);
    Layout layout{
        first->start, true, {}, std::max(header->cells.cells.size(), first->cells.cells.size())};

    std::span<const std::string_view> names = header->cells.cells;
    if (layout.examples.delimiter() == ' ' && names[0] == "#") names = names.subspan(1);
    std::map<std::string, std::size_t> cells;
    for (std::size_t cell = 0; cell < names.size(); ++cell) {
      std::string key = column_key(names[cell]);
      if (key.empty() || (layout.columns.empty() && key.starts_with("unnamed: "))) continue;
      std::string name = composed(cell == 0 ? uncommented(names[cell]) : names[cell]);
      if (const auto [twin, is_new] = cells.emplace(key, cell); !is_new) {
        fail("row {}: columns {} and {} are both called {}", row, twin->second + 1, cell + 1,
             quote(name));
      }
      layout.columns.push_back({std::move(name), std::move(key), cell, is_empty(cell, first)});
    }
    if (layout.columns.empty()) fail("the header in row {} names no column", row);
    return layout;
  }

  Sample sample_;
  const Preparation& preparation_;
  Names names_;
  std::vector<std::size_t> numeric_;  ///< The cells in which most rows have a number.
};

}  // namespace

std::string column_key(std::string_view name) { return folded(uncommented(trimmed(name))); }

std::vector<std::string> split_lists(const std::vector<std::string>& names, const Layout& layout) {
  Names keys;
  for (const Column& column : layout.columns) keys.insert(column.key);
  return split_lists(names, keys);
}

Layout find_layout(std::string_view text, const Preparation& preparation, std::int64_t needed) {
  const Records records = find_delimiter(text, likely_names(preparation));
  const Surveyor surveyor(records, preparation);
  if (needed == 1 && records.delimiter() == ',' && surveyor.is_one_column()) {
    return Surveyor(Records(text, '\t'), preparation).layout();
  }
  return surveyor.layout();
}

}  // namespace spool::data
