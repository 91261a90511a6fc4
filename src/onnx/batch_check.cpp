#include "onnx/batch_check.hpp"

#include <spool/ops.hpp>

#include <cmath>

#include "compiler/inference.hpp"
#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/scalar.hpp"
#include "graph/trace.hpp"
#include "onnx/import.hpp"

namespace spool::onnx {
namespace {

/// At most `most` of the positions along an axis, the first and the last among them.
Value sample(const Value& x, std::int64_t axis, std::int64_t most) {
  const std::int64_t size = x.size(axis).value();
  if (size <= most) return x;
  std::vector<std::int64_t> positions{0, size - 1};
  while (std::ssize(positions) < most) {
    const std::uint64_t bits = mix(mix(0, "sample"), positions.size());
    positions.push_back(static_cast<std::int64_t>(bits % static_cast<std::uint64_t>(size)));
  }
  return take(x, constant(view(positions, {most})), axis);
}

/// The model with an output `[outer, batch, stride]` for each probe, and no other.
Graph probed(Model model, const std::vector<Probe>& probes, const CompileOptions& options) {
  model.graph.outputs.clear();
  for (const Probe& probe : probes) model.graph.outputs.push_back({probe.name});
  Graph graph = for_inference(import_model(model, options));
  const Trace trace(graph);
  for (std::size_t i = 0; i < probes.size(); ++i) {
    const auto [outer, stride] = probes[i].place;
    const Value rows = reshape(graph.outputs[i].value, {outer, graph.inputs[0].size(0), stride});
    graph.outputs[i] = {fmt::format("probe {}", i), sample(sample(rows, 2, 256), 0, 16)};
  }
  return trace.finish(graph);
}

/// Floats are positive. Others are 0 or 1 and begin with 1, so they pass for indices and for masks.
NamedTensors examples(const Values& inputs, std::int64_t first, std::int64_t count) {
  NamedTensors tensors;
  for (const Value& input : inputs) {
    Type type = input.type();
    type.axes[0].size = count;
    Tensor tensor = Tensor::uninitialized(type.dtype, type.shape());
    const std::int64_t width = tensor.count() / count;
    const std::uint64_t seed = mix(0, input.name());
    for (std::int64_t i = 0; i < tensor.count(); ++i) {
      const std::uint64_t bits = mix(seed, static_cast<std::uint64_t>(first * width + i));
      const double real = static_cast<double>(bits >> 11) * 0x1p-53;
      const double flag = real < 0.5 || (width > 1 && i % width == 0) ? 1 : 0;
      store(type.dtype, tensor.mutable_bytes(), i,
            Scalar::of(type.dtype, is_float(type.dtype) ? real : flag));
    }
    tensors.push_back({input.name(), tensor});
  }
  return tensors;
}

std::vector<double> example_of(const Tensor& rows, std::int64_t example) {
  const Shape& shape = rows.shape();
  std::vector<double> elements;
  for (std::int64_t outer = 0; outer < shape[0]; ++outer) {
    const std::int64_t start = (outer * shape[1] + example) * shape[2];
    for (std::int64_t i = start; i < start + shape[2]; ++i)
      elements.push_back(load(rows.dtype(), rows.bytes(), i).to_double(rows.dtype()));
  }
  return elements;
}

/// To within rounding, since kernels may sum in another order for another size.
bool agree(const std::vector<double>& a, const std::vector<double>& b, DType dtype) {
  double largest = 0;
  for (const double x : a) largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
  const double share = !is_float(dtype) ? 0 : info(dtype).bits < 32 ? 3e-2 : 1e-3;
  return std::ranges::equal(a, b, [&](double x, double y) {
    return x == y || std::abs(x - y) <= share * largest || (std::isnan(x) && std::isnan(y));
  });
}

}  // namespace

void check_examples(const Model& fixed, const Model& freed, const Batch& batch,
                    const std::vector<Probe>& probes, CompileOptions options) {
  options.dims = batch.dims;
  // The last examples of the fixed batches, so that they are in other positions and other company.
  const std::int64_t count = batch.size == 3 ? 2 : 3;
  const std::int64_t batches = (count + batch.size - 1) / batch.size;
  const std::int64_t first = batches * batch.size - count;
  const Graph original = probed(fixed, probes, options);
  const NamedTensors together =
      Session(compile(probed(freed, probes, options))).run(examples(original.inputs, first, count));
  Session session(compile(original));
  std::vector<NamedTensors> apart;
  for (std::int64_t start = 0; start < first + count; start += batch.size)
    apart.push_back(session.run(examples(original.inputs, start, batch.size)));

  for (std::size_t i = 0; i < probes.size(); ++i) {
    for (std::int64_t example = first; example < first + count; ++example) {
      const Tensor& wanted = apart[static_cast<std::size_t>(example / batch.size)][i].tensor;
      if (!agree(example_of(wanted, example % batch.size),
                 example_of(together[i].tensor, example - first), wanted.dtype()))
        fail("{} gives an example other numbers in a batch of another size", probes[i].node);
    }
  }
}

}  // namespace spool::onnx
