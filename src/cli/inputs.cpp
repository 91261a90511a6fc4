#include "cli/inputs.hpp"

#include <spool/data.hpp>
#include <spool/dataset.hpp>

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "inspect/seeded_inputs.hpp"
#include "inspect/stand_ins.hpp"
#include "onnx/model_tape.hpp"

namespace spool::cli {

Options device_options(SessionOptions& session) {
  return {
      {"--device", "NAME", &session.device, "Where to run (default: cpu)"},
      {"--threads", "N", &session.threads, "How many threads to use (default: one for each core)"},
  };
}

Options Call::options() {
  return Options{
             model_option(model),
             {"--inputs", "IN.npz", &archive, "The inputs by name, in an npz or safetensors file"},
             {"--input", "NAME=FILE", &files, "One input, from an array, an image or a table"},
             {"--function", "NAME", &function,
              "The function of the tape to call (default: predict)"},
             {"--state", "OUTPUT=INPUT", &session.state,
              "Results that are fed back, as in 'present.*=past_key_values.*'; they start empty"},
         } +
         device_options(session);
}

NamedTensors Call::read_inputs(const ModelSession& model_session) const {
  if (archive.ends_with(".npy"))
    fail("{} is one array, without a name; give it as --input NAME=FILE", quote(archive));
  NamedTensors inputs;
  if (!archive.empty())
    inputs = archive.ends_with(".safetensors") ? read_safetensors(archive) : read_npz(archive);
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

Tape Call::tape_for(ModelSession& model_session, NamedTensors& inputs) const {
  Tape tape = function == "predict" ? onnx::tape_for(model_session, inputs) : model_session.tape();
  for (NamedTensor& state : first_state(tape, function, inputs, session.state))
    inputs.push_back(std::move(state));
  return tape;
}

void Call::refuse_to_replace(const std::string& path) const {
  check_spares_model(path, model);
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
  const Tape tape = [&] {
    try {
      return model_session.tape();
    } catch (const NeedsBinding& needs) {
      fail("{}\nSeeded inputs cannot decide that; give --inputs.", needs.what());
    }
  }();
  const Signature signature = tape.function(function);
  const Seeding seeding{dims, default_size, state_inputs(tape, session.state)};
  check_dims({&signature, 1}, seeding);
  return seeded_inputs(signature, seeding);
}

}  // namespace spool::cli
