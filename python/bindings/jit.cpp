// The repeat call of a jitted function, in which no Python runs but its arithmetic on floats.
// ../spool/_jit.py does the rest.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "arguments.hpp"
#include "arrays.hpp"
#include "core/scalar.hpp"
#include "devices/registry.hpp"
#include "ops/axes.hpp"
#include "ops/control.hpp"
#include "structure.hpp"
#include "trace.hpp"
#include "vm/handles.hpp"

namespace spool::python {
namespace {

/// How a NumPy array begins, in versions 1 and 2. The buffer protocol costs as much as a tiny call.
struct NumPyArray {
  static constexpr int kDenseAndAligned = 0x101;

  PyObject head;
  const void* data;
  int rank;
  const Py_ssize_t* shape;
  const Py_ssize_t* strides;
  PyObject* base;
  PyObject* dtype;
  int flags;
};

PyTypeObject* numpy_array_type = nullptr;

/// As `Tensor::scalar`, in one allocation.
template <class T>
Tensor scalar(T number) {
  return {kDTypeOf<T>, {}, std::make_shared<T>(number)};
}

Tensor scalar(double number, DType dtype) {
  return dtype == DType::kF32 ? scalar(static_cast<float>(number)) : convert(scalar(number), dtype);
}

/// The inputs of a call, and then its results.
struct Call {
  std::vector<DeviceTensor> values;
  std::vector<nb::object> objects;  ///< With `tensors`, what keeps the inputs' memory alive.
  std::vector<Tensor> tensors;
  std::vector<double> numbers;  ///< The floats among the arguments, then those computed of them.
  std::int64_t elements = 0;

  void clear() {
    values.clear();
    objects.clear();
    tensors.clear();
    numbers.clear();
    elements = 0;
  }
};

/// A free size, and the input and axis that have it. An integer input has no axis.
using Symbol = std::tuple<std::string, std::size_t, std::optional<std::size_t>>;

/// One tape of a function, which serves every call that fits its signature and its guards.
class Variant {
 public:
  /// `held` has the structures of the arguments, the keywords and the result, the imports, and
  /// `Numbers.compute` or None. `numbers` says which of a call's numbers are the further inputs.
  Variant(Tape compiled, nb::tuple held, const Tracer& tracer, std::vector<Symbol> symbols,
          std::vector<std::size_t> numbers, const SessionOptions& where)
      : tape(std::move(compiled)),
        objects(std::move(held)),
        arguments_(objects[0]),
        keywords_(objects[1]),
        result_(objects[2]),
        compute_(objects[4]),
        guards_(tracer.guards),
        watched_(tracer.watched),
        symbols_(std::move(symbols)),
        numbers_(std::move(numbers)),
        machine_(tape.handle()->module, open_device(where.device, where.threads)) {
    const tape::Function& function = machine_.module().program().functions[0];
    std::map<std::string, Place> firsts;
    for (const tape::Port& port : function.signature.inputs) {
      Input input{&port.type, names_of(port.type), to_python(port.type.dtype), {}};
      for (const Size& size : port.type.sizes()) {
        const Place here{inputs_.size(), input.like.size()};
        input.like.push_back(firsts.emplace(size.symbol_name().value_or(""), here).first->second);
      }
      inputs_.push_back(std::move(input));
    }
    for (const tape::Port& port : function.signature.outputs) names_.push_back(names_of(port.type));
    for (const Signature& import : tape.imports()) {
      const nb::object bound = objects[3].attr("get")(import.name);
      if (!bound.is_none()) machine_.bind(import.name, to_import(bound, import.outputs));
    }
    is_steady_ = std::ranges::none_of(function.code, [](const tape::Instruction& instruction) {
      using enum tape::Opcode;
      const tape::Opcode code = instruction.opcode;
      return code == kRead || code == kBranch || code == kCall || code == kCallImport;
    });
  }

