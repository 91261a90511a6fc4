// Running folds. Each thread folds a stretch of a line, the group scans those totals, and each
// thread goes over its stretch again from what precedes it. A long line is cut into parts, whose
// totals are a line in their turn.
#include "core/memory.hpp"
#include "devices/gpu/codegen/folding.hpp"
#include "devices/gpu/codegen/planning.hpp"
#include "primitives/map.hpp"

namespace spool::gpu {
namespace {

constexpr std::int64_t kLongestWholeLine = 2048;
constexpr std::int64_t kStretch = 8;  // For one thread, in a line of several parts.

struct Scan {
  primitives::Fold fold;
  Array x;  ///< In row-major order, its elements are [outer, length, inner].
  std::int64_t outer, length, inner;

  /// The threads of a group on one line. If lines lie side by side, neighbours take one each.
  std::int64_t along() const {
    return lanes_for(ceil_div(length, 4), kThreads / lanes_for(inner, 32));
  }
  std::int64_t parts() const {
    return length <= kLongestWholeLine ? 1 : ceil_div(length, along() * kStretch);
  }
};

/// Scans each part as far as `totals[thread]`, the fold up to the end of each thread's stretch, and
/// then runs the statements.
Shader scanning(const Scan& s, const Array& y, std::string_view statements) {
  const DType wide = accumulator(s.x.dtype);
  const std::int64_t across = kThreads / s.along();
  Shader shader;
  shader.groups = ceil_div(s.outer * s.inner, across) * s.parts();
  shader.type("T", wide);
  shader.size("lines", s.outer * s.inner);
  shader.size("extent", s.length);
  shader.size("inner", s.inner);
  shader.argument("along", s.along());
  shader.argument("apart", s.inner > 1 ? across : 1);
  shader.argument("parts", s.parts());
  shader.argument("stretch", ceil_div(s.length, s.parts() * s.along()));
  shader.read_in_order("x", s.x);
  shader.write("y", y);
  shader.share("totals", wide, kThreads);
  shader.define(fmt::format(
      R"(
fn nothing() -> T {{ return {}; }}
fn combined(a: T, b: T) -> T {{ return {}; }}
fn nth(line: i32, j: i32, among: i32) -> i32 {{
  return (line / inner * among + j) * inner + line % inner;
}}
fn main(group: i32, thread: i32) {{
  let lane = thread / apart % along;
  let line = group / parts * ({} / along) + thread / (apart * along) + thread % apart;
  let part = group % parts;
  let start = (part * along + lane) * stretch;
  let end = select(0, min(start + stretch, extent), line < lines);
  var total = nothing();
  for (var j = start; j < end; j += 1) {{ total = combined(total, x_at(nth(line, j, extent))); }}
  totals[thread] = total;
  for (var reach = 1; reach < along; reach *= 2) {{
    barrier();
    if (lane >= reach) {{ total = combined(totals[thread - reach * apart], total); }}
    barrier();
    totals[thread] = total;
  }}
  barrier();
  if (line >= lines) {{ return; }}{}
}})",
      literal(identity(s.fold, is_float(wide) ? wide : s.x.dtype), wide),
      applied(scalar_op(s.fold), wide, wide, std::array<std::string, 2>{"a", "b"}), kThreads,
      statements));
  return shader;
}

void cumulate(Planning& p, const Scan& s, const Array& y) {
  std::optional<Array> carries;
  if (s.parts() > 1) {
    const Array totals = p.scratch(accumulator(y.dtype), {s.outer, s.parts(), s.inner});
    p.add(scanning(s, totals,
                   "\n  if (lane == along - 1) { set_y(nth(line, part, parts), total); }"));
    carries = p.scratch(totals.dtype, totals.shape());
    cumulate(p, {s.fold, totals, s.outer, s.parts(), s.inner}, *carries);
  }
  const std::string_view carry = R"(
  if (part > 0) { total = carry(nth(line, part - 1, parts)); })";
  Shader shader = scanning(s, y,
                           fmt::format(R"(
  total = nothing();{}
  if (lane > 0) {{ total = combined(total, totals[thread - apart]); }}
  for (var j = start; j < end; j += 1) {{
    total = combined(total, x_at(nth(line, j, extent)));
    set_y(nth(line, j, extent), total);
  }})",
                                       carries ? carry : ""));
  if (carries) shader.read("carry", *carries);
  p.add(std::move(shader));
}

}  // namespace

void plan_cumulate(Planning& p) {
  const Array x = p.input(0);
  if (x.count() == 0) return;
  const auto axis = static_cast<std::size_t>(p.attributes.integer("axis"));
  const std::int64_t outer = element_count(part(x.shape(), 0, axis));
  const std::int64_t length = x.shape()[axis];
  cumulate(p, {primitives::fold_of(p.attributes), x, outer, length, x.count() / outer / length},
           p.result());
}

}  // namespace spool::gpu
