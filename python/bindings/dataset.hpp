// spool.Dataset.
#pragma once

#include <spool/dataset.hpp>

#include "bindings.hpp"

namespace spool::python {

struct BoundDataset {
  SharedDataset data;
};

/// From an object with a list for each of its lists, and `standardize`.
Preparation to_preparation(nb::handle given);

}  // namespace spool::python
