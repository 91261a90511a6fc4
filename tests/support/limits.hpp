#pragma once

#include <spool/runtime.hpp>

namespace spool::testing {

/// Sets one of the process's limits for as long as it lives.
class ScopedLimit {
 public:
  ScopedLimit(std::string name, std::uint64_t value)
      : name_(std::move(name)), before_(limits().at(name_)) {
    set_limit(name_, value);
  }
  ScopedLimit(const ScopedLimit&) = delete;
  ScopedLimit& operator=(const ScopedLimit&) = delete;
  ~ScopedLimit() { spool_set_limit(name_.c_str(), before_); }

 private:
  std::string name_;
  std::uint64_t before_;
};

}  // namespace spool::testing
