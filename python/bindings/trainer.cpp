#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <spool/train.hpp>

#include <chrono>

#include "arguments.hpp"
#include "arrays.hpp"
#include "trace.hpp"
#include "train/team.hpp"

namespace spool::python {
namespace {

using namespace nb::literals;

struct BoundDataset {
  SharedDataset data;
};

/// For `FitOptions::poll`: lets Ctrl-C stop the run.
std::function<void()> checking_signals() {
  using Clock = std::chrono::steady_clock;
  return [due = Clock::now()]() mutable {
    // A busy Python thread holds the GIL for longer than a small step takes, so ask for it seldom.
    if (Clock::now() < due) return;
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    due = Clock::now() + std::chrono::milliseconds(100);
  };
}

SessionOptions with_trap(SessionOptions options, bool trap_nan) {
  options.trap_nan = trap_nan;
  return options;
}

/// A trainer that takes Python's arrays.
class BoundTrainer : public Trainer {
 public:
  BoundTrainer(const Tape& tape, const std::string& device, std::int64_t threads, bool trap_nan)
      : Trainer(tape, with_trap(session_options(device, threads), trap_nan)),
        ports_(tape.function("step").inputs) {}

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

  Batch to_batch(nb::handle inputs, nb::handle target) const {
    return {to_inputs(inputs),
            with_context("the target", [&] { return to_tensor(target, &ports_.back()); })};
  }

  BoundDataset to_dataset(nb::handle inputs, nb::handle target) const {
    const Batch all = to_batch(inputs, target);
    return {make_dataset(all.inputs, all.target, ports_)};
  }

  /// `feed()` begins an epoch, and gives what gives its pairs and then None. It must outlive the
  /// result.
  Batches to_batches(nb::handle feed) const {
    return [this, feed] {
      const nb::gil_scoped_acquire acquired;
      const std::shared_ptr<PyObject> next(feed().release().ptr(), [](PyObject* object) {
        const nb::gil_scoped_acquire again;
        Py_DECREF(object);
      });
      return [this, next]() -> std::optional<Batch> {
        const nb::gil_scoped_acquire again;
        const nb::object pair = nb::handle(next.get())();
        if (pair.is_none()) return std::nullopt;
        // A loader may fill the same arrays again.
        Batch batch = to_batch(pair[0], pair[1]);
        for (NamedTensor& input : batch.inputs) input.tensor = input.tensor.clone();
        return Batch{batch.inputs, batch.target.clone()};
      };
    };
  }

