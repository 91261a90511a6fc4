// Which columns of a table a model reads, and which it predicts.
#pragma once

#include "data/table_layout.hpp"

namespace spool::data {

struct Feature {
  Column column;
  double mean = 0;
  double std = 1;
};

struct TableInput {
  Port port;
  Shape shape;  ///< Of one example, which the features fill.
  std::vector<Feature> features;
};

struct Selection {
  std::vector<TableInput> inputs;
  std::vector<Column> targets;
};

/// The fewest columns that fill an example of the input.
std::int64_t columns_needed(const Port& input);

/// Refuses names that are not there, and columns that do not fit, and lists those there are.
Selection select_examples(const Layout& layout, std::span<const Port> inputs,
                          const Preparation& preparation);
/// Likewise, with no targets. The model may have other inputs, whose columns are passed over.
Selection select_input(const Layout& layout, const Port& input, const Preparation& preparation);

}  // namespace spool::data
