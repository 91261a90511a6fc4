#include "trace.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <spool/compile.hpp>
#include <spool/trace.hpp>
#include <spool/trees.hpp>

#include <unordered_set>

#include "arguments.hpp"
#include "arrays.hpp"
#include "compiler/evaluate.hpp"
#include "compiler/passes.hpp"
#include "core/text.hpp"
#include "core/unknown_size.hpp"
#include "graph/trace.hpp"
#include "ops/control.hpp"

namespace spool::python {
namespace {

using namespace nb::literals;

thread_local Tracer* tracer = nullptr;
/// What the functions that are running were given by `grad`.
thread_local Values differentiated;

/// In the call that is being traced.
std::int64_t present_value(const Size& size) {
  if (tracer == nullptr) fail("the size {} has escaped from the function that was traced", size);
  const Size value = substitute(size, tracer->values);
  if (!value.is_constant()) {
    fail(
        "Python needs the value of the size {}, which is known only when the tape runs; fix it in "
        "`inputs` or `dims`, or use `cond`, `while_loop` or `scan`",
        size);
  }
  return value.value();
}

/// A text is the name of a free size.
Size to_named_size(nb::handle given) {
  return nb::isinstance<nb::str>(given) ? Size::symbol(to_name(given)) : from_python<Size>(given);
}

SizeValues to_sizes(const nb::dict& given) {
  SizeValues sizes;
  for (const auto [name, size] : given) sizes[to_name(name)] = to_named_size(size);
  return sizes;
}

/// The reverse of `to_type`, of a text or an example.
nb::tuple to_spec(nb::handle given) {
  const auto type = from_python<Type>(given);
  nb::list shape;
  nb::list axes;
  for (const auto& [size, name] : type.axes) {
    const bool is_named = nb::isinstance<nb::str>(given) && size.symbol_name();
    shape.append(is_named ? nb::cast(size.symbol_name().value_or("")) : to_python(size));
    axes.append(name.empty() ? nb::none() : nb::cast(name));
  }
  return nb::make_tuple(to_python(type.dtype), nb::tuple(shape), nb::tuple(axes));
}

Values to_values(nb::handle items) {
  Values values;
  for (const nb::handle item : items) values.push_back(from_python<Value>(item));
  return values;
}

nb::list to_tensors(const Values& values) {
  nb::list tensors;
  for (const Value& value : values) tensors.append(Held(value));
  return tensors;
}

struct Tracing {
  Tracer* outer;
  ~Tracing() { tracer = outer; }
};

/// Has what `body` writes go to the graph that this thread is building already.
nb::object join_trace(Tracer& self, const nb::callable& body) {
  const Tracing scope{std::exchange(tracer, &self)};
  return body();
}

Graph run_tracer(Tracer& self, const nb::dict& specs, const nb::callable& body) {
  const Tracing scope{std::exchange(tracer, &self)};
  Values inputs;
  for (const auto [name, spec] : specs) inputs.push_back(input(to_name(name), to_type(spec)));
  Graph graph = trace(inputs, [&](const Values& given) {
    std::vector<NamedValue> outputs;
    for (const auto [name, result] : nb::cast<nb::dict>(body(to_tensors(given))))
      outputs.push_back({to_name(name), from_python<Value>(result)});
    return outputs;
  });
  std::ranges::copy(self.added, std::back_inserter(graph.inputs));
  for (const Node* node : in_order(graph)) {
    if (!node->is(kInput) || std::ranges::count(graph.inputs, node->result()) > 0) continue;
    fail("{} has escaped from the function that was traced with it; have that return it instead",
         ops::mention(node->result()));
  }
  return graph;
}

/// An integer input as a size, which is `value` in this call.
std::pair<Size, std::string> measure(Tracer& self, const Held& integer, std::int64_t value) {
  const Size size = Trace::measure(integer.value());
  const std::string name = size.symbol_name().value_or("");
  self.values[name] = value;
  return {size, name};
}

/// A further input, of rank 0.
Held new_input(Tracer& self, const std::string& name, nb::handle dtype) {
  return Held(self.added.emplace_back(late_input(name, {from_python<DType>(dtype), {}})));
}

/// With the count of random calls as its last input, if it reads that. It then has no state.
Graph without_state(const Graph& graph) {
  Value calls;
  Graph result = rewrite(graph, [&](const Node& node) -> Replacement {
    if (!node.is(kGlobal) || node.names[0] != ops::kRandomCalls) return {};
    return calls ? calls : calls = input(node.names[0], node.types[0]);
  });
  if (calls) result.inputs.push_back(calls);
  result.assignments.clear();
  return result;
}

nb::object differentiating(nb::handle xs, const nb::callable& function) {
  struct Scope {
    Values outer;
    ~Scope() { differentiated = std::move(outer); }
  } const scope{differentiated};
  std::ranges::copy(to_values(xs), std::back_inserter(differentiated));
  return function();
}

void note_unknown_size(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const UnknownSize& unknown) {
    Symbols symbols;
    symbols.add(unknown.size);
    if (tracer != nullptr) tracer->needed.merge(symbols.names);
    throw;  // To the translator of `Error`.
  }
}

void add_weights(const Graph& graph, std::set<std::string>& names) {
  for (const Node* node : in_order(graph)) {
    if (node->is(kWeight)) names.insert(node->names[0]);
    for (const Graph& body : node->bodies) add_weights(body, names);
  }
}

std::vector<Held> evaluate_graph(const Graph& graph, const nb::dict& functions) {
  std::map<std::string, vm::Import> imports;
  for (const auto [name, function] : functions) imports[to_name(name)] = to_import(function);
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): a host call may change it.
  const SessionOptions where = current_device();
  std::vector<Held> results;
  for (const Tensor& elements :
       without_gil([&] { return evaluate(graph, where.device, where.threads, imports); })) {
    const Value& value = graph.outputs[results.size()].value;
    results.emplace_back(elements, ops::has_names(value) ? ops::names_of(value) : Names());
  }
  return results;
}