 private:
  std::vector<Port> ports_;  ///< The model's inputs, then the target.
};

float step(BoundTrainer& self, nb::handle inputs, nb::handle target) {
  const Batch batch = self.to_batch(inputs, target);
  return call_with_imports([&] { return self.step(batch.inputs, batch.target); });
}

nb::dict gradients(BoundTrainer& self, nb::handle inputs, nb::handle target) {
  const Batch batch = self.to_batch(inputs, target);
  return to_dict(call_with_imports([&] { return self.gradients(batch.inputs, batch.target); }));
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

/// `data` is a dataset, or what `to_batches` takes. So may `validation` be, or a share, or None.
std::vector<Epoch> fit(BoundTrainer& self, nb::handle data, nb::handle validation,
                       nb::handle on_step, nb::handle settings) {
  FitOptions options{.poll = checking_signals()};
  read_attribute(settings, "epochs", options.epochs, "a whole number");
  read_attribute(settings, "batch_size", options.batch_size, "a whole number");
  read_attribute(settings, "shuffle", options.shuffle, "True or False");
  read_attribute(settings, "progress", options.progress, "True or False");
  read_attribute(settings, "resume", options.resume, "True or False");
  read_attribute(settings, "patience", options.patience, "a whole number");
  read_attribute(settings, "checkpoint", options.checkpoint, "a path");
  read_attribute(settings, "checkpoint_seconds", options.checkpoint_seconds, "a number");
  read_attribute(settings, "checkpoint_steps", options.checkpoint_steps, "a whole number");
  read_attribute(settings, "log", options.log, "a path");
  read_attribute(settings, "plot", options.plot, "a path");
  if (!on_step.is_none()) {
    options.on_step = [on_step](float loss) {
      const nb::gil_scoped_acquire acquired;
      on_step(loss);
    };
  }
  if (nb::isinstance<BoundDataset>(validation)) {
    options.validation = nb::cast<BoundDataset>(validation).data;
  } else if (nb::isinstance<nb::float_>(validation)) {
    options.validation = nb::cast<double>(validation);
  } else if (!validation.is_none()) {
    options.validation = self.to_batches(validation);
  }
  if (!nb::isinstance<BoundDataset>(data))
    return call_with_imports([&] { return self.fit(self.to_batches(data), options); });
  const SharedDataset examples = nb::cast<BoundDataset>(data).data;
  return call_with_imports([&] { return self.fit(examples, options); });
}

Evaluation evaluate(BoundTrainer& self, nb::handle data, std::optional<std::int64_t> batch_size) {
  if (!nb::isinstance<BoundDataset>(data))
    return call_with_imports([&] { return self.evaluate(self.to_batches(data)); });
  const SharedDataset examples = nb::cast<BoundDataset>(data).data;
  return call_with_imports([&] { return self.evaluate(examples, batch_size); });
}

BoundDataset open(const BoundTrainer& self, const std::filesystem::path& path, nb::handle given) {
  Preparation preparation;
  read_attribute(given, "target", preparation.target, "a name, or several");
  read_attribute(given, "columns", preparation.columns, "names");
  read_attribute(given, "classes", preparation.classes, "names");
  read_attribute(given, "image_size", preparation.image_size, "a whole number, or two");
  read_attribute(given, "mean", preparation.mean, "a number, or several");
  read_attribute(given, "standardize", preparation.standardize, "True or False");
  read_attribute(given, "std", preparation.std, "a number, or several");
  return {without_gil([&] { return self.open(path, preparation); })};
}

BoundDataset open_like(const BoundTrainer& self, const std::filesystem::path& path,
                       const BoundDataset& other) {
  Preparation same = other.data->preparation();
  same.is_validation = true;
  return {without_gil([&] { return self.open(path, same); })};
}

nb::object read_file(BoundTrainer& self, const std::filesystem::path& path) {
  const std::vector<Port> ports = self.session().tape().function("predict").inputs;
  if (ports.size() != 1) fail("a file can stand only for a model's only input");
  return to_array(without_gil(
      [&] { return read_input(path, ports[0], Preparation::from_metadata(self.metadata())); }));
}

nb::tuple take(const BoundDataset& self, const Ints& examples) {
  for (const std::int64_t example : examples) {
    if (example < 0 || example >= self.data->size())
      fail("there is no example {} among {}", example, self.data->size());
  }
  const Batch batch = without_gil([&] { return self.data->take(examples); });
  return nb::make_tuple(to_dict(batch.inputs), to_array(batch.target));
}

/// A folder's name need not be UTF-8.
nb::list classes(const BoundDataset& self) {
  nb::list names;
  for (const std::string& name : self.data->preparation().classes)
    names.append(nb::bytes(name.data(), name.size()).attr("decode")("utf-8", "surrogateescape"));
  return names;
}

std::string show(const Evaluation& self) {
  return fmt::format("Evaluation(loss={:g}, accuracy={})", self.loss,
                     self.accuracy ? fmt::format("{:g}", *self.accuracy) : "None");
}

void bind_results(nb::module_& module) {
  nb::class_<Evaluation>(module, "Evaluation", "How well a model does on some examples.")
      .def_ro("loss", &Evaluation::loss)
      .def_ro("accuracy", &Evaluation::accuracy, "From 0 to 1; None unless the loss has classes.")
      .def("__repr__", &show);

  nb::class_<Epoch>(module, "Epoch", "One pass of Trainer.fit through the examples.")
      .def_ro("number", &Epoch::number, "From 1.")
      .def_ro("loss", &Epoch::loss, "The mean over the examples.")
      .def_ro("seconds", &Epoch::seconds, "0 if it ended before the run was resumed.")
      .def_ro("step", &Epoch::step, "The updates so far.")
      .def_ro("learning_rate", &Epoch::learning_rate, "Of the last of them.")
      .def_ro("validation", &Epoch::validation)
      .def("__repr__", [](const Epoch& self) {
        return fmt::format("Epoch(number={}, loss={:g}, seconds={:.3g}{})", self.number, self.loss,
                           self.seconds,
                           self.validation ? ", validation=" + show(*self.validation) : "");
      });

  const auto prepared = [](auto member) {
    return [member](const BoundDataset& self) { return self.data->preparation().*member; };
  };
  nb::class_<BoundDataset>(module, "Dataset", "Examples in files, from Trainer.open.")
      .def("__len__", [](const BoundDataset& self) { return self.data->size(); })
      .def("take", &take, "examples"_a, "The inputs by name, and the target, of these examples.")
      .def_prop_ro("target", prepared(&Preparation::target))
      .def_prop_ro("columns", prepared(&Preparation::columns))
      .def_prop_ro("classes", &classes)
      .def_prop_ro("image_size", prepared(&Preparation::image_size))
      .def_prop_ro("mean", prepared(&Preparation::mean))
      .def_prop_ro("std", prepared(&Preparation::std));
}

}  // namespace

void bind_trainer(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> no_gil;
  bind_results(module);
  module.def("join_ranks", [] {
    const std::shared_ptr<train::Team> team = without_gil([] { return train::Team::join(); });
    return nb::make_tuple(team->rank(), team->size());
  });

  nb::class_<BoundTrainer>(module, "Trainer")
      .def(nb::init<const Tape&, const std::string&, std::int64_t, bool>(), no_gil)
      .def("distribute", &BoundTrainer::distribute, no_gil)
      .def("step", &step, "inputs"_a.none(), "target"_a.none())
      .def("gradients", &gradients, "inputs"_a.none(), "target"_a.none())
      .def("parameters", &parameters)
      .def("predict", &predict, "inputs"_a.none())
      .def("call", &call)
      .def("bind", &bind_import)
      .def("open", &open)
      .def("open_like", &open_like)
      .def("dataset", &BoundTrainer::to_dataset, "inputs"_a.none(), "target"_a.none())
      .def("evaluate", &evaluate, "data"_a, "batch_size"_a.none())
      .def("read_input", &read_file)
      .def("fit", &fit, "data"_a, "validation"_a.none(), "on_step"_a.none(), "settings"_a)
      .def("save", &BoundTrainer::save, no_gil)
      .def("export", &BoundTrainer::export_to, no_gil)
      .def("read_global",
           [](BoundTrainer& self, const std::string& name) {
             return to_array(without_gil([&] { return self.session().global(name); }));
           })
      .def_prop_ro("tape", [](BoundTrainer& self) { return self.session().tape(); })
      .def_prop_ro("steps", &BoundTrainer::steps, no_gil)
      .def_prop_rw("learning_rate", &BoundTrainer::learning_rate, &BoundTrainer::set_learning_rate,
                   no_gil);
}

}  // namespace spool::python
