#pragma once

#include <spool/spool.h>

#include <stdexcept>

namespace spool {

/// Every refusal. The message names the cause, and the file, node, tensor and axis concerned.
class SPOOL_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace spool