  /// Whether it serves these arguments. If so, they are the inputs in `call`.
  bool takes(nb::handle arguments, nb::handle keywords, Call& call) const {
    const SessionOptions& now = current_device();
    if (now.threads != ambient_.threads || now.device != ambient_.device) return false;
    call.clear();
    const auto take = [&](nb::handle leaf, nb::handle type) { return add(leaf, type, call); };
    return arguments_.match(arguments, take) && keywords_.match_dict(keywords, take) &&
           (guards_.empty() || guards_.admit(sizes_in(call))) &&
           (compute_.is_none() || compute(call));
  }

  nb::object run(Call& call) {
    for (const std::size_t number : numbers_) {
      const DType dtype = inputs_[call.values.size()].type->dtype;
      call.values.push_back(machine_.device().upload(scalar(call.numbers[number], dtype)));
    }
    if (call.values.size() < inputs_.size())
      call.values.push_back(machine_.device().upload(scalar(ops::next_random_call())));

    if (call.elements <= quick_elements_ && released_calls_ == 0 && !SignalScope::is_in_handler()) {
      machine_.call(0, call.values);
    } else {
      const Counted counted(released_calls_);
      const auto took = without_gil([&] {
        const auto start = std::chrono::steady_clock::now();
        machine_.call(0, call.values);
        return std::chrono::steady_clock::now() - start;
      });
      if (is_steady_ && took < std::chrono::microseconds(20)) quick_elements_ = call.elements;
    }
    std::size_t next = 0;
    return result_.fill([&](nb::handle type) {
      if (PyLong_Check(type.ptr())) return nb::cast(call.numbers[nb::cast<std::size_t>(type)]);
      const std::size_t at = next++;
      Tensor elements = machine_.device().download(call.values[at]);
      if (type.is(nb::handle(&PyBool_Type))) return nb::cast(elements.item<bool>());
      if (!type.is_none()) return nb::cast(elements.item<std::int64_t>());
      if (elements.storage().use_count() == 0) elements = elements.clone();  // An input's.
      return nb::cast(Held(std::move(elements), names_[at]));
    });
  }

  const Tape tape;
  const nb::tuple objects;

 private:
  struct Place {
    std::size_t input;
    std::size_t axis;
  };

  struct Counted {
    explicit Counted(int& counter) : count(++counter) {}
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;
    ~Counted() { --count; }

    int& count;
  };

  struct Uploaded {
    std::weak_ptr<const void> storage;
    DeviceTensor copy;
  };

  struct Input {
    const Type* type;
    Names names;
    nb::object dtype;
    std::vector<Place> like;  ///< For each axis whose size is free, the first that has that size.
    mutable Uploaded last{};
  };

  static Names names_of(const Type& type) {
    return ops::has_names(type.axes) ? ops::names_of(type.axes) : Names();
  }

  /// A device with memory of its own keeps the last tensor that each input was given, so that a
  /// module's weights go there once.
  DeviceTensor upload_once(const Tensor& tensor, const Input& input) const {
    Uploaded& last = input.last;
    const auto storage = last.storage.lock();
    if (storage != nullptr && storage == tensor.storage() && last.copy.dtype == tensor.dtype() &&
        last.copy.shape == tensor.shape())
      return last.copy;
    DeviceTensor copy = machine_.device().upload(tensor);
    if (copy.buffer.get() != tensor.bytes()) last = {tensor.storage(), copy};
    return copy;
  }

