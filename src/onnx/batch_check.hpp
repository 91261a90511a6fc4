// The test that a model whose batch was freed still computes the same.
#pragma once

#include <spool/compile.hpp>

#include "onnx/model.hpp"

namespace spool::onnx {

/// Where the batch is in a value, whose elements are as those of `[outer, batch, stride]`.
struct Place {
  std::int64_t outer = 1;
  std::int64_t stride = 1;
};

/// A value that has the same name in both models.
struct Probe {
  std::string name;
  Place place;
  std::string node;  ///< What a refusal calls its maker.
};

struct Batch {
  std::string symbol;
  std::int64_t size;  ///< In the fixed model.
  /// Values for the other free sizes. Places are measured with these.
  std::map<std::string, std::int64_t> dims;
};

/// Runs `freed` on a few seeded examples at once, and `fixed` on them in its own batches, both as
/// in inference. Refuses at the first probe that differs. Of a large value it compares a sample.
void check_examples(const Model& fixed, const Model& freed, const Batch& batch,
                    const std::vector<Probe>& probes, CompileOptions options);

}  // namespace spool::onnx
