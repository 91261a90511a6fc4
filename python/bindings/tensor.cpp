#include "tensor.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <spool/trace.hpp>

#include "arguments.hpp"
#include "arrays.hpp"
#include "compiler/evaluate.hpp"
#include "devices/registry.hpp"
#include "graph/trace.hpp"
#include "ops/views.hpp"

namespace spool::python {
namespace {

thread_local SessionOptions ambient_device;

/// The elements, if the value is a view of a constant in which they already lie in order.
std::optional<Tensor> unmoved(const Value& value) {
  Nodes views;
  const Node* node = &value.node();
  for (; node->op->view != nullptr; node = &node->inputs[0].node()) views.push_back(node);
  if (!node->is_literal() || !value.node().is_constant || value.type().count() == 0)
    return std::nullopt;
  std::optional view = SymbolicView::dense(node->types[0].sizes());
  for (auto step = views.rbegin(); step != views.rend() && view; ++step)
    view = (*step)->op->view(**step, *view);
  if (view) view = view->reshaped({value.type().count()});
  if (!view || (view->strides[0] != 1 && view->sizes[0] != 1)) return std::nullopt;

  const Tensor& whole = node->tensor;
  // What no spool.Tensor holds besides the graph is the caller's array, which may change. And a
  // small part must not keep a large whole alive.
  const bool is_shared =
      whole.storage().use_count() > 1 && 2 * view->sizes[0].value() >= whole.count();
  const std::byte* first = whole.bytes() + view->offset.value() * byte_size(whole.dtype());
  const Tensor part(whole.dtype(), value.type().shape(), {whole.storage(), first});
  return is_shared ? part : part.clone();
}

std::vector<Tensor> compute(const Graph& graph) {
  const SessionOptions& where = ambient_device;
  return without_gil([&] { return evaluate(graph, where.device, where.threads); });
}

Held make_tensor(nb::handle data, nb::handle axes, nb::handle dtype, const std::string& name) {
  if (data.is_none()) fail("tensor: the data is None");
  const auto write = [&] {
    // Python's floats are doubles, and must be rounded only once.
    const bool is_exact =
        !dtype.is_none() &&
        (PyFloat_Check(data.ptr()) || nb::isinstance<Deferred>(data) || is_list_of_numbers(data));
    Value x = is_exact ? constant(to_tensor(data, nullptr)) : from_python<Value>(data);
    if (!dtype.is_none()) x = cast(x, from_python<DType>(dtype));
    if (!axes.is_none()) x = ops::named(x, from_python<Names>(axes));
    return Values{x};
  };
  const Held made = with_context("tensor", [&] { return run_or_trace(write)[0]; });
  if (!name.empty()) made.value().named(name);
  return made;
}

std::pair<std::string, std::size_t> exchange_device(nb::handle name, nb::handle threads) {
  const SessionOptions wanted = session_options(name, threads);
  open_device(wanted.device, wanted.threads);
  const SessionOptions before = std::exchange(ambient_device, wanted);
  return {before.device, before.threads};
}

template <class Item>
nb::tuple for_each_axis(const Held& self, Item item) {
  nb::list items;
  for (const Axis& axis : self.value().type().axes) items.append(item(axis));
  return nb::tuple(items);
}

nb::dict named_sizes(const Held& self) {
  nb::dict sizes;
  for (const auto& [size, name] : self.value().type().axes) {
    if (!name.empty()) sizes[name.c_str()] = to_python(size);
  }
  return sizes;
}

}  // namespace

const Value& Held::value() const {
  if (!value_)
    value_ = names_.empty() ? constant(*elements_) : ops::named(constant(*elements_), names_);
  return value_;
}

Tensor Held::elements(std::string_view wanted_for) const {
  if (elements_) return *elements_;
  if (!value_.node().is_constant && !is_tracing())
    fail("{} is from a trace that has ended", ops::mention(value_));
  if (!value_.node().is_constant)
    fail("{} is traced, so it has no elements yet for {}", ops::mention(value_), wanted_for);
  if (carries_gradient(value_)) {
    fail(
        "{} is being differentiated, and would lose its gradient as {}. If that is meant, read "
        "`stop_gradient` of it",
        ops::mention(value_), wanted_for);
  }
  return compute({{}, {{"", value_}}})[0];
}

void Held::become(const Held& other) {
  if (Trace::began_after(serial_)) {
    fail(
        "a traced function, a branch or a loop cannot assign to {}, which is from outside it; "
        "return `set_item` of it, or assign to a `copy`",
        ops::mention(value()));
  }
  const std::uint64_t serial = serial_;
  *this = other;
  serial_ = serial;
}

const SessionOptions& current_device() { return ambient_device; }

std::vector<Held> run_or_trace(const std::function<Values()>& write) {
  std::vector<Held> results;
  if (is_tracing()) {
    for (const Value& value : write()) results.emplace_back(value);
    return results;
  }
  const Graph graph = trace({}, [&](const Values&) {
    std::vector<NamedValue> outputs;
    for (const Value& value : write()) outputs.push_back({"", value});
    return outputs;
  });
  const std::optional<Tensor> same = graph.outputs.size() == 1 && graph.sizes.empty()
                                         ? unmoved(graph.outputs[0].value)
                                         : std::nullopt;
  const std::vector<Tensor> tensors = same ? std::vector{*same} : compute(graph);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Value& value = graph.outputs[i].value;
    results.emplace_back(tensors[i], ops::has_names(value) ? ops::names_of(value) : Names());
    if (same && !value.name().empty()) named_after(results.back().value(), value);
  }
  return results;
}

void bind_tensor(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Held> tensor(module, "Tensor", nb::is_weak_referenceable(),
                          "Elements with optional names for their axes. `spool.tensor` makes one.");
  tensor.attr("__module__") = "spool";
  tensor
      .def_prop_ro(
          "shape",
          [](const Held& self) {
            return for_each_axis(self, [](const Axis& axis) { return to_python(axis.size); });
          },
          "The size of each axis. One that is free is a `Size`.")
      .def_prop_ro(
          "axes",
          [](const Held& self) {
            return for_each_axis(self, [](const Axis& axis) {
              return axis.name.empty() ? nb::none() : nb::cast(axis.name);
            });
          },
          "The name of each axis, or None.")
      .def_prop_ro("sizes", named_sizes, "The sizes of the named axes, by their names.")
      .def_prop_ro("dtype", [](const Held& self) { return to_python(self.value().dtype()); })
      .def_prop_ro("ndim", [](const Held& self) { return self.value().rank(); })
      .def_prop_ro(
          "size", [](const Held& self) { return to_python(self.value().type().count()); },
          "The number of elements.")
      .def_prop_ro(
          "type", [](const Held& self) { return to_string(self.value().type()); },
          "As in \"f32[batch=2, pixel=784]\".")
      .def_prop_ro("is_traced", [](const Held& self) { return self.known() == nullptr; })
      .def("_elements",
           [](const Held& self, const std::string& wanted_for) {
             return to_array(self.elements(wanted_for));
           })
      .def("_become", &Held::become)
      .def_rw("_is_part", &Held::is_part);
  module.def("make_tensor", &make_tensor, "data"_a.none(), "axes"_a.none(), "dtype"_a.none(),
             "name"_a);
  module.def("exchange_device", &exchange_device, "device"_a.none(), "threads"_a.none());
}

}  // namespace spool::python
