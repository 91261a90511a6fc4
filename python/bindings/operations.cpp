// Calls an operation by name. The table is generated from the declarations in spool/ops.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <spool/ops.hpp>

#include <algorithm>
#include <unordered_map>

#include "arguments.hpp"
#include "arrays.hpp"
#include "core/error.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "core/unknown_size.hpp"

namespace spool::python {
namespace {

/// The names of an enum's members, in order.
template <class Enum>
constexpr std::array<const char*, 0> kChoices{};

std::size_t choose(nb::handle given, std::span<const char* const> names) {
  const bool is_name = nb::isinstance<nb::str>(given);
  const nb::object wanted =
      is_name ? given.attr("lower")().attr("removeprefix")("cast_") : nb::borrow(given);
  for (std::size_t number = 0; number < names.size() && !PyBool_Check(given.ptr()); ++number) {
    if (is_name ? wanted.equal(nb::str(names[number]))
                : from_python<std::int64_t>(given) == static_cast<std::int64_t>(number))
      return number;
  }
  fail("it must be one of {}, or its number from 0, not {}", join(names, quote),
       printable(nb::repr(given).c_str()));
}

/// The arguments of one call.
struct Given {
  std::string_view operation;
  const nb::args& arguments;

  template <class T>
  [[gnu::noinline]] T get(std::size_t number, std::string_view name) const {
    if (number >= arguments.size()) fail("{}: it needs the argument {}", operation, name);
    return with_context([&] { return fmt::format("{}: argument {}", operation, quote(name)); },
                        [&] { return read<T>(arguments[number]); });
  }

  /// A list of plain numbers takes the type of the other tensors, as one number does.
  Value adopted(nb::handle list) const {
    const Tensor numbers = to_tensor(list, nullptr);
    for (const nb::handle other : arguments) {
      if (!nb::hasattr(other, "ndim")) continue;
      const DType dtype = from_python<Value>(other).dtype();
      if (dtype == DType::kBool) continue;
      const Tensor held = convert(numbers, dtype);
      const Tensor back = convert(held, numbers.dtype());
      if (is_float(dtype) ||
          std::equal(back.bytes(), back.bytes() + back.byte_size(), numbers.bytes()))
        return constant(held);
      break;
    }
    return from_python<Value>(list);
  }

  template <class T>
  T read(nb::handle given) const {
    if constexpr (std::is_same_v<T, Operand>) {
      if (nb::isinstance<Deferred>(given))
        return from_python<T>(given.attr("_meeting")(operation, arguments));
      return is_list_of_numbers(given) ? adopted(given) : from_python<T>(given);
    } else if constexpr (std::is_enum_v<T> && !std::is_same_v<T, DType>) {
      return static_cast<T>(choose(given, kChoices<T>));
    } else if constexpr (requires(T optional) { optional.has_value(); }) {
      return given.is_none() ? T() : T(read<typename T::value_type>(given));
    } else {
      return from_python<T>(given);
    }
  }
};

template <class Result>
nb::object call(Result (*write)(const Given&), const Given& given) {
  if constexpr (std::is_same_v<Result, Size>) {
    return to_python(write(given));
  } else if constexpr (std::is_same_v<Result, Value>) {
    return nb::cast(std::move(run_or_trace([&] { return Values{write(given)}; })[0]));
  } else {
    static_assert(std::is_same_v<Result, Values>);
    return nb::cast(run_or_trace([&] { return write(given); }));
  }
}

using Bound = nb::object (*)(const Given&);

template <auto kWrite>
nb::object bound(const Given& given) {
  return call(+kWrite, given);
}

#include "operations.inc"

nb::object operate(std::string_view operation, const nb::args& arguments) {
  const auto found = kOperations.find(operation);
  if (found == kOperations.end()) fail("there is no operation {}", quote(operation));
  try {
    return found->second({operation, arguments});
  } catch (const UnknownSize&) {
    throw;
  } catch (const Error& error) {
    // What fails as it runs is known to the tape only by its kernel.
    if (std::string_view(error.what()).starts_with(operation)) throw;
    rethrow_with(operation, error);
  }
}

}  // namespace

void bind_operations(nb::module_& module) { module.def("operate", &operate); }

}  // namespace spool::python
