// The kernel of most products. Tiles of both factors pass through workgroup memory, and each thread
// keeps a block of sums in registers. A tile is fetched before the arithmetic on the one before it,
// which hides the wait.
#include "core/memory.hpp"
#include "devices/gpu/codegen/product.hpp"

namespace spool::gpu {
namespace {

/// A group has `rows` by `columns` sums, and each of its threads `down` by `across` of them.
struct Tile {
  std::int64_t rows, columns, depth, down, across;
  std::int64_t cycles;  ///< Roughly, of a processor, for each `depth`.

  std::int64_t threads() const { return rows * columns / (down * across); }
  std::int64_t count(const Product& product) const {
    return product.batches * ceil_div(product.rows, rows) * ceil_div(product.columns, columns);
  }
  /// The padding spreads a thread's four over the banks, and keeps vectors aligned.
  std::int64_t shared_count(std::int64_t outer) const { return (outer + 4) * depth; }
};

constexpr Tile kTiles[] = {
    {32, 32, 32, 2, 2, 650},  {64, 64, 16, 4, 4, 800},   {128, 32, 16, 4, 4, 850},
    {128, 16, 16, 4, 2, 650}, {128, 128, 8, 8, 8, 1300},
};
/// For sums of 8 bytes, in the least workgroup memory that a device has.
constexpr Tile kWideTile{32, 32, 16, 2, 2, 650};

/// A software adapter loads one element at a time, at the price of some thirty multiply-adds, and
/// has no processors to fill. So a large product gives each of few threads many sums.
constexpr Tile kSoftwareTiles[] = {
    {64, 64, 8, 8, 8, 10}, {16, 128, 8, 8, 8, 6}, {128, 16, 8, 8, 8, 6}};
constexpr std::int64_t kLeastForSoftwareTiles = std::int64_t{1} << 22;

/// The tile, and the depth of a part, that should take the fewest cycles.
std::pair<Tile, std::int64_t> choose_tile(const Product& product, const Abilities& abilities) {
  constexpr std::int64_t kDispatchCycles = 4000, kSumsPerCycle = 256, kFinishCycles = 100;
  std::pair<Tile, std::int64_t> best{};
  std::int64_t least = INT64_MAX;
  const bool is_wide = byte_size(product.dtype) == 8;
  if (abilities.is_software && !is_wide &&
      product.count() * product.depth >= kLeastForSoftwareTiles) {
    const auto cycles = [&](const Tile& tile) { return tile.count(product) * tile.cycles; };
    return {std::ranges::min(kSoftwareTiles, {}, cycles), kDeepestPart / 2};
  }
  for (const Tile& tile : is_wide ? std::span(&kWideTile, 1) : std::span<const Tile>(kTiles)) {
    const std::int64_t tiles = tile.count(product);
    for (const std::int64_t rounds : {0, 1, 2, 3}) {
      const std::int64_t wanted = std::max<std::int64_t>(rounds * kProcessors / tiles, 1);
      const std::int64_t each = product.shader.product ? round_up(product.depth, tile.depth)
                                                       : product.part_depth(wanted, tile.depth);
      const std::int64_t parts = product.part_count(each);
      const std::int64_t cycles =
          ceil_div(tiles * parts, kProcessors) *
              (each / tile.depth * tile.cycles + tile.down * tile.across * kFinishCycles) +
          (parts > 1 ? kDispatchCycles + parts * product.count() / kSumsPerCycle : 0);
      if (cycles >= least) continue;
      least = cycles;
      best = {tile, each};
    }
  }
  return best;
}

/// A factor's way through a tile: into registers, from those into workgroup memory as [k, outer],
/// and out of that to the threads whose sums need it. Each thread's are in runs of up to four.
void define_staging(Product& product, const std::string& name, Order order, const Tile& tile,
                    std::int64_t outer, std::int64_t each) {
  const std::int64_t quads = outer * tile.depth / 4;
  const std::int64_t turns = ceil_div(quads, tile.threads());
  const std::int64_t run = std::min<std::int64_t>(each, 4);
  define_quads(product.shader, name, order, outer, tile.depth);
  product.shader.share(name + "_tile", product.sum_dtype(), tile.shared_count(outer));
  product.shader.constant(name + "_pitch", tile.shared_count(outer) / tile.depth);
  product.shader.constant(name + "_held", 4 * turns);
  product.shader.define(fmt::format(
      R"(
fn {0}_fetch(batch: i32, outer: i32, k: i32, thread: i32) -> array<Sum, {0}_held> {{
  var held = array<Sum, {0}_held>();
  unroll for (var turn = 0; turn < {1}; turn += 1) {{
    let quad = turn * {2} + thread;
    if ({3}) {{
      let values = {0}_four(batch, outer + {0}_outer_of(quad), k + {0}_k_of(quad));
      unroll for (var lane = 0; lane < 4; lane += 1) {{ held[4 * turn + lane] = values[lane]; }}
    }}
  }}
  return held;
}}
fn {0}_stage(held: array<Sum, {0}_held>, thread: i32) {{
  unroll for (var turn = 0; turn < {1}; turn += 1) {{
    let quad = turn * {2} + thread;
    let place = {0}_k_of(quad) * {0}_pitch + {0}_outer_of(quad);
    if ({3}) {{
      unroll for (var lane = 0; lane < 4; lane += 1) {{
        {0}_tile[place + lane * (1 + {0}_deep * ({0}_pitch - 1))] = held[4 * turn + lane];
      }}
    }}
  }}
}}
fn {0}_own(owner: i32, nth: i32) -> i32 {{ return nth / {4} * {5} + owner * {4} + nth % {4}; }})",
      name, turns, tile.threads(),
      quads % tile.threads() == 0 ? "true" : fmt::format("quad < {}", quads), run,
      outer / each * run));
}

}  // namespace

