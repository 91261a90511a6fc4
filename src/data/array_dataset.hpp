// Arrays in files, fitted to a model, as examples.
#pragma once

#include <spool/dataset.hpp>

#include "data/stored_array.hpp"

namespace spool::data {

/// `arrays` has one for each of the `inputs`, and then the target.
SharedDataset open_arrays(std::span<const ListedArray> arrays, std::span<const Port> inputs,
                          Targets targets, const Preparation& preparation);

/// `read_input`, for an array.
Tensor read_array_input(const ListedArray& array, const Port& input,
                        const Preparation& preparation);

}  // namespace spool::data
