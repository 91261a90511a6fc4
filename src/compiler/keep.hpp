// `CompileOptions::keep`: inner values that a tape must hold as the model has them.
#pragma once

#include <spool/compile.hpp>

#include <set>

#include "graph/node.hpp"

namespace spool {

/// Its input, dense and in a register of its own name. It is a copy only if no launch gives that.
extern const Op kKeep;

/// Such a node. Nothing need read it: as one of a graph's unnamed `sizes`, it runs in its turn.
Value kept(const Value& value, const std::string& name);

/// The names and patterns to keep, and which of them have found a value.
class KeepList {
 public:
  /// How a value may be asked for.
  enum class By : std::uint8_t { kPattern, kNameOnly };

  KeepList() = default;
  explicit KeepList(std::span<const std::string> patterns);

  bool is_empty() const { return patterns_.empty(); }
  /// Whether the value is asked for. A list of tensors is passed over, or refused if it is named.
  bool takes(const std::string& name, const Value& value, By by = By::kPattern);
  /// Whether the text is in the list as it is, which then counts as found.
  bool claims(const std::string& text);
  /// Refuses the first that has found nothing, with the nearest names of those that were offered.
  void check_all_found() const;

 private:
  std::set<std::string> patterns_;
  std::vector<std::string> with_star_;
  std::set<std::string> found_;
  std::set<std::string> lists_;
  std::vector<std::string> offered_;
};

/// The functions, with the values that have these names as further outputs, in the order in which
/// they were written. A second value of one name is "name#2". One in a branch or a loop cannot be
/// an output, and is kept in a register. What is kept already stays as it is.
[[nodiscard]] std::vector<NamedFunction> with_kept(std::vector<NamedFunction> functions,
                                                   std::span<const std::string> patterns);

}  // namespace spool
