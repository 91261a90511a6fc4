#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <spool/train.hpp>

#include <chrono>

#include "arguments.hpp"
#include "arrays.hpp"
#include "core/error.hpp"
#include "trace.hpp"

namespace spool::python {
namespace {

using namespace nb::literals;

/// For `FitOptions::on_step`: lets Ctrl-C stop the run, and calls `callback` unless it is None.
std::function<void(float)> between_steps(nb::handle callback) {
  using Clock = std::chrono::steady_clock;
  return [callback, due = Clock::now()](float loss) mutable {
    // A busy Python thread holds the GIL for longer than a small step takes, so ask for it seldom.
    if (callback.is_none() && Clock::now() < due) return;
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!callback.is_none()) callback(loss);
    due = Clock::now() + std::chrono::milliseconds(100);
  };
}

/// A trainer that takes Python's arrays.
class BoundTrainer : public Trainer {
 public:
  BoundTrainer(const Tape& tape, const std::string& device, std::int64_t threads)
      : Trainer(tape, session_options(device, threads)), ports_(tape.function("step").inputs) {}

  /// From a mapping of names to arrays, or from the only input.
  NamedTensors to_inputs(nb::handle given) const {
    NamedTensors inputs;
    if (is_mapping(given)) {
      add_inputs(inputs, given, ports_);
    } else {
      add_input(inputs, ports_.front().name, given, ports_);
    }
    return inputs;
  }

  /// `work(inputs, target)`, without the GIL.
  template <class Work>
  auto on_batch(nb::handle inputs, nb::handle target, const Work& work) const {
    const NamedTensors x = to_inputs(inputs);
    const Tensor y = with_context("the target", [&] { return to_tensor(target, &ports_.back()); });
    return call_with_imports([&] { return work(x, y); });
  }

