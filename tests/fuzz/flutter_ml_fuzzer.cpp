// A flutter_ml recording, which begins with '[', is listed and compiled. Anything else is one of
// its tapes, which is listed and run on small tensors.
#include <cstring>

#include "core/error.hpp"
#include "flutter_ml/compile.hpp"
#include "flutter_ml/executor.hpp"
#include "flutter_ml/listing.hpp"
#include "flutter_ml/recording.hpp"
#include "fuzz/fuzzing.hpp"

namespace spool::testing {
namespace {

/// A name's first letter picks its shape: "a" is [2, 2].
Tensor tensor_called(std::string_view name) {
  const std::array<Shape, 8> shapes{Shape{1, 2, 2}, {2, 2}, {2}, {}, {2, 3}, {3, 2}, {4}, {0, 2}};
  Tensor tensor = Tensor::uninitialized(
      DType::kF32, shapes[static_cast<unsigned char>(name.front()) % shapes.size()]);
  auto count = static_cast<unsigned char>(name.back());
  for (float& element : tensor.mutable_values<float>()) element = static_cast<float>(count++ % 3);
  return tensor;
}

void run_script(std::span<const std::byte> bytes) {
  const flutter_ml::Script script = flutter_ml::read_script(bytes);
  flutter_ml::Executor executor({.threads = 1});
  for (const std::string_view name : script.names) {
    if (!name.empty() && !name.ends_with("_grad")) executor.load(name, tensor_called(name));
  }
  try {
    executor.run(script);
  } catch (const Error&) {
    if (script.instructions.size() > 128) throw;  // It may have passed a limit half way.
    for (const std::string_view name : executor.names()) {
      const Tensor before = tensor_called(name);
      require(before.count() == 0 || std::memcmp(executor.retrieve(name).bytes(), before.bytes(),
                                                 before.byte_size()) == 0,
              "a refused tape changes nothing");
    }
    throw;
  }
  executor.run(script);  // From the cache, on its own results.
}

}  // namespace

void fuzz(std::span<const std::byte> bytes) {
  flutter_ml::list(bytes, Paint(), [](const std::string&) {});
  if (!flutter_ml::looks_like_recording(bytes)) return run_script(bytes);
  exercise(flutter_ml::compile_recording(bytes, {}, {}));
}

}  // namespace spool::testing
