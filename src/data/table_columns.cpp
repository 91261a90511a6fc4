#include "data/table_columns.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::data {
namespace {

using Columns = std::vector<Column>;
using Features = std::vector<Feature>;

/// With the middle of a long list left out.
std::string list(const Columns& columns) {
  constexpr std::size_t kHead = 24, kTail = 6;
  const std::span all(columns);
  if (all.size() <= kHead + kTail) return quote_names(all);
  return quote_names(all.first(kHead)) + ", ..., " + quote_names(all.last(kTail));
}

std::string describe_columns(const Layout& layout) {
  return fmt::format("{}the columns are {}", layout.has_header ? "" : "there is no header, so ",
                     list(layout.columns));
}

Columns find_columns(const Layout& layout, const std::vector<std::string>& names) {
  std::map<std::string_view, const Column*> by_key;
  for (const Column& column : layout.columns) by_key[column.key] = &column;
  Columns columns;
  for (const std::string& name : names) {
    const auto found = by_key.find(column_key(name));
    if (found == by_key.end())
      fail("there is no column {}; {}", quote(name), describe_columns(layout));
    columns.push_back(*found->second);
  }
  return columns;
}

Columns without(Columns columns, const Columns& others) {
  std::vector<std::size_t> cells;
  for (const Column& other : others) cells.push_back(other.cell);
  std::ranges::sort(cells);
  std::erase_if(columns,
                [&](const Column& c) { return std::ranges::binary_search(cells, c.cell); });
  return columns;
}

template <class Item, class Test>
std::vector<Item> those(std::vector<Item> items, Test test) {
  std::erase_if(items, std::not_fn(test));
  return items;
}

bool has_target_name(const Column& column) {
  return std::ranges::count(kTargetNames, column.key) > 0;
}

/// Whether the column is called as the input is, with or without a number: x, x0, x_1, x[2].
bool is_named_for(const Column& column, const Port& input) {
  const std::string key = column_key(input.name);
  return column.key.starts_with(key) &&
         column.key.find_first_not_of("0123456789_.-[] ", key.size()) == std::string::npos;
}

std::int64_t free_sizes(const Port& input) {
  return std::count_if(input.shape.begin() + 1, input.shape.end(),
                       [](std::int64_t size) { return size < 0; });
}

bool fits(std::size_t count, const Port& input) {
  const auto needed = static_cast<std::size_t>(columns_needed(input));
  return free_sizes(input) == 0 ? count == needed : count > 0 && count % needed == 0;
}

bool fits_exactly(std::size_t count, const Port& input) {
  return fits(count, input) && free_sizes(input) == 0;
}

/// An empty column is no feature, unless the input lacks just that.
Columns without_empty(const Columns& columns, const Port& input) {
  if (fits_exactly(columns.size(), input)) return columns;
  return those(columns, [](const Column& column) { return !column.is_empty; });
}

Features with_scale(const Columns& columns, const Preparation& preparation) {
  const auto pick = [&](std::string_view name, const std::vector<double>& all, std::size_t i,
                        double neutral) {
    if (all.size() > 1 && all.size() != columns.size()) {
      fail("the {} has {} numbers; give one, or one for each of the {} columns: {}", name,
           all.size(), columns.size(), list(columns));
    }
    return all.empty() ? neutral : all[all.size() == 1 ? 0 : i];
  };
  Features features;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const double mean = pick("mean", preparation.mean, i, 0);
    const double std = pick("std", preparation.std, i, 1);
    if (!std::isfinite(mean) || !std::isfinite(std) || std <= 0) {
      fail("column {} cannot be scaled by a mean of {} and a std of {}", quote(columns[i].name),
           mean, std);
    }
    features.push_back({columns[i], mean, std});
  }
  return features;
}

Columns columns_of(const Features& features) {
  Columns columns;
  for (const Feature& feature : features) columns.push_back(feature.column);
  return columns;
}

TableInput fill(const Port& input, Features features) {
  const std::int64_t needed = columns_needed(input);
  if (!fits(features.size(), input)) {
    fail(
        "input {} is {} and takes {}{} columns, but there are {}: {}. Choose among them with "
        "columns= or --column",
        quote(input.name), to_string(input), free_sizes(input) > 0 ? "a multiple of " : "", needed,
        features.size(), list(columns_of(features)));
  }
  Shape shape;
  for (const std::int64_t size : std::span(input.shape).subspan(1)) {
    shape.push_back(size < 0 ? std::ssize(features) / needed : size);
  }
  return {input, shape, std::move(features)};
}