 private:
  std::vector<Port> ports_;  ///< The model's inputs, then the target.
};

float step(BoundTrainer& self, nb::handle inputs, nb::handle target) {
  return self.on_batch(inputs, target, std::bind_front(&Trainer::step, &self));
}

nb::dict gradients(BoundTrainer& self, nb::handle inputs, nb::handle target) {
  return to_dict(self.on_batch(inputs, target, std::bind_front(&Trainer::gradients, &self)));
}

nb::dict parameters(BoundTrainer& self) {
  return to_dict(without_gil([&] { return self.parameters(); }));
}

nb::list predict(BoundTrainer& self, nb::handle inputs) {
  const NamedTensors x = self.to_inputs(inputs);
  return to_list(call_with_imports([&] { return self.predict(x); }));
}

nb::list call(BoundTrainer& self, nb::handle name, const nb::args& by_position,
              const nb::kwargs& by_name) {
  const Signature function = self.session().tape().function(to_name(name));
  const NamedTensors given = to_inputs(by_position, by_name, function.inputs);
  return to_list(call_with_imports([&] { return self.session().call(function.name, given); }));
}

void bind_import(BoundTrainer& self, const std::string& name, nb::handle function) {
  const Session::Import import = to_session_import(function, self.session().tape(), name);
  without_gil([&] { self.session().bind(name, import); });
}

std::vector<Epoch> fit(BoundTrainer& self, nb::handle data, std::int64_t epochs,
                       std::int64_t batch_size, bool shuffle, bool progress, nb::handle on_step) {
  if (!nb::isinstance<nb::tuple>(data) || nb::len(data) != 2) {
    fail("the data must be a tuple (inputs, target)");
  }
  const FitOptions options{epochs, batch_size, shuffle, progress, between_steps(on_step)};
  return self.on_batch(data[0], data[1], [&](const NamedTensors& x, const Tensor& y) {
    return self.fit(x, y, options);
  });
}

template <class Kind>
void bind_adam(nb::module_& module, const char* name, const char* doc) {
  using Betas = std::pair<double, double>;
  const auto betas_of = [](const Kind& self) { return Betas(self.beta1, self.beta2); };
  const auto make = [](Kind* self, double lr, Betas betas, double eps, double weight_decay) {
    new (self) Kind{lr, betas.first, betas.second, eps, weight_decay};
  };
  const Kind defaults;
  nb::class_<Kind>(module, name, doc)
      .def("__init__", make, "lr"_a = defaults.lr, nb::kw_only(), "betas"_a = betas_of(defaults),
           "eps"_a = defaults.eps, "weight_decay"_a = defaults.weight_decay)
      .def_ro("lr", &Kind::lr)
      .def_prop_ro("betas", betas_of)
      .def_ro("eps", &Kind::eps)
      .def_ro("weight_decay", &Kind::weight_decay);
}

void bind_optimizers(nb::module_& module) {
  const SGD defaults;
  nb::class_<SGD>(module, "SGD", "Stochastic gradient descent, as torch.optim.SGD.")
      .def(nb::init<double, double, double, bool>(), "lr"_a = defaults.lr, nb::kw_only(),
           "momentum"_a = defaults.momentum, "weight_decay"_a = defaults.weight_decay,
           "nesterov"_a = defaults.nesterov)
      .def_ro("lr", &SGD::lr)
      .def_ro("momentum", &SGD::momentum)
      .def_ro("weight_decay", &SGD::weight_decay)
      .def_ro("nesterov", &SGD::nesterov);
  bind_adam<Adam>(module, "Adam", "Adam, as torch.optim.Adam.");
  bind_adam<AdamW>(module, "AdamW", "Adam with decoupled weight decay, as torch.optim.AdamW.");
}

Tape compile_for_training(const Source& source, const decltype(CompileOptions::dims)& dims,
                          const std::string& loss, const Optimizer& optimizer,
                          const std::vector<std::string>& trainable, std::int64_t seed) {
  return use_source(source, [&](const auto& model) {
    return compile_training(import_onnx(model, {.dims = dims}),
                            {loss, optimizer, trainable, static_cast<std::uint64_t>(seed)});
  });
}

Tape compile_graph_for_training(const Graph& model, const ByName<Graph>& functions,
                                nb::handle class_axis, const std::string& loss,
                                const Optimizer& optimizer,
                                const std::vector<std::string>& trainable, std::int64_t seed) {
  TrainOptions options{loss, optimizer, trainable, static_cast<std::uint64_t>(seed)};
  options.class_axis = from_python<AxisRef>(class_axis);
  for (const auto& [name, graph] : functions) options.functions.push_back({name, graph});
  return without_gil([&] { return compile_training(model, options); });
}

}  // namespace

void bind_trainer(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> no_gil;
  bind_optimizers(module);
  module.def("compile_training", &compile_for_training);
  module.def("compile_graph_for_training", &compile_graph_for_training);

  nb::class_<Epoch>(module, "Epoch", "One pass of Trainer.fit through the examples.")
      .def_ro("number", &Epoch::number, "From 1.")
      .def_ro("loss", &Epoch::loss, "The mean over the examples.")
      .def_ro("seconds", &Epoch::seconds)
      .def("__repr__", [](const Epoch& self) {
        return fmt::format("Epoch(number={}, loss={:g}, seconds={:.3g})", self.number, self.loss,
                           self.seconds);
      });

  nb::class_<BoundTrainer>(module, "Trainer")
      .def(nb::init<const Tape&, const std::string&, std::int64_t>(), no_gil)
      .def("step", &step, "inputs"_a.none(), "target"_a.none())
      .def("gradients", &gradients, "inputs"_a.none(), "target"_a.none())
      .def("parameters", &parameters)
      .def("predict", &predict, "inputs"_a.none())
      .def("call", &call)
      .def("bind", &bind_import)
      .def("fit", &fit, "data"_a.none(), "epochs"_a, "batch_size"_a, "shuffle"_a, "progress"_a,
           "on_step"_a.none())
      .def("save", &BoundTrainer::save, no_gil)
      .def("read_global",
           [](BoundTrainer& self, const std::string& name) {
             return to_array(without_gil([&] { return self.session().global(name); }));
           })
      .def_prop_ro("tape", [](BoundTrainer& self) { return self.session().tape(); })
      .def_prop_rw("learning_rate", &BoundTrainer::learning_rate, &BoundTrainer::set_learning_rate,
                   no_gil);
}

}  // namespace spool::python
