// What a training tape remembers of its settings, in words that do not depend on the compiler.
#pragma once

#include <spool/training_tape.hpp>

namespace spool::train {

using Metadata = std::map<std::string, std::string>;

/// The numbers and choices that are compiled in, under keys that begin with `kSettingPrefix`.
Metadata describe_settings(const TrainOptions& options);

/// The first setting that both have with different values: "its eps is 1e-08, not 0.1". Or empty.
std::string differing_setting(const Metadata& saved, const Metadata& wanted);

}  // namespace spool::train
