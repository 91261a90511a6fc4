// A CSV or TSV file as examples.
#pragma once

#include <spool/dataset.hpp>

namespace spool::data {

/// `open_dataset` and `read_input`, for a table.
SharedDataset open_table(const std::filesystem::path& path, std::span<const Port> inputs,
                         Targets targets, const Preparation& preparation);
Tensor read_table_input(const std::filesystem::path& path, const Port& input,
                        const Preparation& preparation);

}  // namespace spool::data
