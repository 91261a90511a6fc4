#pragma once

#include "train/feed.hpp"

namespace spool::train {

/// `Trainer::fit`. In an MPI job, all ranks make the same decisions in it.
std::vector<Epoch> fit(TrainerState& trainer, Feed::Data data, const FitOptions& options);

}  // namespace spool::train
