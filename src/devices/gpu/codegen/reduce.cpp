// Reductions. A group folds a part of the elements for a few results; if there are several parts, a
// second pass folds those. How the work is cut depends on the sizes alone, so the order is fixed.
#include "devices/gpu/codegen/reduce.hpp"

#include "core/memory.hpp"
#include "devices/gpu/codegen/folding.hpp"
#include "devices/gpu/codegen/steps.hpp"

namespace spool::gpu {
namespace {

/// Up to this many elements for each result there is one part.
constexpr std::int64_t kLongestSinglePart = 2048;
constexpr std::int64_t kEnoughGroups = 1024;
constexpr std::int64_t kFewestEach = 8, kMostEach = 4096;  // For one thread, in a part.

}  // namespace

void reduce(Planning& p, const Reduction& r, const std::vector<Array>& results) {
  Shape folded = r.domain;
  bool is_last_kept = false;
  for (std::size_t axis = 0; axis < folded.size(); ++axis) {
    if (r.kept[axis] != 1) folded[axis] = 1;
    if (r.domain[axis] != 1) is_last_kept = r.kept[axis] != 1;
  }
  const std::int64_t outputs = element_count(r.kept);
  const std::int64_t length = element_count(folded);
  // Neighbouring threads read neighbouring elements, whichever kind of axis those lie on.
  const std::int64_t along = is_last_kept ? lanes_for(length, kThreads / lanes_for(outputs, 32))
                                          : lanes_for(ceil_div(length, 4), kThreads);
  const std::int64_t across = kThreads / along;
  const std::int64_t blocks = ceil_div(outputs, across);
  const std::int64_t each =
      std::clamp(length / along / ceil_div(kEnoughGroups, blocks), kFewestEach, kMostEach);
  const std::int64_t parts = length <= kLongestSinglePart ? 1 : ceil_div(length, along * each);

  Shader shader;
  shader.groups = blocks * parts;
  shader.size("outputs", outputs);
  shader.size("extent", length);
  shader.argument("along", along);
  shader.argument("blocks", blocks);
  shader.argument("part_length", round_up(ceil_div(length, parts), along));
  const auto place = [&](const std::string& name, const View& view) {
    shader.places(name + "_kept", {view.offset, r.kept, view.strides});
    shader.places(name + "_folded", {0, folded, view.strides});
    return fmt::format("{0}_kept(k) + {0}_folded(j)", name);
  };
  const auto input = [&](std::size_t number) {
    const std::string name = fmt::format("x{}", number);
    shader.read(name, r.inputs[number]);
    return fmt::format("{}({})", name, place(name, r.inputs[number].view.broadcast_to(r.domain)));
  };
  const auto index = [&](std::size_t axis) {
    return place(fmt::format("index{}", axis), positions_along(r.domain, axis));
  };
  Steps steps(shader, r.body, r.arguments, input, index, "    ");

  std::string before;
  std::string after;
  std::vector<Array> partial;
  for (std::size_t n = 0; n < results.size(); ++n) {
    const DType wide = accumulator(results[n].dtype);
    const auto combined = [&](const std::string& a, const std::string& b) {
      return applied(scalar_op(r.fold), wide, wide, std::array{a, b});
    };
    if (parts > 1) partial.push_back(p.scratch(wide, {parts, outputs}));
    shader.write(fmt::format("y{}", n), parts > 1 ? partial.back() : results[n]);
    shader.share(fmt::format("totals{}", n), wide, kThreads);
    const DType least = is_float(wide) ? wide : results[n].dtype;
    before += fmt::format("\n  var total{} = {};", n, literal(identity(r.fold, least), wide));
    steps.statements += fmt::format("\n    total{} = {};", n,
                                    combined(fmt::format("total{}", n), steps.results[n]));
    after += fmt::format(R"(
  totals{0}[thread] = total{0};
  for (var reach = along / 2; reach > 0; reach /= 2) {{
    barrier();
    if (lane < reach) {{ totals{0}[thread] = {1}; }}
  }}
  if (lane == 0 && k < outputs) {{ set_y{0}(part * outputs + k, totals{0}[thread]); }})",
                         n,
                         combined(fmt::format("totals{}[thread]", n),
                                  fmt::format("totals{}[thread + reach * apart]", n)));
  }
  shader.define(fmt::format(R"(
fn main(group: i32, thread: i32) {{
  let across = {} / along;
  let apart = {};
  let lane = thread / apart % along;
  let k = group % blocks * across + {};
  let part = group / blocks;
  let end = select(0, min((part + 1) * part_length, extent), k < outputs);{}
  for (var j = part * part_length + lane; j < end; j += along) {{{}
  }}{}
}})",
                            kThreads, is_last_kept ? "across" : "1",
                            is_last_kept ? "thread % across" : "thread / along", before,
                            steps.statements, after));
  p.add(std::move(shader));
  if (parts == 1) return;

  Reduction rest{r.fold, {}, partial, {parts, outputs}, {1, outputs}};
  for (const Array& array : partial)
    rest.body.results.push_back(
        rest.body.add_leaf(ScalarOp::kInput, array.dtype, rest.body.results.size()));
  reduce(p, rest, results);
}

void plan_reduce(Planning& p) {
  if (p.result().count() == 0) return;
  Reduction r{primitives::fold_of(p.attributes),
              p.attributes.expression("body"),
              {},
              primitives::domain_of(p.attributes, p.arguments()),
              p.result().shape(),
              primitives::body_arguments(*p.step.launch.kernel, p.arguments())};
  for (std::size_t i = 0; i < p.input_count(); ++i) r.inputs.push_back(p.input(i));
  reduce(p, r, p.results());
}

}  // namespace spool::gpu
