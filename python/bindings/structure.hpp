// Takes nested values apart and puts them together, as a `Structure` of ../spool/_trees.py says.
#pragma once

#include <algorithm>
#include <bit>

#include "bindings.hpp"

namespace spool::python {

/// Borrows from the description, which must outlive it.
class Structure {
  /// Those of the outermost module so far; null outside one.
  using Leaves = std::vector<PyObject*>;

 public:
  explicit Structure(nb::handle description)
      : description_(description), type_(field(1)), keys_(field(2)), setting_(field(4)) {
    constexpr std::array<std::string_view, 7> kKinds{"leaf",    "tied",       "setting", "items",
                                                     "entries", "attributes", "fields"};
    kind_ =
        static_cast<Kind>(std::ranges::find(kKinds, nb::str(field(0)).c_str()) - kKinds.begin());
    if (kind_ == Kind::kTied) first_ = nb::cast<std::size_t>(setting_);
    for (const nb::handle child : field(3)) children_.emplace_back(child);
  }

  /// Whether the value has this structure, and `take(leaf, its type here)` holds for each leaf.
  template <class Take>
  bool match(nb::handle value, const Take& take, Leaves* leaves = nullptr) const {
    if (kind_ == Kind::kAttributes && leaves == nullptr) {
      Leaves own;
      if (!match(value, take, &own)) return false;
      std::ranges::sort(own);
      return std::ranges::adjacent_find(own) == own.end();
    }
    if (kind_ == Kind::kTied) return leaves != nullptr && value.is((*leaves)[first_]);
    if (kind_ == Kind::kLeaf) {
      if (leaves != nullptr) leaves->push_back(value.ptr());
      return take(value, type_);
    }
    if (!value.type().is(type_)) return false;
    switch (kind_) {
      case Kind::kSetting: return is_same(value, setting_);
      case Kind::kAttributes: return match_dict(value.attr("__dict__"), take, leaves);
      case Kind::kEntries:
        return PyDict_CheckExact(value.ptr())
                   ? match_dict(value, take, leaves)
                   : match_dict(nb::builtins()["dict"](value), take, leaves);
      default: break;
    }
    const Py_ssize_t count = std::ssize(children_);
    for (Py_ssize_t i = 0; i < count; ++i) {
      if (kind_ == Kind::kItems && Py_SIZE(value.ptr()) != count) return false;
      const nb::object part = kind_ == Kind::kItems
                                  ? nb::borrow(PySequence_Fast_GET_ITEM(value.ptr(), i))
                                  : nb::getattr(value, key(i));
      if (!child(i).match(part, take, leaves)) return false;
    }
    return kind_ == Kind::kFields || Py_SIZE(value.ptr()) == count;
  }

  /// `match` for a plain dict, where null is an empty one.
  template <class Take>
  bool match_dict(nb::handle dict, const Take& take, Leaves* leaves = nullptr) const {
    if ((dict ? PyDict_GET_SIZE(dict.ptr()) : 0) != std::ssize(children_)) return false;
    PyObject* name = nullptr;
    PyObject* part = nullptr;
    for (Py_ssize_t i = 0, at = 0; i < std::ssize(children_); ++i) {
      if (PyDict_Next(dict.ptr(), &at, &name, &part) == 0) return false;
      const nb::object held = nb::borrow(part);
      if (!is_same(nb::borrow(name), key(i)) || !child(i).match(held, take, leaves)) return false;
    }
    return true;
  }

  /// A value of this structure, with `next(type here)` for each leaf in turn.
  template <class Next>
  nb::object fill(const Next& next, Leaves* leaves = nullptr) const {
    if (Leaves own; kind_ == Kind::kAttributes && leaves == nullptr) return fill(next, &own);
    if (kind_ == Kind::kTied && leaves != nullptr) return nb::borrow((*leaves)[first_]);
    if (kind_ == Kind::kLeaf) {
      nb::object leaf = next(type_);
      if (leaves != nullptr) leaves->push_back(leaf.ptr());
      return leaf;
    }
    if (kind_ == Kind::kSetting) return nb::borrow(setting_);
    const nb::object parts = nb::steal(PyTuple_New(std::ssize(children_)));
    if (!parts) throw nb::python_error();
    for (Py_ssize_t i = 0; i < std::ssize(children_); ++i)
      PyTuple_SET_ITEM(parts.ptr(), i, child(i).fill(next, leaves).release().ptr());
    return type_.is(parts.type()) ? parts : description_.attr("make")(parts);
  }

 private:
  enum class Kind : std::uint8_t { kLeaf, kTied, kSetting, kItems, kEntries, kAttributes, kFields };

  /// Floats go by their bits, so that NaN is itself and -0.0 is not 0.0.
  static bool is_same(nb::handle a, nb::handle b) {
    if (a.is(b)) return true;
    if (!PyFloat_Check(a.ptr()) || !PyFloat_Check(b.ptr())) return a.equal(b);
    return std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(a.ptr())) ==
           std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(b.ptr()));
  }

  nb::handle field(Py_ssize_t i) const { return PyTuple_GET_ITEM(description_.ptr(), i); }
  nb::handle key(Py_ssize_t i) const { return PyTuple_GET_ITEM(keys_.ptr(), i); }
  const Structure& child(Py_ssize_t i) const { return children_[static_cast<std::size_t>(i)]; }

  nb::handle description_;
  nb::handle type_;
  nb::handle keys_;
  nb::handle setting_;
  Kind kind_;
  std::size_t first_ = 0;  ///< Which of the module's leaves a tied tensor is.
  std::vector<Structure> children_;
};

}  // namespace spool::python
