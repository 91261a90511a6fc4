// What goes into a training tape: optimisers, losses and the like, and compiling it.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <spool/training_tape.hpp>

#include "arguments.hpp"
#include "arrays.hpp"
#include "pickling.hpp"
#include "trace.hpp"
#include "train/pattern.hpp"

namespace spool::python {
namespace {

using namespace nb::literals;

template <class Kind>
void bind_adam(nb::module_& module, const char* name, const char* doc) {
  using Betas = std::pair<double, double>;
  const auto betas_of = [](const Kind& self) { return Betas(self.beta1, self.beta2); };
  const auto make = [](Kind* self, double lr, Betas betas, double eps, double weight_decay) {
    new (self) Kind{lr, betas.first, betas.second, eps, weight_decay};
  };
  const Kind defaults;
  picklable(nb::class_<Kind>(module, name, doc), &Kind::lr, &Kind::beta1, &Kind::beta2, &Kind::eps,
            &Kind::weight_decay)
      .def("__init__", make, "lr"_a = defaults.lr, nb::kw_only(), "betas"_a = betas_of(defaults),
           "eps"_a = defaults.eps, "weight_decay"_a = defaults.weight_decay)
      .def_ro("lr", &Kind::lr)
      .def_prop_ro("betas", betas_of)
      .def_ro("eps", &Kind::eps)
      .def_ro("weight_decay", &Kind::weight_decay);
}

void bind_optimizers(nb::module_& module) {
  const SGD defaults;
  picklable(nb::class_<SGD>(module, "SGD", "Stochastic gradient descent, as torch.optim.SGD."),
            &SGD::lr, &SGD::momentum, &SGD::weight_decay, &SGD::nesterov)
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

constexpr std::string_view kNumber = "a number";
constexpr std::string_view kCount = "a whole number";
constexpr std::string_view kPatterns = "patterns of names";

/// `function` takes the tensors of the model's inputs and of its outputs, by name, and the target.
CustomLoss to_custom_loss(nb::handle function, nb::handle target) {
  const auto call = [function](const Graph& model, const Value& wanted) {
    const nb::gil_scoped_acquire acquired;
    nb::dict inputs;
    nb::dict outputs;
    for (const Value& input : model.inputs) inputs[input.name().c_str()] = Held(input);
    for (const auto& [name, value] : model.outputs) outputs[name.c_str()] = Held(value);
    try {
      return from_python<Value>(function(inputs, outputs, Held(wanted)));
    } catch (const nb::python_error& error) {
      // The compiler may answer a refusal by trying again with the batch fixed.
      if (!error.matches(nb::module_::import_("spool._core").attr("Error"))) throw;
      throw Error(nb::str(error.value()).c_str());
    }
  };
  return {call, to_type(target)};
}

Loss to_loss(nb::handle settings) {
  const nb::object loss = settings.attr("loss");
  if (nb::isinstance<nb::str>(loss)) return to_name(loss);
  if (nb::isinstance<nb::callable>(loss)) return to_custom_loss(loss, settings.attr("target"));
  CrossEntropy classes;
  read_attribute(loss, "weight", classes.weight, "a number for each class");
  read_attribute(loss, "ignore_index", classes.ignore_index, kCount);
  read_attribute(loss, "label_smoothing", classes.label_smoothing, kNumber);
  read_attribute(loss, "probabilities", classes.probabilities, "True or False");
  return classes;
}

/// From `_settings.Settings`, which must outlive the result.
TrainOptions to_options(nb::handle settings) {
  TrainOptions options{to_loss(settings)};
  std::int64_t seed = 0;
  read_attribute(settings, "optimizer", options.optimizer, "a spool.SGD, Adam or AdamW");
  read_attribute(settings, "trainable", options.trainable, kPatterns);
  read_attribute(settings, "seed", seed, kCount);
  options.seed = static_cast<std::uint64_t>(seed);
  options.class_axis = from_python<AxisRef>(settings.attr("class_axis"));
  read_attribute(settings, "clip_value", options.clip_value, kNumber);
  read_attribute(settings, "clip_norm", options.clip_norm, kNumber);
  read_attribute(settings, "accumulate", options.accumulate, kCount);
  read_attribute(settings, "new_head", options.new_head, "the number of its outputs");

  const nb::object schedule = settings.attr("schedule");
  read_attribute(schedule, "decay", options.schedule.decay, "a name");
  read_attribute(schedule, "warmup", options.schedule.warmup, kNumber);
  read_attribute(schedule, "steps", options.schedule.steps, kCount);
  read_attribute(schedule, "floor", options.schedule.floor, kNumber);
  if (const nb::object given = settings.attr("lora"); !given.is_none()) {
    Lora& lora = options.lora.emplace();
    read_attribute(given, "rank", lora.rank, kCount);
    read_attribute(given, "alpha", lora.alpha, kNumber);
    read_attribute(given, "targets", lora.targets, kPatterns);
  }
  return options;
}

Tape compile_onnx(const Source& source, const nb::dict& dims, const nb::dict& constants,
                  const nb::dict& inputs, nb::handle settings) {
  TrainOptions options = to_options(settings);
  options.compile = to_compile_options(dims, true, constants, inputs);
  return use_source(source, [&](const auto& model) { return compile_training(model, options); });
}

Tape compile_graph(const Graph& model, const ByName<Graph>& functions, nb::handle settings) {
  TrainOptions options = to_options(settings);
  for (const auto& [name, graph] : functions) options.functions.push_back({name, graph});
  return without_gil([&] { return compile_training(model, options); });
}

std::vector<std::string> fitting(const std::string& pattern, std::vector<std::string> names) {
  const train::Pattern wanted(pattern, names);
  std::erase_if(names, [&](const std::string& name) { return !wanted.fits(name); });
  return names;
}

}  // namespace

void bind_training_options(nb::module_& module) {
  bind_optimizers(module);
  module.def("compile_training", &compile_onnx);
  module.def("compile_graph_for_training", &compile_graph);
  module.def("fitting", &fitting);
}

}  // namespace spool::python
