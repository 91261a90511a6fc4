// Any bytes as an ONNX file with data beside it: trained in one of four ways, and exported.
#include <spool/model_session.hpp>
#include <spool/train.hpp>

#include "fuzz/fuzzing.hpp"

namespace spool::testing {
namespace {

TrainOptions way_of(std::size_t number) {
  switch (number) {
    case 0: return {.loss = "mse", .optimizer = SGD()};
    case 1: return {.loss = "l1", .trainable = {"*[wW]*"}};
    case 2: return {.new_head = 3};
    default: return {.loss = "mse", .lora = Lora{.rank = 2}};
  }
}

}  // namespace

void fuzz(std::span<const std::byte> bytes) {
  // The tests' own models have this name for their data.
  static const auto kData = scratch_file("weights.bin", std::vector(4096, std::byte{0x1e}));
  const std::filesystem::path model = scratch_file("model.onnx", bytes);
  const std::size_t way = bytes.size() % 5;
  if (way == 4) {  // The names of its ports meet patterns.
    ModelSession(model, {.threads = 1, .state = {{"*_out", "*_in"}}}).reset();
    return;
  }
  const Tape tape = compile_training(model, way_of(way));
  Trainer trainer(tape, {.threads = 1});
  trainer.export_to(scratch_file("tuned.onnx", {}));
  exercise(tape);
}

}  // namespace spool::testing
