#include <spool/trees.hpp>

#include <algorithm>

#include "core/error.hpp"
#include "core/size.hpp"
#include "core/text.hpp"

namespace spool::detail {
namespace {

using Entry = ByName<Type>::value_type;

std::string mention(const Entry& tensor) {
  const auto& [path, type] = tensor;
  return path.empty() ? to_string(type) : fmt::format("{} ({})", quote(path), type);
}

/// Each named axis, with its tensor.
using Uses = std::vector<std::pair<Axis, const Entry*>>;

Dim collect(const std::string& name, const Uses& uses, bool refuses) {
  const Uses::value_type* known = nullptr;
  std::set<std::string> others;
  for (const auto& use : uses) {
    const auto& [axis, tensor] = use;
    if (axis.name != name) {
      others.insert(axis.name);
    } else if (known != nullptr && surely_differ(known->first.size, axis.size)) {
      if (!refuses) return {-1, Dim::Status::kConflicting};
      fail("collect_dims: axis {} is {} in {}, but {} in {}", quote(name), known->first.size,
           mention(*known->second), axis.size, mention(*tensor));
    } else if (known == nullptr || (axis.size.is_constant() && !known->first.size.is_constant())) {
      known = &use;
    }
  }
  if (known != nullptr) return {known->first.size};
  if (!refuses) return {0, Dim::Status::kMissing};
  fail("collect_dims: no tensor has an axis {}; {}", quote(name),
       others.empty() ? "no axis has a name" : "the names are " + join(others, quote));
}

}  // namespace

std::map<std::string, Dim> collect_dims(const Names& names, const ByName<Type>& tensors,
                                        DimsMode mode) {
  Uses uses;
  for (const Entry& tensor : tensors) {
    for (const Axis& axis : tensor.second.axes) {
      if (!axis.name.empty()) uses.emplace_back(axis, &tensor);
    }
  }
  std::map<std::string, Dim> dims;
  for (const std::string& name : names) {
    dims[name] = collect(name, uses, mode != DimsMode::kIgnoreErrors);
  }
  for (const auto& [axis, tensor] : uses) {
    if (mode != DimsMode::kStrict || dims.contains(axis.name)) continue;
    fail("collect_dims: {} has an axis {}, which was not asked for; allow_extra_dims permits that",
         mention(*tensor), quote(axis.name));
  }
  return dims;
}

}  // namespace spool::detail