  /// Appends a leaf, if it fits the next input. `type` is int, float, or None for a tensor.
  bool add(nb::handle leaf, nb::handle type, Call& call) const {
    if (type.is(nb::handle(&PyFloat_Type))) {
      if (!PyFloat_CheckExact(leaf.ptr())) return false;
      call.numbers.push_back(PyFloat_AS_DOUBLE(leaf.ptr()));
      return true;
    }
    const Input& input = inputs_[call.values.size()];
    const auto push = [&](const Tensor& tensor, bool is_immutable = false) {
      call.values.push_back(is_immutable ? upload_once(tensor, input) : machine_.lend(tensor));
      call.elements += tensor.count();
      return fits(input, call.values);
    };
    const auto keep = [&](Tensor tensor) {
      return push(call.tensors.emplace_back(std::move(tensor)));
    };

    if (!type.is_none()) {
      if (!leaf.type().is(type)) return false;
      std::int32_t number = 0;
      return nb::try_cast(leaf, number) && keep(scalar<std::int64_t>(number));
    }
    const auto* array = reinterpret_cast<const NumPyArray*>(leaf.ptr());
    if (Py_IS_TYPE(leaf.ptr(), numpy_array_type) && array->dtype == input.dtype.ptr() &&
        (array->flags & NumPyArray::kDenseAndAligned) == NumPyArray::kDenseAndAligned) {
      if (!input.names.empty() || std::cmp_not_equal(array->rank, input.type->rank())) return false;
      call.objects.push_back(nb::borrow(leaf));
      const Shape shape({array->shape, input.type->rank()});
      return push(Tensor::borrow(input.type->dtype, shape, array->data));
    }
    if (const Held* held = nullptr; nb::try_cast(leaf, held) && held != nullptr) {
      return held->known() != nullptr && held->names() == input.names && push(*held->known(), true);
    }
    return input.names.empty() && is_tensor(leaf) && keep(to_tensor(leaf, nullptr));
  }

  /// Does the function's own arithmetic on numbers, and says whether that passes its guards.
  bool compute(Call& call) const {
    const Ints sizes = watched_.empty() ? Ints() : values_of(watched_, sizes_in(call));
    const nb::object computed = compute_(call.numbers, sizes);
    if (computed.is_none()) return false;
    for (const nb::handle number : computed) call.numbers.push_back(nb::cast<double>(number));
    return true;
  }

  /// Of the last of the values.
  static bool fits(const Input& input, const std::vector<DeviceTensor>& values) {
    const auto& [dtype, shape, buffer] = values.back();
    if (dtype != input.type->dtype || shape.size() != input.type->rank()) return false;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const Size& size = input.type->axes[axis].size;
      const Place like = input.like[axis];
      if (shape[axis] != (size.is_constant() ? size.value() : values[like.input].shape[like.axis]))
        return false;
    }
    return true;
  }

  SizeValues sizes_in(const Call& call) const {
    SizeValues sizes;
    for (const auto& [name, input, axis] : symbols_) {
      const DeviceTensor& value = call.values[input];
      sizes[name] =
          axis ? value.shape[*axis] : machine_.device().download(value).item<std::int64_t>();
    }
    return sizes;
  }

  Structure arguments_;
  Structure keywords_;
  Structure result_;
  nb::handle compute_;
  Guards guards_;
  Sizes watched_;
  std::vector<Symbol> symbols_;
  std::vector<std::size_t> numbers_;
  SessionOptions ambient_ = current_device();
  vm::Machine machine_;
  std::vector<Input> inputs_;
  std::vector<Names> names_;  ///< Of the results.
  /// Whether the sizes of its inputs decide how long a call takes. A call with no more elements
  /// than one that was quick keeps the GIL, since a busy thread would not give it back for
  /// milliseconds.
  bool is_steady_ = false;
  std::int64_t quick_elements_ = -1;
  /// Those under way without the GIL, which guards this. One may hold a lock of the machine's while
  /// it waits for the GIL to check for signals, so meanwhile no call may keep the GIL.
  int released_calls_ = 0;
};

/// The latest variants of a function. Its subclass has `_prepare` to add one, and `_inline`.
struct Dispatcher {
  static constexpr std::size_t kKept = 64;

  std::shared_ptr<Variant> find(nb::handle arguments, nb::handle keywords, Call& call) {
    // Comparing settings may run Python, and so let another thread change the list.
    for (std::size_t i = 0; i < variants.size(); ++i) {
      std::shared_ptr<Variant> variant = variants[i];
      if (!variant->takes(arguments, keywords, call)) continue;
      if (i > 0) put_first(variant);
      return variant;
    }
    return nullptr;
  }

