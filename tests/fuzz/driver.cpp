// Between libFuzzer and a target.
#include <cstdlib>
#include <fstream>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "core/scalar.hpp"
#include "devices/cpu/thread_pool.hpp"
#include "devices/stopwatch.hpp"
#include "fuzz/fuzzing.hpp"
#include "support/scratch.hpp"

namespace spool::testing {
namespace {

/// Slow inputs would starve the search. So work that never polls is what shows up as a hang.
class Deadline final : CancelScope {
 public:
  explicit Deadline(double seconds) : seconds_(seconds) {}

 private:
  bool is_cancelled() override { return watch_.seconds() > seconds_; }

  double seconds_;
  Stopwatch watch_;
};

/// Each free size is `free`. Integers are 0 and 1, which suits indices.
Tensor made_up(const Port& port, std::int64_t free) {
  Shape shape = port.shape;
  std::ranges::replace(shape, -1, free);
  if (byte_size(port.dtype, shape) > 1 << 20) fail("it is too large to be worth trying");
  Tensor tensor = Tensor::uninitialized(port.dtype, shape);
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const double value = is_float(port.dtype) ? static_cast<double>(i % 7) / 4 - 0.5
                                              : static_cast<double>((i + free) % 2);
    store(port.dtype, tensor.mutable_bytes(), i, Scalar::of(port.dtype, value));
  }
  return tensor;
}

void call_each(const Tape& tape, const SessionOptions& options) {
  Session session(tape, options);
  for (const Signature& import : tape.imports()) {
    session.bind(import.name, [import](const std::vector<Tensor>&) {
      std::vector<Tensor> results;
      for (const Port& port : import.outputs) results.push_back(made_up(port, 2));
      return results;
    });
  }
  constexpr std::size_t kMostFunctions = 6;
  std::vector<Signature> functions = tape.functions();
  functions.resize(std::min(functions.size(), kMostFunctions));
  for (const Signature& function : functions) {
    for (const std::int64_t free : {3, 2}) {
      try {
        NamedTensors inputs;
        for (const Port& port : function.inputs) {
          if (std::ranges::count(options.state, port.name,
                                 [](const auto& link) { return link.second; }) == 0)
            inputs.push_back({port.name, made_up(port, free)});
        }
        const Deadline deadline(0.05);
        for (const NamedTensor& result : session.call(function.name, inputs))
          result.tensor.clone();  // The sanitizer sees whether all of it can be read.
      } catch (const Error&) {
      } catch (const Cancelled&) {
      }
    }
  }
}

/// Feeds each result back to the first free input that it could fit.
std::map<std::string, std::string> guess_state(const Signature& function) {
  std::map<std::string, std::string> state;
  std::vector<Port> inputs = function.inputs;
  for (const Port& output : function.outputs) {
    const auto fitting = std::ranges::find_if(inputs, [&](const Port& input) {
      return input.dtype == output.dtype && input.shape == output.shape;
    });
    if (fitting == inputs.end()) continue;
    state[output.name] = fitting->name;
    inputs.erase(fitting);
  }
  return state;
}

}  // namespace

void require(bool condition, std::string_view what) {
  if (condition) return;
  fmt::print(stderr, "finding: {}\n", what);
  std::abort();
}

std::filesystem::path scratch_file(std::string_view name, std::span<const std::byte> bytes) {
  static const ScratchDirectory folder;
  const std::filesystem::path path = folder / name;
  std::filesystem::remove(path);  // It may still be mapped.
  std::ofstream(path, std::ios::binary) << text_of(bytes);
  return path;
}

void exercise(const Tape& tape) {
  SessionOptions options{.threads = 1, .max_memory = 8 << 20, .max_steps = 300};
  for (const char* device : {"reference", "cpu"}) {
    options.device = device;
    call_each(tape, options);
  }
  if (tape.functions().empty()) return;
  options.threads = 2;
  options.state = guess_state(tape.functions()[0]);
  options.trap_nan = options.state.empty();
  call_each(tape, options);
}

}  // namespace spool::testing

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  // Otherwise each input would start workers, and wait for them to end.
  static const auto pool = spool::cpu::ThreadPool::shared(2);
  spool::set_limit("max_memory", 64 << 20);
  spool::set_limit("max_decompressed_size", 16 << 20);
  spool::set_limit("max_nodes", 5000);
  spool::set_limit("max_steps", 2000);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    const spool::testing::Deadline deadline(2);
    spool::testing::fuzz(std::as_bytes(std::span(data, size)));
  } catch (const spool::Error&) {
  } catch (const spool::Cancelled&) {
  }
  return 0;
}
