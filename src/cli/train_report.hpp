// What `spool train` prints, besides the progress of the run itself.
#pragma once

#include <spool/train.hpp>

#include "cli/report.hpp"

namespace spool::cli {

/// Says on standard error what is about to be trained, and on what. `held_out` may be null.
void introduce_run(Trainer& trainer, const Dataset& data, const Dataset* held_out, bool goes_on);

/// `before` is of the validation data, before the run.
Json run_json(const std::string& checkpoint, const Dataset& data,
              const std::optional<Evaluation>& before, const std::vector<Epoch>& epochs);

}  // namespace spool::cli