Tape compile_graphs(const ByName<Graph>& graphs, const nb::dict& sizes, bool optimize,
                    const nb::list& keep, const nb::list& skipped, const std::string& weights) {
  const SizeValues values = to_sizes(sizes);
  const CompileOptions options{.optimize = optimize,
                               .skip_passes = to_names(skipped),
                               .keep = to_names(keep),
                               .weights = weights};
  return without_gil([&] {
    std::vector<NamedFunction> functions;
    for (const auto& [name, graph] : graphs)
      functions.push_back({name, passes::substitute_sizes(graph, values)});
    return compile(functions, options);
  });
}

nb::dict collect(const Names& names, const ByName<Held>& tensors, const std::string& mode) {
  const Names modes{"strict", "allow_extra_dims", "ignore_errors"};
  const auto found = std::ranges::find(modes, mode);
  if (found == modes.end())
    fail("collect_dims: there is no mode {}; there are {}", quote(mode), join(modes, quote));

  // Whether two free sizes agree is something that the call being traced can tell.
  ByName<Type> types;
  SizeValues first;
  for (const auto& [path, tensor] : tensors) {
    for (auto& [size, name] : types.emplace_back(path, tensor.value().type()).second.axes) {
      if (tracer == nullptr || std::ranges::count(names, name) == 0) continue;
      const Size& other = first.emplace(name, size).first->second;
      if (!substitute(size - other, tracer->values).is_constant()) continue;
      size = specialize(is_equal(size, other)) != 0 ? other : other + specialize(size - other);
    }
  }
  const auto dims =
      detail::collect_dims(names, types, static_cast<DimsMode>(found - modes.begin()));
  nb::dict sizes;
  for (const std::string& name : names) {
    const auto& [size, status] = dims.at(name);
    sizes[name.c_str()] = nb::make_tuple(to_python(size), status == Dim::Status::kFound);
  }
  return sizes;
}

/// Each takes and gives flat lists of tensors, and must be called inside a trace.
void bind_control(nb::module_& module) {
  module.def("identity", [](nb::handle x) { return Held(ops::identity(from_python<Value>(x))); });
  module.def("differentiating", &differentiating);
  module.def("grad", [](nb::handle y, nb::handle xs) {
    return to_tensors(grad(from_python<Value>(y), to_values(xs)));
  });
  module.def("cond", [](nb::handle predicate, nb::handle then, nb::handle otherwise) {
    return to_tensors(cond(
        from_python<Value>(predicate), [&] { return to_values(then()); },
        [&] { return to_values(otherwise()); }));
  });
  module.def("while_loop", [](nb::handle condition, nb::handle body, nb::handle initial) {
    return to_tensors(while_loop(
        [&](const Values& carried) { return from_python<Value>(condition(to_tensors(carried))); },
        [&](const Values& carried) { return to_values(body(to_tensors(carried))); },
        to_values(initial)));
  });
  module.def("scan", [](nb::handle body, nb::handle initial, nb::handle sequences, nb::handle axis,
                        const nb::list& length, bool reverse) {
    ScanOptions options{from_python<AxisRef>(axis), {}, reverse};
    for (const nb::handle given : length) options.length = from_python<Size>(given);
    const auto step = [&](const Values& carried, const Values& slices) {
      const nb::object both = body(to_tensors(carried), to_tensors(slices));
      return Scanned{to_values(both[0]), to_values(both[1])};
    };
    const Scanned all = scan(step, to_values(initial), to_values(sequences), options);
    return nb::make_tuple(to_tensors(all.carried), to_tensors(all.collected));
  });
  module.def("host_call", [](nb::handle name, nb::handle results, nb::handle arguments) {
    Types types;
    for (const nb::handle spec : results) types.push_back(to_type(spec));
    return to_tensors(host_call(to_name(name), types, to_values(arguments)));
  });
}

}  // namespace

