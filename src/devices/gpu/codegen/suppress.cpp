// Non-maximum suppression, in a round for each tile of boxes. In a round, each tile that is still
// open strikes out what the last round's survivors overlap, and the first of them is then settled
// box by box. Until then, the result holds the candidates that are left.
#include "core/memory.hpp"
#include "devices/gpu/codegen/folding.hpp"
#include "devices/gpu/codegen/planning.hpp"

namespace spool::gpu {
namespace {

/// Defines `overlaps(a, b)`, of two boxes by their numbers.
void define_overlaps(Shader& shader, const Array& boxes, const Array& threshold) {
  const DType wide = accumulator(boxes.dtype);
  shader.read_in_order("side", boxes);
  shader.read_in_order("threshold", threshold);
  shader.define(fmt::format(R"(
fn shared_span(a: i32, b: i32) -> {0} {{
  let low = max_{0}(side_at(a), side_at(b));
  return max_{0}(sub_{0}(min_{0}(side_at(a + 2), side_at(b + 2)), low), {1});
}}
fn shared_area(a: i32, b: i32) -> {0} {{
  return mul_{0}(shared_span(4 * a, 4 * b), shared_span(4 * a + 1, 4 * b + 1));
}}
fn overlaps(a: i32, b: i32) -> bool {{
  let both = shared_area(a, b);
  var ratio = {1};
  if (less_{0}(ratio, both)) {{
    ratio = div_{0}(both, sub_{0}(add_{0}(shared_area(a, a), shared_area(b, b)), both));
  }}
  return less_{0}(threshold_at(0), {2});
}})",
                            register_type(wide), literal(Scalar::of(wide, 0), wide),
                            rounded(boxes.dtype, "ratio")));
}

}  // namespace

void plan_suppress(Planning& p) {
  const Array y = p.result();
  if (y.count() == 0) return;
  const std::int64_t length = y.shape().back();
  const std::int64_t tiles = ceil_div(length, kThreads);
  const Array counts = p.scratch(DType::kI32, {y.count() / length});
  p.add(copying(p.input(1), y));
  for (std::int64_t settled = 0; settled < tiles; ++settled) {
    Shader shader;
    shader.groups = counts.count() * (tiles - settled);
    shader.constant("TILE", kThreads);
    shader.size("extent", length);
    shader.argument("most", std::clamp<std::int64_t>(p.arguments()[0], 0, length));
    shader.argument("settled", settled);
    shader.argument("open_tiles", tiles - settled);
    define_overlaps(shader, p.input(0), p.input(2));
    shader.write("y", y);
    shader.write("kept_count", counts);
    shader.share("standing", DType::kU32, kThreads);
    shader.define(R"(
fn main(group: i32, thread: i32) {
  let row = group / open_tiles;
  let start = row * extent + settled * TILE;
  let end = (row + 1) * extent;
  let own = start + group % open_tiles * TILE + thread;
  var stands = false;
  if (own < end) { stands = y(own); }
  var count = 0;
  if (settled > 0) {
    for (var earlier = start - TILE; stands && earlier < start; earlier += 1) {
      if (y(earlier)) { stands = !overlaps(earlier, own); }
    }
  }
  if (group % open_tiles == 0) {
    if (settled > 0) { count = kept_count(row); }
    standing[thread] = u32(stands);
    stands = false;
    for (var turn = 0; turn < min(TILE, end - start); turn += 1) {
      barrier();
      if (standing[turn] != 0u && count < most) {
        count += 1;
        stands = stands || thread == turn;
        if (thread > turn && standing[thread] != 0u) {
          standing[thread] = u32(!overlaps(start + turn, own));
        }
      }
    }
    if (thread == 0) { set_kept_count(row, count); }
  }
  if (own < end) { set_y(own, stands); }
})");
    p.add(std::move(shader));
  }
}

}  // namespace spool::gpu
