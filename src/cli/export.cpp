#include <spool/train.hpp>

#include "cli/command.hpp"

namespace spool::cli {
namespace {

struct Export {
  std::string run_path;
  std::string output;

  Options options() {
    return {{"RUN", "", &run_path, "A checkpoint, as `spool train` writes it"},
            {"-o,--output", "OUT", &output, "A .tape, .onnx or .safetensors file", true}};
  }

  void run() const { Trainer::load(run_path).export_to(output); }
};

}  // namespace

Command export_command() {
  return make_command<Export>("export", "Write a trained model for inference");
}

}  // namespace spool::cli