Columns find_targets(const Layout& layout, const Columns& features, std::span<const Port> inputs) {
  const Columns others = without(layout.columns, features);
  if (!layout.has_header && inputs.size() == 1) {
    if (fits_exactly(layout.columns.size() - 1, inputs[0]) && !others.empty())
      return {others.back()};
  }
  Columns named = those(others, [&](const Column& column) {
    const auto is_its = [&](const Port& input) { return is_named_for(column, input); };
    return has_target_name(column) && (inputs.size() == 1 || std::ranges::none_of(inputs, is_its));
  });
  if (named.size() > 1)
    fail("say with target= or --target which column to predict: any of {} could be it",
         list(named));
  if (named.empty())
    fail("say with target= or --target which column to predict; {}", describe_columns(layout));
  return named;
}

/// The input that a column is named for; the longer name, if there are both x and x_2.
const Port* find_reader(const Column& column, std::span<const Port> inputs) {
  const Port* reader = nullptr;
  for (const Port& input : inputs) {
    if (is_named_for(column, input) &&
        (reader == nullptr || input.name.size() > reader->name.size())) {
      reader = &input;
    }
  }
  return reader;
}

}  // namespace

std::int64_t columns_needed(const Port& input) {
  if (input.shape.empty() || free_sizes(input) > 1 ||
      std::count(input.shape.begin() + 1, input.shape.end(), 0) > 0) {
    fail(
        "a table cannot fill input {}, which is {}: it needs an axis for the rows, and at most "
        "one other free size",
        quote(input.name), to_string(input));
  }
  Shape fixed;
  for (const std::int64_t size : std::span(input.shape).subspan(1))
    fixed.push_back(size < 0 ? 1 : size);
  return element_count(fixed);
}

Selection select_examples(const Layout& layout, std::span<const Port> inputs,
                          const Preparation& preparation) {
  Selection selection{{}, find_columns(layout, preparation.target)};
  Columns columns = find_columns(layout, preparation.columns);
  if (selection.targets.empty()) selection.targets = find_targets(layout, columns, inputs);
  const bool are_chosen = !columns.empty();
  if (!are_chosen) columns = without(layout.columns, selection.targets);

  if (inputs.size() == 1) {
    if (!are_chosen) columns = without_empty(columns, inputs[0]);
    selection.inputs.push_back(fill(inputs[0], with_scale(columns, preparation)));
    return selection;
  }
  const auto is_read = [&](const Column& column) { return find_reader(column, inputs) != nullptr; };
  if (const Columns unread = those(columns, std::not_fn(is_read)); are_chosen && !unread.empty()) {
    fail("columns go to the inputs by name, and none of {} is called as {}", quote_names(inputs),
         list(unread));
  }
  const Features features = with_scale(those(columns, is_read), preparation);
  for (const Port& input : inputs) {
    Features own =
        those(features, [&](const Feature& f) { return find_reader(f.column, inputs) == &input; });
    if (own.empty()) {
      fail("no column is called as input {} is, with or without a number; {}", quote(input.name),
           describe_columns(layout));
    }
    selection.inputs.push_back(fill(input, std::move(own)));
  }
  return selection;
}

Selection select_input(const Layout& layout, const Port& input, const Preparation& preparation) {
  const std::vector<std::string>& names = preparation.columns;
  Columns columns = layout.columns;
  if (names.empty()) {
    std::erase_if(columns, [&](const Column& column) {
      const auto is_it = [&](const std::string& name) { return column_key(name) == column.key; };
      if (!preparation.target.empty()) return std::ranges::any_of(preparation.target, is_it);
      return has_target_name(column) && fits_exactly(layout.columns.size() - 1, input);
    });
    columns = without_empty(columns, input);
  } else {
    // Without a header, just as many columns as the model reads are in its order.
    std::set<std::string_view> keys;
    for (const Column& column : layout.columns) keys.insert(column.key);
    const auto is_there = [&](const std::string& name) { return keys.contains(column_key(name)); };
    if (layout.has_header || columns.size() != names.size() ||
        std::ranges::all_of(names, is_there)) {
      columns = find_columns(layout, names);
    }
  }

  Features features = with_scale(columns, preparation);
  const Features own =
      those(features, [&](const Feature& f) { return is_named_for(f.column, input); });
  if (own.size() < features.size() && fits(own.size(), input)) {
    if (fits(features.size(), input)) {
      fail(
          "input {} could take all of {}, or only those that are named for it; choose with "
          "columns= or --column, and leave no doubt",
          quote(input.name), list(columns));
    }
    features = own;
  }
  return {{fill(input, std::move(features))}, {}};
}

}  // namespace spool::data
