#pragma once

#include <map>
#include <set>
#include <string>

namespace spool::onnx {

/// What a file tells of its weights that their graph does not, by their names.
struct WeightNotes {
  std::set<std::string> constants;  ///< Those that come from no parameter of the module.
  /// For those that an exporter has renamed, what the module calls them: "enc.linear1.weight".
  std::map<std::string, std::set<std::string>> module_names;
};

}  // namespace spool::onnx
