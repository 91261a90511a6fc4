// A trained classifier's scores as the names of its classes.
#pragma once

#include <spool/tensor.hpp>

#include <map>

namespace spool {

struct Guess {
  std::string label;
  double probability;
};

using Guesses = std::vector<std::vector<Guess>>;

/// For each example, its classes, the likeliest first: those that are predicted, and others up to
/// `shown`. None, unless the metadata is that of a classifier which was trained on files, and the
/// scores are [example, class].
Guesses guesses(const Tensor& scores, const std::map<std::string, std::string>& metadata,
                std::size_t shown);

}  // namespace spool
