// Why stages that agree may have shown little. Each gives a sentence, or nothing.
#pragma once

#include <spool/tensor.hpp>

#include <optional>
#include <span>
#include <string>

namespace spool::check {

std::optional<std::string> warn_of_nans(const std::string& function, const NamedTensors& results);

std::optional<std::string> warn_of_unreached(const std::string& function,
                                             std::span<const std::string> nodes);

}  // namespace spool::check
