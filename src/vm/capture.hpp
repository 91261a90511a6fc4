#pragma once

#include "vm/holders.hpp"

namespace spool::vm {

/// Takes inner values out of one call, as it writes them. Unlike a breakpoint, it has the call keep
/// nothing else.
class Capture final : public Observer {
 public:
  /// The program must outlive this.
  Capture(const tape::Program& program, std::size_t function);

  /// Refuses a name that the function cannot give, and one that each turn of a loop gives anew.
  void want(const std::string& name);

  /// After the call: a copy of each, in the order of `want`. A global is as the call found it.
  std::vector<Tensor> take() const;

  /// Before the function returns, fails the call if it has not given a name exactly one value.
  void before(const Moment& now) override;
  void after(const Moment& now) override;

 private:
  struct Wanted {
    std::string name;
    std::vector<Holder> holders;
    std::vector<std::optional<Tensor>> held;  ///< What each of those last held.
    std::optional<Tensor> value{};
  };

  /// Reads the holders that are among these places.
  void note(const Moment& now, std::span<const tape::Place> written);
  void begin(const Moment& now);
  void finish();

  const tape::Program& program_;
  const tape::Function& function_;
  std::vector<Wanted> wanted_;
  const tape::Instruction* last_ = nullptr;  ///< Of the outermost frame.
};

}  // namespace spool::vm
