#pragma once

#include <spool/compile.hpp>

#include "graph/node.hpp"

namespace spool::onnx {

/// All that keeps a model from being imported, gathered so that one refusal can list it.
class Problems {
 public:
  /// `kind` is an operator, or such as "input"; `name` is the node's or the input's.
  void add(const std::string& kind, const std::string& name, const std::string& why);
  void add_unsupported(const std::string& op_type, const std::string& name);
  /// An input whose rank the model does not give.
  void add_rankless(const std::string& input);

  /// The model's own inputs.
  void set_inputs(Values inputs) { inputs_ = std::move(inputs); }
  /// Throws, because the elements or the size would have to be known now. If they follow from
  /// inputs that could be fixed, it notes those.
  [[noreturn]] void need(const Value& value);
  [[noreturn]] void need(const Size& size, const std::string& why);

  /// Throws if there are any: a `NeedsBinding` if that would get the import further.
  void refuse_any() const;

  /// What `need` throws if binding would help.
  class Unbound : public Error {
   public:
    using Error::Error;
  };
  /// As `add`, for an `Unbound`.
  void add_unbound(const std::string& kind, const std::string& name, const std::string& why);

 private:
  struct Entry {
    std::string kind;
    std::string why;
    std::vector<std::string> names;
  };

  void record(const std::string& kind, const std::string& name, const std::string& why);
  [[noreturn]] void need_all(Values values, Symbols symbols, const std::string& why);

  std::vector<Entry> entries_;
  std::map<std::pair<std::string, std::string>, std::size_t> places_;  ///< By kind and reason.
  std::set<std::pair<std::size_t, std::string>> named_;  ///< Each entry's place, with each name.
  bool is_hopeless_ = false;
  Values inputs_;
  NeedsBinding needs_{""};
};

}  // namespace spool::onnx