std::int64_t define_tiled(Product& product, const Abilities& abilities) {
  Shader& shader = product.shader;
  const auto [tile, each] = choose_tile(product, abilities);
  shader.threads = tile.threads();
  shader.groups = tile.count(product) * product.part_count(each);
  define_staging(product, "a", product.a, tile, tile.rows, tile.down);
  define_staging(product, "b", product.b, tile, tile.columns, tile.across);
  shader.define(fmt::format(
      R"(
fn main(group: i32, thread: i32) {{
  let high = (a_outer + {rows} - 1) / {rows};
  let wide = (b_outer + {columns} - 1) / {columns};
  let left = group % wide * {columns};
  let top = group / wide % high * {rows};
  let batch = group / wide / high % batches;
  let part = group / wide / high / batches;
  let x = thread % {owners};
  let y = thread / {owners};
  var sums = array<Sum, {sums}>();
  var next_a = array<Sum, a_held>();
  var next_b = array<Sum, b_held>();
  for (var k = start_of(part); k < end_of(part) + {depth}; k += {depth}) {{
    if (k < end_of(part)) {{
      next_a = a_fetch(batch, top, k, thread);
      next_b = b_fetch(batch, left, k, thread);
    }}
    if (k > start_of(part)) {{
      for (var at = 0; at < {depth}; at += 1) {{
        var right = array<Sum, {across}>();
        unroll for (var j = 0; j < {across}; j += 1) {{ right[j] = b_tile[at * b_pitch + b_own(x, j)]; }}
        unroll for (var i = 0; i < {down}; i += 1) {{
          let own = a_tile[at * a_pitch + a_own(y, i)];
          unroll for (var j = 0; j < {across}; j += 1) {{
            sums[i * {across} + j] = multiply_add(own, right[j], sums[i * {across} + j]);
          }}
        }}
      }}
    }}
    if (k < end_of(part)) {{
      barrier();
      a_stage(next_a, thread);
      b_stage(next_b, thread);
      barrier();
    }}
  }}
  unroll for (var i = 0; i < {down}; i += 1) {{
    unroll for (var j = 0; j < {across}; j += 1) {{
      deliver(part, batch, top + a_own(y, i), left + b_own(x, j), sums[i * {across} + j]);
    }}
  }}
}})",
      fmt::arg("rows", tile.rows), fmt::arg("columns", tile.columns), fmt::arg("depth", tile.depth),
      fmt::arg("down", tile.down), fmt::arg("across", tile.across),
      fmt::arg("sums", tile.down * tile.across), fmt::arg("owners", tile.columns / tile.across)));
  return each;
}

}  // namespace spool::gpu
