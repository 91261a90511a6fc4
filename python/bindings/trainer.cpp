#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <spool/train.hpp>

#include "arguments.hpp"
#include "arrays.hpp"
#include "dataset.hpp"
#include "pickling.hpp"
#include "trace.hpp"
#include "train/team.hpp"

namespace spool::python {
namespace {

using namespace nb::literals;

/// `without_gil` for a trainer. A handler of SIGTERM often saves it, which it cannot do in the
/// midst of a step, so only Ctrl-C is heeded there.
template <class Work>
auto in_trainer(const Work& work) {
  return without_gil(work, Heeds::kCtrlC);
}

/// A trainer that takes Python's arrays.
class BoundTrainer : public Trainer {
 public:
  explicit BoundTrainer(Trainer trainer)
      : Trainer(std::move(trainer)), ports_(session().tape().function("step").inputs) {}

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

void construct_trainer(BoundTrainer* self, const Tape& tape, nb::handle device, nb::handle threads,
                       bool trap_nan) {
  SessionOptions options = session_options(device, threads);
  options.trap_nan = trap_nan;
  new (self) BoundTrainer(without_gil([&] { return Trainer(tape, options); }));
}

float step(BoundTrainer& self, nb::handle inputs, nb::handle target) {
  const Batch batch = self.to_batch(inputs, target);
  return in_trainer([&] { return self.step(batch.inputs, batch.target); });
}

nb::dict gradients(BoundTrainer& self, nb::handle inputs, nb::handle target) {
  const Batch batch = self.to_batch(inputs, target);
  return to_dict(in_trainer([&] { return self.gradients(batch.inputs, batch.target); }));
}

nb::dict parameters(BoundTrainer& self) {
  return to_dict(in_trainer([&] { return self.parameters(); }));
}

nb::list predict(BoundTrainer& self, nb::handle inputs) {
  const NamedTensors x = self.to_inputs(inputs);
  return to_list(in_trainer([&] { return self.predict(x); }));
}

nb::list call_function(BoundTrainer& self, nb::handle name, const nb::args& by_position,
                       const nb::kwargs& by_name) {
  const Signature function = self.session().tape().function(to_name(name));
  const NamedTensors given = to_inputs(by_position, by_name, function.inputs);
  return to_list(in_trainer([&] { return self.session().call(function.name, given); }));
}

void bind_import(BoundTrainer& self, const std::string& name, nb::handle function) {
  const Session::Import import = to_session_import(function, self.session().tape(), name);
  without_gil([&] { self.session().bind(name, import); });
}

/// `data` is a dataset, or what `to_batches` takes. So may `validation` be, or a share, or None.
std::vector<Epoch> fit(BoundTrainer& self, nb::handle data, nb::handle validation,
                       nb::handle on_step, nb::handle settings) {
  FitOptions options{.poll = signal_checker()};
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
    return in_trainer([&] { return self.fit(self.to_batches(data), options); });
  const SharedDataset examples = nb::cast<BoundDataset>(data).data;
  return in_trainer([&] { return self.fit(examples, options); });
}

Evaluation evaluate_on(BoundTrainer& self, nb::handle data,
                       std::optional<std::int64_t> batch_size) {
  if (!nb::isinstance<BoundDataset>(data))
    return in_trainer([&] { return self.evaluate(self.to_batches(data)); });
  const SharedDataset examples = nb::cast<BoundDataset>(data).data;
  return in_trainer([&] { return self.evaluate(examples, batch_size); });
}

BoundDataset open_files(const BoundTrainer& self, const std::filesystem::path& path,
                        nb::handle given) {
  const Preparation preparation = to_preparation(given);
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

std::string show_evaluation(const Evaluation& self) {
  return fmt::format("Evaluation(loss={:g}, accuracy={})", self.loss,
                     self.accuracy ? fmt::format("{:g}", *self.accuracy) : "None");
}

void bind_results(nb::module_& module) {
  picklable(nb::class_<Evaluation>(module, "Evaluation", "How well a model does on some examples."),
            &Evaluation::loss, &Evaluation::accuracy)
      .def_ro("loss", &Evaluation::loss)
      .def_ro("accuracy", &Evaluation::accuracy, "From 0 to 1; None unless the loss has classes.")
      .def("__repr__", &show_evaluation);

  picklable(nb::class_<Epoch>(module, "Epoch", "One pass of Trainer.fit through the examples."),
            &Epoch::number, &Epoch::loss, &Epoch::seconds, &Epoch::step, &Epoch::learning_rate,
            &Epoch::validation)
      .def_ro("number", &Epoch::number, "From 1.")
      .def_ro("loss", &Epoch::loss, "The mean over the examples.")
      .def_ro("seconds", &Epoch::seconds, "0 if it ended before the run was resumed.")
      .def_ro("step", &Epoch::step, "The updates so far.")
      .def_ro("learning_rate", &Epoch::learning_rate, "Of the last of them.")
      .def_ro("validation", &Epoch::validation)
      .def("__repr__", [](const Epoch& self) {
        return fmt::format(
            "Epoch(number={}, loss={:g}, seconds={:.3g}{})", self.number, self.loss, self.seconds,
            self.validation ? ", validation=" + show_evaluation(*self.validation) : "");
      });
}

}  // namespace

void bind_trainer(nb::module_& module) {
  bind_results(module);
  module.def("join_ranks", [] {
    const std::shared_ptr<train::Team> team = without_gil([] { return train::Team::join(); });
    return nb::make_tuple(team->rank(), team->size());
  });

  nb::class_<BoundTrainer>(module, "Trainer")
      .def("__init__", &construct_trainer, "tape"_a, "device"_a.none(), "threads"_a.none(),
           "trap_nan"_a)
      .def("cancel", [](BoundTrainer& self) { self.cancel(); })
      .def("distribute", [](BoundTrainer& self) { in_trainer([&] { self.distribute(); }); })
      .def("step", &step, "inputs"_a.none(), "target"_a.none())
      .def("gradients", &gradients, "inputs"_a.none(), "target"_a.none())
      .def("parameters", &parameters)
      .def("predict", &predict, "inputs"_a.none())
      .def("call", &call_function)
      .def("bind", &bind_import)
      .def("open", &open_files)
      .def("open_like", &open_like)
      .def("dataset", &BoundTrainer::to_dataset, "inputs"_a.none(), "target"_a.none())
      .def("evaluate", &evaluate_on, "data"_a, "batch_size"_a.none())
      .def("read_input", &read_file)
      .def("fit", &fit, "data"_a, "validation"_a.none(), "on_step"_a.none(), "settings"_a)
      .def("save", [](BoundTrainer& self,
                      const std::filesystem::path& path) { in_trainer([&] { self.save(path); }); })
      .def("export",
           [](BoundTrainer& self, const std::filesystem::path& path) {
             in_trainer([&] { self.export_to(path); });
           })
      .def_prop_ro("tape", [](BoundTrainer& self) { return self.session().tape(); })
      .def_prop_ro(
          "steps",
          [](const BoundTrainer& self) { return without_gil([&] { return self.steps(); }); })
      .def_prop_rw(
          "learning_rate",
          [](const BoundTrainer& self) {
            return without_gil([&] { return self.learning_rate(); });
          },
          [](BoundTrainer& self, float rate) {
            without_gil([&] { self.set_learning_rate(rate); });
          });
}

}  // namespace spool::python
