#pragma once

#include <spool/runtime.hpp>

namespace spool::train {

/// `Trainer::export_to`, for a session of a training tape and the trainer's metadata.
void export_model(Session& session, const std::map<std::string, std::string>& metadata,
                  const std::filesystem::path& path);

}  // namespace spool::train
