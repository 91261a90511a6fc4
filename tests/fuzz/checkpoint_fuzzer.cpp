// Changes a small checkpoint that is in mid-run, and then resumes, reads data for and exports it.
//
// A line KEY=VALUE sets metadata, or the i64 global of that name; KEY alone removes metadata. What
// follows a zero byte is laid over the ONNX source, by exclusive or.
#include <spool/spool.hpp>

#include <charconv>

#include "compiler/pipeline.hpp"
#include "core/cancel.hpp"
#include "fuzz/fuzzing.hpp"
#include "train/names.hpp"
#include "train/trainer_state.hpp"

namespace spool::testing {
namespace {

const SessionOptions kOneThread{.threads = 1};

Batch all_examples() {
  constexpr std::int64_t kCount = 12;
  std::vector<float> features;
  std::vector<std::int64_t> labels;
  for (std::int64_t i = 0; i < 2 * kCount; ++i) features.push_back(static_cast<float>(i % 5));
  for (std::int64_t i = 0; i < kCount; ++i) labels.push_back(i % 2);
  return {{{"x", view(features, {kCount, 2}).clone()}}, view(labels, {kCount}).clone()};
}

SharedDataset dataset() { return make_dataset(all_examples().inputs, all_examples().target); }

Batches three_batches() {
  return [] {
    return [left = 3]() mutable { return left-- > 0 ? all_examples() : std::optional<Batch>(); };
  };
}

template <class Work>
void unless_refused(const Work& work) {
  try {
    work();
  } catch (const Error&) {
  }
}

/// Stops after four updates.
FitOptions briefly() {
  return {.progress = false,
          .on_step =
              [left = 4](float) mutable {
                if (--left == 0) fail("that is enough");
              },
          .validation = dataset(),
          .checkpoint = scratch_file("run.tape", {}),
          .log = scratch_file("log.csv", {}),
          .plot = scratch_file("curves.svg", {}),
          .resume = true};
}

tape::Program make_checkpoint() {
  const CancelShield shield;
  Trainer trainer(nn::Linear(nullptr, "out", 2, 2).trace(input("x", "f32[batch, 2]")),
                  {.schedule = {.decay = "cosine"}, .accumulate = 2}, kOneThread);
  FitOptions options = briefly();
  options.epochs = 3;
  options.batch_size = 2;
  options.patience = 2;
  options.resume = false;
  unless_refused([&] { trainer.fit(dataset(), options); });
  require(trainer.steps() == 4, "the first run has four steps");
  return train::program_of(Tape::load(options.checkpoint));
}

void change(tape::Program& program, std::string_view line) {
  const std::size_t equals = line.find('=');
  const std::string key(line.substr(0, equals));
  if (equals == std::string_view::npos) {
    program.metadata.erase(key);
    return;
  }
  const std::string_view value = line.substr(equals + 1);
  const auto global = std::ranges::find(program.globals, key, &tape::Stored::name);
  if (global == program.globals.end()) {
    program.metadata[key] = value;
    return;
  }
  std::int64_t number = 0;
  std::from_chars(value.data(), value.data() + value.size(), number);
  global->elements = Tensor::scalar(number);
}

void damage_source(tape::Program& program, std::span<const std::byte> mask) {
  const auto source = std::ranges::find(program.constants, DType::kU8, &tape::Stored::dtype);
  require(source != program.constants.end(), "the checkpoint has its source");
  source->elements = source->elements.clone();
  for (std::size_t i = 0; i < std::min(mask.size(), source->elements.byte_size()); ++i)
    source->elements.mutable_bytes()[i] ^= mask[i];
}

}  // namespace

void fuzz(std::span<const std::byte> bytes) {
  static const tape::Program kCheckpoint = make_checkpoint();
  tape::Program program = kCheckpoint;
  const std::string_view lines = text_of(bytes).substr(0, text_of(bytes).find('\0'));
  for (std::size_t start = 0, end = 0; start < lines.size(); start = end + 1) {
    end = std::min(lines.find('\n', start), lines.size());
    change(program, lines.substr(start, end - start));
  }
  const bool damages_source = lines.size() < bytes.size();
  if (damages_source) damage_source(program, bytes.subspan(lines.size() + 1));

  Trainer trainer(make_tape(program), kOneThread);
  unless_refused([&] { trainer.fit(dataset(), briefly()); });
  unless_refused([&] { trainer.fit(three_batches(), briefly()); });
  unless_refused([&] { trainer.step(all_examples().inputs, all_examples().target); });
  unless_refused([&] {
    constexpr std::string_view kTable = "a,b,kind\n1,2,cat\n3,4,dog\n";
    trainer.evaluate(trainer.open(scratch_file("table.csv", std::as_bytes(std::span(kTable)))));
  });
  for (const char* name : {"model.onnx", "model.safetensors"})
    unless_refused([&] { trainer.export_to(scratch_file(name, {})); });

  // This one compiles, which is slow.
  if (!damages_source && !program.metadata.contains(train::kFurtherFunctions)) return;
  const std::filesystem::path exported = scratch_file("model.tape", {});
  trainer.export_to(exported);
  bool loads = false;
  unless_refused([&] { loads = Tape::load(exported).handle() != nullptr; });
  require(loads, "an export can be loaded");
}

}  // namespace spool::testing
