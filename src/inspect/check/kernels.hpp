#pragma once

#include "inspect/check/report.hpp"
#include "vm/observer.hpp"

namespace spool::check {

/// Runs the reference loop of each launch on the operands that the device had, and compares the
/// results, up to the first that differs.
class KernelCheck final : public vm::Observer {
 public:
  /// Both must outlive it.
  KernelCheck(const Tolerance& tolerance, Stage& stage) : tolerance_(tolerance), stage_(stage) {}

  void after(const vm::Moment& now) override;

  const std::optional<Finding>& finding() const { return finding_; }

  /// The model's nodes that have launches in the function, of which none has been checked.
  std::vector<std::string> unreached(const tape::Program& program,
                                     const tape::Function& function) const;

 private:
  const Tolerance& tolerance_;
  Stage& stage_;
  std::optional<Finding> finding_;
  std::set<const Kernel*> reached_;
};

}  // namespace spool::check
