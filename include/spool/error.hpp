#pragma once

#include <spool/spool.h>

#include <stdexcept>

namespace spool {

/// Every refusal. The message names the cause, and the file, node, tensor and axis concerned.
class SPOOL_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The refusal of what may be sound, but asks for more than one of the limits allows.
class SPOOL_API LimitExceeded : public Error {
 public:
  using Error::Error;
};

/// How a call ends that was cancelled. Nothing was wrong with it, so this is not an `Error`.
class SPOOL_API Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("the call was cancelled") {}
};

}  // namespace spool