bool Guards::admit(const SizeValues& values) const {
  return std::ranges::all_of(
      *this, [&](const auto& guard) { return substitute(guard.first, values) == guard.second; });
}

Type to_type(nb::handle spec) {
  Type type{from_python<DType>(spec[0]), {}};
  const auto names = from_python<Names>(spec[2]);
  for (const nb::handle size : spec[1])
    type.axes.push_back({to_named_size(size), names.at(type.axes.size())});
  return type;
}

bool is_tracing() { return tracer != nullptr; }

Ints values_of(const Sizes& sizes, const SizeValues& values) {
  Ints all;
  for (const Size& size : sizes) all.push_back(substitute(size, values).value());
  return all;
}

bool carries_gradient(const Value& value) {
  std::unordered_set<Value> seen;
  for (Values pending{value}; !pending.empty() && !differentiated.empty();) {
    const Value next = std::move(pending.back());
    pending.pop_back();
    const bool passes = is_float(next.dtype()) && next.node().op->name != "stop_gradient";
    if (passes && seen.insert(next).second)
      std::ranges::copy(next.node().inputs, std::back_inserter(pending));
  }
  return std::ranges::any_of(differentiated, [&](const Value& x) { return seen.contains(x); });
}

std::int64_t specialize(const Size& size) {
  if (size.is_constant()) return size.value();
  const std::pair<Size, Size> guard{size, present_value(size)};
  if (std::ranges::count(tracer->guards, guard) == 0) tracer->guards.push_back(guard);
  return guard.second.value();
}

bool is_tensor(nb::handle value) {
  if (nb::isinstance<Size>(value) || nb::isinstance<Deferred>(value)) return false;
  return nb::hasattr(value.type(), "__array__") || nb::hasattr(value.type(), "__dlpack__");
}

vm::Import to_import(nb::handle function, std::vector<Port> results) {
  return [function, ports = std::move(results)](std::span<const Tensor> inputs) {
    const nb::gil_scoped_acquire acquired;
    nb::list arrays;
    for (const Tensor& tensor : inputs) arrays.append(to_array(tensor.clone()));
    nb::object given = function(*arrays);
    if (!nb::isinstance<nb::tuple>(given))
      given = given.is_none() ? nb::tuple() : nb::make_tuple(given);
    std::vector<Tensor> tensors;
    for (const nb::handle each : given) {
      const Port* port = tensors.size() < ports.size() ? &ports[tensors.size()] : nullptr;
      tensors.push_back(to_tensor(each, port).clone());
    }
    return tensors;
  };
}

Session::Import to_session_import(nb::handle function, const Tape& tape, const std::string& name) {
  if (PyCallable_Check(function.ptr()) == 0) fail("import {} must be a function", quote(name));
  std::vector<Port> results;
  for (const Signature& import : tape.imports()) {
    if (import.name == name) results = import.outputs;
  }
  return [import = to_import(function, results)](const std::vector<Tensor>& inputs) {
    try {
      return import(inputs);
    } catch (const nb::python_error&) {
      keep_exception();
    }
  };
}

void bind_trace(nb::module_& module) {
  nb::register_exception_translator(note_unknown_size);
  const nb::class_<Deferred> deferred(module, "Deferred");
  nb::class_<Graph>(module, "Graph")
      .def("without_state", &without_state)
      .def_prop_ro("weights", [](const Graph& self) {
        std::set<std::string> names;
        add_weights(self, names);
        return names;
      });
  nb::class_<Tracer>(module, "Tracer")
      .def("__init__",
           [](Tracer* self, const nb::dict& sizes) { new (self) Tracer{to_sizes(sizes)}; })
      .def("run", &run_tracer)
      .def("join", &join_trace)
      .def("measure", &measure)
      .def("new_input", &new_input)
      .def("watch",
           [](Tracer& self, const Size& size) {
             const std::int64_t value = present_value(size);
             self.watched.push_back(size);
             return value;
           })
      .def("watched",
           [](const Tracer& self, const nb::dict& sizes) {
             return values_of(self.watched, to_sizes(sizes));
           })
      .def("admits", [](const Tracer& self,
                        const nb::dict& sizes) { return self.guards.admit(to_sizes(sizes)); })
      .def_prop_ro("guarded",
                   [](const Tracer& self) {
                     std::set<std::string> names;
                     for (const auto& guard : self.guards)
                       names.insert(guard.first.symbol_name().value_or(""));
                     return names;
                   })
      .def_ro("needed", &Tracer::needed);
  module.def("is_tracing", &is_tracing);
  module.def("is_tensor", &is_tensor, "value"_a.none());
  module.def("spec_of", &to_spec);
  module.def("weight", [](const std::string& name, const Held& initial) {
    const Value stored = weight(name, initial.elements("a weight"));
    return Held(ops::named_like(stored, initial.value()));
  });
  module.def("evaluate", &evaluate_graph);
  module.def("compile_graphs", &compile_graphs);
  module.def("collect_dims", &collect);
  bind_control(module);
}

}  // namespace spool::python
