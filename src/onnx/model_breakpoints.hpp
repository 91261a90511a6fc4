#pragma once

#include "onnx/source.hpp"

namespace spool::onnx {

/// The breakpoints of a `ModelSession`, which each of its tapes is to have. Only `check_not_inside`
/// is for several threads at once.
class ModelBreakpoints {
 public:
  ModelBreakpoints() = default;
  ModelBreakpoints(const ModelBreakpoints&) = delete;
  ModelBreakpoints& operator=(const ModelBreakpoints&) = delete;

  void add(const std::string& where, Session::Breakpoint breakpoint);
  void remove_newest() { all_.pop_back(); }
  /// As `Session::unbreak`. Returns whether there were any.
  bool remove(const std::string& where);

  /// Those that name values of the model, which a tape must keep for them to be seen.
  std::vector<std::string> values(const Source& source, const Model& model,
                                  const CompileOptions& options);

  // This must outlive the session's calls.
  void set_in(Session& session) const;
  void set_newest_in(Session& session) const;

  /// Refuses a thread that is in one of the callbacks: it would wait for its own call to end.
  void check_not_inside() const;

 private:
  struct Entry {
    std::string where;
    Session::Breakpoint breakpoint;  ///< Its copies share the user's one function.
    std::optional<bool> is_value{};
  };

  std::vector<Entry> all_;
};

}  // namespace spool::onnx
