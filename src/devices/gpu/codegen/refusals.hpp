// Any thread may be the one that claims a fault, but the error must name what the CPU would meet
// first. So that thread looks for it.
#pragma once

#include "core/memory.hpp"
#include "devices/gpu/codegen/planning.hpp"

namespace spool::gpu {

/// The longest loop of one thread, which leaves it as many iterations again for the rest.
inline constexpr std::int64_t kLongestWalk = kMostIterations / 2;

/// `shader` has `is_refused(n)` for each of `count` items, and no `main`. This gives it
/// `first_refused(n)`, for an n that is. If there are too many items for one thread to try, it
/// adds a pass that finds the first in each part of them.
inline void define_first_refused(Planning& p, Shader& shader, std::int64_t count) {
  shader.size("suspects", count);
  if (count <= kLongestWalk) {
    shader.define("fn suspect(n: i32) -> i32 { return select(suspects, n, is_refused(n)); }");
  } else {
    const std::int64_t part_length = std::max(16 * kThreads, ceil_div(count, kLongestWalk));
    Shader search = shader;
    search.groups = ceil_div(count, part_length);
    const Array firsts = p.scratch(DType::kI32, {search.groups});
    search.argument("part_length", part_length);
    search.write("firsts", firsts);
    search.share("least", DType::kI32, kThreads);
    search.define(fmt::format(R"(
fn main(group: i32, thread: i32) {{
  let start = group * part_length;
  least[thread] = suspects;
  for (var n = thread; n < min(part_length, suspects - start); n += {0}) {{
    if (is_refused(start + n)) {{ least[thread] = min(least[thread], start + n); }}
  }}
  for (var reach = {0} / 2; reach > 0; reach /= 2) {{
    barrier();
    if (thread < reach) {{ least[thread] = min(least[thread], least[thread + reach]); }}
  }}
  if (thread == 0) {{ set_firsts(group, least[0]); }}
}})",
                              kThreads));
    p.add(std::move(search));
    shader.read("suspect", firsts);
  }
  shader.define(R"(
fn first_refused(n: i32) -> i32 {
  var cleared = 0;
  while (cleared < n && suspect(cleared) == suspects) { cleared += 1; }
  return suspect(cleared);
})");
}

}  // namespace spool::gpu
