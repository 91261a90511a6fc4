// Tensors inside nested structures.
//
// A tensor is a `Value` or a `Type`. These functions descend, in order, through optionals, maps,
// ranges, tuples, plain structs of up to 12 fields, and whatever has a `for_each_tensor`, as a
// module does. They pass over all else, pointers too. A path joins keys and positions:
// "blocks.0.weight".
#pragma once

#include <spool/arguments.hpp>

#include <map>
#include <tuple>

namespace spool {
namespace detail {

struct AnyField {
  template <class T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};

template <class T, class... Fields>
constexpr std::size_t field_count() {
  if constexpr (requires { T{Fields{}..., AnyField{}}; }) {
    return field_count<T, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

template <class T>
auto fields_of(T& whole) {
  constexpr std::size_t kCount = field_count<std::remove_const_t<T>>();
  static_assert(kCount <= 12, "a struct of more than 12 fields needs a for_each_tensor");
#define SPOOL_FIELDS(count, ...)   \
  if constexpr (kCount == count) { \
    auto& [__VA_ARGS__] = whole;   \
    return std::tie(__VA_ARGS__);  \
  }
  SPOOL_FIELDS(1, a)
  SPOOL_FIELDS(2, a, b)
  SPOOL_FIELDS(3, a, b, c)
  SPOOL_FIELDS(4, a, b, c, d)
  SPOOL_FIELDS(5, a, b, c, d, e)
  SPOOL_FIELDS(6, a, b, c, d, e, f)
  SPOOL_FIELDS(7, a, b, c, d, e, f, g)
  SPOOL_FIELDS(8, a, b, c, d, e, f, g, h)
  SPOOL_FIELDS(9, a, b, c, d, e, f, g, h, i)
  SPOOL_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  SPOOL_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  SPOOL_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
#undef SPOOL_FIELDS
}

/// Calls `visit(path, tensor)` for each tensor, which is as constant as `value` is.
template <class T, class Visit>
void walk(T& value, const std::string& path, const Visit& visit) {
  using Plain = std::remove_const_t<T>;
  [[maybe_unused]] std::size_t position = 0;
  [[maybe_unused]] const auto enter = [&](const auto& key, auto& part) {
    const std::string prefix = path.empty() ? "" : path + ".";
    if constexpr (std::is_convertible_v<decltype(key), std::string>) {
      walk(part, prefix + std::string(key), visit);
    } else {
      walk(part, prefix + std::to_string(position++), visit);
    }
  };

  if constexpr (std::is_same_v<Plain, Value>) {
    if (value) visit(path, value);
  } else if constexpr (std::is_same_v<Plain, Type>) {
    visit(path, value);
  } else if constexpr (std::is_convertible_v<Plain, std::string> || std::is_empty_v<Plain>) {
  } else if constexpr (requires { &Plain::for_each_tensor; }) {
    using Part = std::conditional_t<std::is_const_v<T>, const Value&, Value&>;
    const_cast<Plain&>(value).for_each_tensor(
        [&](const std::string& name, Part tensor) { enter(name, tensor); });
  } else if constexpr (requires { value.has_value() && &*value; }) {
    if (value) walk(*value, path, visit);
  } else if constexpr (requires { typename Plain::mapped_type; }) {
    for (auto& [key, part] : value) enter(key, part);
  } else if constexpr (requires { &*std::begin(value); }) {
    for (auto& part : value) enter(position, part);
  } else if constexpr (requires { std::tuple_size<Plain>::value; }) {
    std::apply([&](auto&... parts) { (enter(position, parts), ...); }, value);
  } else if constexpr (std::is_aggregate_v<Plain>) {
    auto fields = fields_of(value);
    walk(fields, path, visit);
  }
}

/// A function from the path of a tensor in a `T` to what goes with that tensor.
template <class T, class Extra>
auto alongside(const Extra& extra) {
  if constexpr (std::is_same_v<T, Extra> && !std::is_same_v<T, Type>) {
    std::map<std::string, Value> tensors;
    walk(extra, "", [&](const std::string& path, const Value& x) { tensors[path] = x; });
    return [tensors](const std::string& path) {
      if (tensors.contains(path)) return tensors.at(path);
      throw Error("map_tensors: only one of the structures has a tensor '" + path + "'");
    };
  } else {
    return [&extra](const std::string&) -> const Extra& { return extra; };
  }
}

}  // namespace detail

enum class DimsMode : std::uint8_t {
  kStrict,          ///< Also refuses a named axis that was not asked for.
  kAllowExtraDims,  ///< Refuses a name that no tensor has, or that has two sizes.
  kIgnoreErrors,    ///< Refuses nothing.
};

struct Dim {
  enum class Status : std::uint8_t { kFound, kMissing, kConflicting };

  Size size;  ///< 0 if it is missing, and -1 if it is conflicting.
  Status status = Status::kFound;

  bool operator==(const Dim&) const = default;
};

namespace detail {

SPOOL_API std::map<std::string, Dim> collect_dims(const Names& names, const ByName<Type>& tensors,
                                                  DimsMode mode);

}  // namespace detail

/// The size of the axes of each of these names, in all the tensors of `value`. The first bad name
/// is refused. A size of 1 does not stretch, and free sizes conflict only if they surely differ.
template <class T>
std::map<std::string, Dim> collect_dims(const Names& names, const T& value,
                                        DimsMode mode = DimsMode::kStrict) {
  ByName<Type> tensors;
  detail::walk(value, "", [&]<class Leaf>(const std::string& path, const Leaf& x) {
    if constexpr (std::is_same_v<Leaf, Type>) {
      tensors.emplace_back(path, x);
    } else {
      tensors.emplace_back(path, x.type());
    }
  });
  return detail::collect_dims(names, tensors, mode);
}

/// Replaces each tensor x of `value` by `f(x, extra...)`. An extra of the type of `value` is walked
/// alongside it, as gradients are with their weights.
template <class F, class T, class... Extra>
void update_tensors(const F& f, T& value, const Extra&... extra) {
  [&](const auto&... at) {
    detail::walk(value, "", [&](const std::string& path, auto& x) { x = f(x, at(path)...); });
  }(detail::alongside<T>(extra)...);
}

/// `update_tensors` on a copy.
template <class F, class T, class... Extra>
[[nodiscard]] T map_tensors(const F& f, T value, const Extra&... extra) {
  update_tensors(f, value, extra...);
  return value;
}

}  // namespace spool
