// A trained classifier's scores as the names of its classes.
#pragma once

#include <spool/tensor.hpp>

#include <map>

namespace spool::cli {

struct Guess {
  std::string label;
  double probability;
};

/// For each example, its few likeliest classes, the likeliest first. None, unless the metadata is
/// that of a classifier which was trained on files, and the scores are [example, class].
std::vector<std::vector<Guess>> guesses(const Tensor& scores,
                                        const std::map<std::string, std::string>& metadata);

}  // namespace spool::cli
