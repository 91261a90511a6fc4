#include "cli/inputs.hpp"

#include <spool/data.hpp>
#include <spool/dataset.hpp>

#include <algorithm>
#include <random>
#include <set>

#include "cli/bindings.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/memory.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"

namespace spool::cli {
namespace {

Shape bound_shape(const Port& port, const Dims& dims, std::int64_t default_size) {
  Shape shape = port.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= 0) continue;
    const auto given = dims.find(port.size_names[axis]);
    shape[axis] = given == dims.end() ? default_size : given->second;
  }
  return shape;
}

Tensor random_tensor(DType dtype, const Shape& shape, std::mt19937& random) {
  if (byte_size(dtype, shape) > limit_of(Limit::kMemory))
    fail("{}{} will not fit in memory", dtype, shape);
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const double from_0_to_2 = static_cast<double>(random()) * 0x1p-31;
    store(dtype, tensor.mutable_bytes(), i,
          Scalar::of(dtype, is_float(dtype) ? from_0_to_2 - 1 : std::floor(from_0_to_2)));
  }
  return tensor;
}

}  // namespace

Option model_option(std::string& path) { return {"MODEL", "", &path, "A tape or an ONNX file"}; }

Options device_options(SessionOptions& session) {
  return {
      {"--device", "NAME", &session.device, "Where to run (default: cpu)"},
      {"--threads", "N", &session.threads, "How many threads to use (default: one for each core)"},
  };
}

Options Call::options() {
  return Options{
             model_option(model),
             {"--inputs", "IN.npz", &archive, "The inputs, by name"},
             {"--input", "NAME=FILE", &files, "One input, from an array, an image or a table"},
             {"--function", "NAME", &function,
              "The function of the tape to call (default: predict)"},
         } +
         device_options(session);
}

NamedTensors Call::read_inputs(const ModelSession& model_session) const {
  NamedTensors inputs = archive.empty() ? NamedTensors() : read_npz(archive);
  std::erase_if(inputs, [&](const NamedTensor& input) { return files.contains(input.name); });
  const Preparation preparation = Preparation::from_metadata(model_session.metadata());
  const std::vector<ModelPort>& ports = model_session.inputs();
  for (const auto& [given, file] : files) {
    const bool is_array = std::filesystem::path(file).extension() == ".npy";
    // Exporters make up the names of inputs, so a lone image or table may go by any.
    const bool is_lone = ports.size() == 1 && files.size() == 1 && function == "predict";
    const std::string name = is_lone && !is_array ? ports[0].name : given;
    const auto port = std::ranges::find(ports, name, &Port::name);
    if (port == ports.end() && !is_array && function == "predict")
      fail("the model has no input {}; it has {}", quote(name), quote_names(ports));
    const bool stays =
        port == ports.end() || !port->has_rank || (is_array && preparation == Preparation());
    inputs.push_back({name, stays ? read_npy(file) : read_input(file, *port, preparation)});
  }
  return inputs;
}

void Call::refuse_to_replace(const std::string& path) const {
  check_differs(path, model, "the model");
  check_differs(path, archive, "the input");
  for (const auto& [name, file] : files) check_differs(path, file, "the input");
}

std::string SeededCall::on_seeded_inputs() const {
  return fmt::format("on seeded inputs, with {} for each free size that no --dim gives",
                     default_size);
}

Options SeededCall::options() {
  return Call::options() +
         Options{{"--dim", "NAME=SIZE", &dims,
                  "A free size of the seeded inputs used when none are given (default: 1)"}};
}

NamedTensors SeededCall::inputs_for(const ModelSession& model_session) const {
  if (has_inputs()) {
    if (!dims.empty()) fail("--dim sizes the seeded inputs, so it cannot go with given ones");
    return read_inputs(model_session);
  }
  const Signature signature = [&] {
    try {
      return model_session.tape().function(function);
    } catch (const NeedsBinding& needs) {
      fail("{}\nSeeded inputs cannot decide that; give --inputs.", needs.what());
    }
  }();
  check_dims({&signature, 1}, dims);
  return seeded_inputs(signature, dims, default_size);
}

void check_dims(std::span<const Signature> functions, const Dims& dims) {
  std::set<std::string> free;
  for (const Signature& function : functions) {
    for (const Port& input : function.inputs) {
      free.insert(input.size_names.begin(), input.size_names.end());
    }
  }
  free.erase("");
  for (const auto& [name, size] : dims) {
    if (free.contains(name)) continue;
    fail("no input has a free size {}; they have {}", quote(name),
         free.empty() ? "none" : join(free, quote));
  }
}

NamedTensors seeded_inputs(const Signature& function, const Dims& dims, std::int64_t default_size) {
  std::mt19937 random;
  NamedTensors inputs;
  for (const Port& port : function.inputs) {
    const auto make = [&] {
      return random_tensor(port.dtype, bound_shape(port, dims, default_size), random);
    };
    inputs.push_back({port.name, with_context("input " + quote(port.name), make)});
  }
  return inputs;
}

}  // namespace spool::cli