  void put_first(const std::shared_ptr<Variant>& variant) {
    std::erase(variants, variant);
    variants.insert(variants.begin(), variant);
    if (variants.size() <= kKept) return;
    // Destroying it may run Python too, so that waits until the list is in order.
    const std::shared_ptr<Variant> dropped = std::move(variants.back());
    variants.pop_back();
  }

  std::vector<std::shared_ptr<Variant>> variants;
  Call spare;  ///< Kept for its capacity.
};

nb::object call(nb::handle self, nb::handle arguments, nb::handle keywords) {
  const auto all_keywords = [&] { return keywords ? nb::borrow(keywords) : nb::dict(); };
  if (!nb::inst_ready(self)) return self.attr("_function")(*arguments, **all_keywords());
  if (is_tracing()) return self.attr("_inline")(arguments, all_keywords());

  Dispatcher& dispatcher = *nb::inst_ptr<Dispatcher>(self);
  Call call = std::move(dispatcher.spare);
  const auto run = [&](const std::shared_ptr<Variant>& variant) {
    if (!variant)
      fail("jit: an argument has changed while it was traced, or does not equal itself");
    nb::object result = variant->run(call);
    call.clear();
    dispatcher.spare = std::move(call);
    return result;
  };
  std::shared_ptr<Variant> variant = dispatcher.find(arguments, keywords, call);
  if (!variant) {
    self.attr("_prepare")(arguments, all_keywords());
    variant = dispatcher.find(arguments, keywords, call);
  }
  try {
    return run(variant);
  } catch (const Error&) {
    if (!variant || !nb::cast<bool>(self.attr("_prepare_exactly")(arguments, all_keywords())))
      throw;
  }
  return run(dispatcher.find(arguments, keywords, call));
}

PyObject* call_slot(PyObject* self, PyObject* arguments, PyObject* keywords) {
  try {
    return call(self, arguments, keywords).release().ptr();
  } catch (...) {
    // Only a bound function gets its exceptions translated.
    const auto rethrow = [thrown = std::current_exception()] { std::rethrow_exception(thrown); };
    return PyObject_CallNoArgs(nb::cpp_function(rethrow).ptr());
  }
}

int traverse_slot(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  for (const auto& variant : nb::inst_ptr<Dispatcher>(self)->variants)
    Py_VISIT(variant->objects.ptr());
  return 0;
}

int clear_slot(PyObject* self) {
  if (nb::inst_ready(self)) std::exchange(nb::inst_ptr<Dispatcher>(self)->variants, {}).clear();
  return 0;
}

}  // namespace

void bind_jit(nb::module_& module) {
  const nb::object array_type = nb::module_::import_("numpy").attr("ndarray");
  numpy_array_type = reinterpret_cast<PyTypeObject*>(array_type.ptr());
  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call_slot)},
                                {Py_tp_traverse, reinterpret_cast<void*>(traverse_slot)},
                                {Py_tp_clear, reinterpret_cast<void*>(clear_slot)},
                                {}};
  nb::class_<Dispatcher>(module, "Dispatcher", nb::type_slots(slots))
      .def(nb::init<>())
      .def("_add",
           [](Dispatcher& self, const Tape& tape, const nb::tuple& objects, const Tracer& tracer,
              const std::vector<Symbol>& symbols, const std::vector<std::size_t>& numbers,
              nb::handle device, nb::handle threads) {
             self.put_first(std::make_shared<Variant>(tape, objects, tracer, symbols, numbers,
                                                      session_options(device, threads)));
           })
      .def("_find", [](Dispatcher& self, const nb::tuple& arguments, const nb::dict& keywords) {
        Call call;
        const std::shared_ptr<Variant> variant = self.find(arguments, keywords, call);
        return variant ? std::optional(variant->tape) : std::nullopt;
      });
  module.def("current_device",
             [] { return std::tuple(current_device().device, current_device().threads); });
}

}  // namespace spool::python
