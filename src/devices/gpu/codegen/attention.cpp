// Attention, with no matrix of scores. A group takes the keys a tile at a time, and keeps for each
// of its queries the greatest score so far, the total of the weights about it, and the sums of the
// weighted values. Many keys are cut into parts, which a second pass joins in the same way.
#include "core/memory.hpp"
#include "devices/gpu/codegen/reals.hpp"
#include "primitives/softmax.hpp"

namespace spool::gpu {
namespace {

/// Features are taken in chunks. A group sums a slab of a few chunks of the values'.
/// The text of the kernels has these numbers, and those that follow from them, as literals.
constexpr std::int64_t kChunk = 32, kMostChunks = 4;
constexpr std::int64_t kTileQueries = 16, kTileKeys = 64;
constexpr std::int64_t kMostKeysInOnePart = 1024, kFewestKeysInAPart = 256;
constexpr std::int64_t kGroupsWanted = 512;

/// What a group works on, from its number. Its slab is the features from `left` on.
constexpr std::string_view kPlace = R"(
fn main(group: i32, thread: i32) {
  let block = group % blocks;
  let head = group / blocks % heads;
  let left = group / blocks / heads % slabs * chunks * 32;
  let part = group / blocks / heads / slabs % parts;
  let batch = group / blocks / heads / slabs / parts;
  let begin = part * part_length;
  let end = begin + min(part_length, keys() - begin);
  let served = head / heads_each;
  var peak = lowest();
  var total = Real(0);)";

/// 16 queries by 64 keys. The 16 threads of a query each have 4 keys, and 2 features of a chunk.
/// Rows in shared memory are of an odd length, so that a column lies in all of its banks.
constexpr std::string_view kManyQueries = R"(
  let lane = thread % 16;
  let row = thread / 16;
  let query = min(block * 16 + row, queries - 1);
  var sums = array<Real, sums_each>();
  for (var first = begin; first < end; first += 64) {
    var scores = array<Real, 4>();
    for (var chunk = 0; chunk < depth; chunk += 32) {
      barrier();
      unroll for (var n = 0; n < 2; n += 1) {
        asked[row * 33 + lane + 16 * n] = q_or_zero(batch, query, head, chunk + lane + 16 * n);
      }
      unroll for (var n = 0; n < 8; n += 1) {
        let key = thread / 32 + 8 * n;
        tile[key * 33 + thread % 32] = k_or_zero(batch, first + key, served, chunk + thread % 32);
      }
      barrier();
      for (var f = 0; f < min(depth - chunk, 32); f += 1) {
        let a = asked[row * 33 + f];
        unroll for (var n = 0; n < 4; n += 1) {
          scores[n] = fma(a, tile[(lane + 16 * n) * 33 + f], scores[n]);
        }
      }
    }

    var higher = peak;
    unroll for (var n = 0; n < 4; n += 1) {
      scores[n] = score(scores[n], batch, head, query, first + lane + 16 * n);
      higher = max(higher, scores[n]);
    }
    exchanged[thread] = higher;
    barrier();
    unroll for (var n = 0; n < 16; n += 1) { higher = max(higher, exchanged[row * 16 + n]); }
    let fading = exp_Real(peak - higher);
    peak = higher;
    total *= fading;
    unroll for (var n = 0; n < sums_each; n += 1) { sums[n] *= usable(fading); }
    unroll for (var n = 0; n < 4; n += 1) {
      let weight = exp_Real(scores[n] - peak);
      total += weight;
      weights[row * 65 + lane + 16 * n] = usable(weight);
    }

    unroll for (var c = 0; c < chunks; c += 1) {
      if (c > 0) { barrier(); }
      unroll for (var n = 0; n < 8; n += 1) {
        let feature = left + 32 * c + thread % 32;
        tile[thread + 256 * n] = v_or_zero(batch, first + thread / 32 + 8 * n, served, feature);
      }
      barrier();
      for (var key = 0; key < min(end - first, 64); key += 1) {
        let weight = weights[row * 65 + key];
        sums[2 * c] = fma(weight, tile[key * 32 + lane], sums[2 * c]);
        sums[2 * c + 1] = fma(weight, tile[key * 32 + lane + 16], sums[2 * c + 1]);
      }
    }
  }

  exchanged[thread] = total;
  barrier();
  total = Real(0);
  unroll for (var n = 0; n < 16; n += 1) { total += exchanged[row * 16 + n]; }
  if (block * 16 + row >= queries) { return; }
  let asker = (batch * queries + query) * heads + head;
  unroll for (var n = 0; n < sums_each; n += 1) {
    let feature = left + lane + 16 * n;
    if (feature < width) { conclude(asker, part, feature, peak, total, sums[n]); }
  }
})";

/// One query reads each key and value once, so they come straight from memory. In a tile of 64
/// keys, 8 threads share a product. Then each run of 32 threads has 8 of the keys, with a softmax
/// of its own, and a feature of each chunk for each thread.
constexpr std::string_view kOneQuery = R"(
  let lane = thread % 32;
  let run = thread / 32;
  var sums = array<Real, chunks>();
  for (var first = begin; first < end; first += 64) {
    var products = array<Real, 2>();
    for (var start = 0; start < depth; start += 8) {
      let f = start + thread % 8;
      let a = q_or_zero(batch, 0, head, f);
      unroll for (var n = 0; n < 2; n += 1) {
        products[n] = fma(a, k_or_zero(batch, first + thread / 8 + 32 * n, served, f), products[n]);
      }
    }
    unroll for (var n = 0; n < 2; n += 1) { tile[thread + 256 * n] = products[n]; }
    barrier();
    if (thread < 64) {
      var product = Real(0);
      unroll for (var n = 0; n < 8; n += 1) { product += tile[thread * 8 + n]; }
      scores[thread] = score(product, batch, head, 0, first + thread);
    }
    barrier();

    var higher = peak;
    unroll for (var n = 0; n < 8; n += 1) { higher = max(higher, scores[run * 8 + n]); }
    let fading = exp_Real(peak - higher);
    peak = higher;
    total *= fading;
    unroll for (var c = 0; c < chunks; c += 1) { sums[c] *= usable(fading); }
    unroll for (var n = 0; n < 8; n += 1) {
      let weight = exp_Real(scores[run * 8 + n] - peak);
      total += weight;
      unroll for (var c = 0; c < chunks; c += 1) {
        let value = v_or_zero(batch, first + run * 8 + n, served, left + 32 * c + lane);
        sums[c] = fma(usable(weight), value, sums[c]);
      }
    }
  }

  unroll for (var c = 0; c < chunks; c += 1) { tile[(run * chunks + c) * 32 + lane] = sums[c]; }
  if (lane == 0) {
    peaks[run] = peak;
    totals[run] = total;
  }
  barrier();
  if (thread >= min(chunks * 32, width - left)) { return; }
  unroll for (var n = 0; n < 8; n += 1) { peak = max(peak, peaks[n]); }
  total = Real(0);
  var sum = Real(0);
  unroll for (var n = 0; n < 8; n += 1) {
    let fading = exp_Real(peaks[n] - peak);
    total += fading * totals[n];
    sum += usable(fading) * tile[n * chunks * 32 + thread];
  }
  conclude(batch * heads + head, part, left + thread, peak, total, sum);
})";

/// Each part of each query leaves its sums, then its peak and its total.
constexpr std::string_view kKeepPart = R"(
fn conclude(asker: i32, part: i32, feature: i32, peak: Real, total: Real, sum: Real) {
  let start = (asker * parts + part) * (width + 2);
  set_kept(start + feature, sum);
  if (feature == 0) {
    set_kept(start + width, peak);
    set_kept(start + width + 1, total);
  }
})";

constexpr std::string_view kJoinParts = R"(
  let start = i / width * parts * (width + 2);
  var peak = kept(start + width);
  for (var part = 1; part < parts; part += 1) {
    peak = max(peak, kept(start + part * (width + 2) + width));
  }
  var total = Real(0);
  var sum = Real(0);
  for (var part = 0; part < parts; part += 1) {
    let own = start + part * (width + 2);
    let fading = exp_Real(kept(own + width) - peak);
    total += fading * kept(own + width + 1);
    sum += usable(fading) * kept(own + i % width);
  }
  conclude(i / width, 0, i % width, peak, total, sum);)";

/// `NAME_of(a, b, c, d)`. Its text is the same for any view, unlike that of `Shader::places`.
void read_by_position(Shader& shader, const std::string& name, const Array& array) {
  shader.read(name, array);
  shader.argument(name + "_offset", array.view.offset);
  for (std::size_t axis = 0; axis < 4; ++axis)
    shader.size(fmt::format("{}_stride{}", name, axis), array.view.strides[axis]);
  shader.define(fmt::format(R"(
fn {0}_of(a: i32, b: i32, c: i32, d: i32) -> Real {{
  return {0}({0}_offset + a * {0}_stride0 + b * {0}_stride1 + c * {0}_stride2 + d * {0}_stride3);
}})",
                            name));
}

void define_operands(Shader& shader, const Planning& p) {
  const auto operand = [&](const std::string& name, std::size_t number, std::string_view positions,
                           std::string_view features) {
    read_by_position(shader, name, p.input(number));
    shader.define(fmt::format(R"(
fn {0}_or_zero(batch: i32, position: i32, head: i32, feature: i32) -> Real {{
  let value = {0}_of(batch, min(position, {1} - 1), head, min(feature, {2} - 1));
  return select(Real(0), value, position < {1} && feature < {2});
}})",
                              name, positions, features));
  };
  operand("q", 0, "queries", "depth");
  operand("k", 1, "keys()", "depth");
  operand("v", 2, "keys()", "width");
  if (p.input_count() > primitives::kKeyCount) {
    shader.read_in_order("in_use", p.input(primitives::kKeyCount));
    shader.define("fn keys() -> i32 { return min(max(in_use_at(0), 1), room); }");
  } else {
    shader.define("fn keys() -> i32 { return room; }");
  }

  const Array q = p.input(0);
  const bool is_biased = p.input_count() > 3;
  if (is_biased) {
    const Array bias = p.input(3);
    const Shape scores{q.shape()[0], q.shape()[2], q.shape()[1], p.input(1).shape()[1]};
    read_by_position(shader, "bias", bias.viewed(bias.view.broadcast_to(scores)));
  }
  define_real(shader, "scale", p.attributes.real("scale"), q.dtype);
  std::string added = is_biased ? "bias_of(batch, head, query, min(key, keys() - 1))" : "";
  if (p.attributes.flag("causal")) {
    added = fmt::format("select(-infinity_Real(), {}, key - query <= keys() - queries)",
                        is_biased ? added : "Real(0)");
  }
  shader.define(fmt::format(R"(
fn score(product: Real, batch: i32, head: i32, query: i32, key: i32) -> Real {{
  let scaled = product * scale(){};
  return select(-infinity_Real(), {}, key < keys());
}})",
                            added.empty() ? "" : " + " + added, rounded(q.dtype, "scaled")));
}

/// `usable(weight)`. In a row that will be zeroed, NaN is kept for the total and out of the sums.
void define_usable(Shader& shader, const Planning& p) {
  shader.define(fmt::format("fn usable(weight: Real) -> Real {{ return {}; }}",
                            p.attributes.flag("zero_nan_rows")
                                ? "select(weight, Real(0), is_nan_Real(weight))"
                                : "weight"));
}

void define_result(Shader& shader, const Planning& p) {
  std::string_view is_zeroed = p.attributes.flag("zero_masked_rows") ? "is_masked" : "false";
  if (p.attributes.flag("zero_nan_rows")) is_zeroed = "is_masked || is_nan_Real(total)";
  shader.write("y", p.result());
  shader.define(fmt::format(R"(
fn conclude(asker: i32, part: i32, feature: i32, peak: Real, total: Real, sum: Real) {{
  let is_masked = equal_Real(total, Real(0));
  set_y(asker * width + feature, div_Real(sum, select(total, infinity_Real(), {})));
}})",
                            is_zeroed));
}

/// The keys of a part, which are whole tiles. `groups` work on each part.
std::int64_t part_length(const Planning& p, std::int64_t groups) {
  const std::int64_t keys = p.input(1).shape()[1];
  const std::int64_t depth = p.input(1).shape()[3];
  std::int64_t length = keys;
  if (keys > kMostKeysInOnePart)
    length = std::max(kFewestKeysInAPart, ceil_div(keys, ceil_div(kGroupsWanted, groups)));
  if (p.abilities.dialect == Dialect::kWgsl) {
    // No tile takes more iterations than this divisor, even if no loop is unrolled.
    const std::int64_t tiles = kMostIterations / (7 * depth + 512);
    if (tiles == 0) fail("{} features are too many for attention on WebGPU", depth);
    length = std::min(length, tiles * kTileKeys);
  }
  return round_up(length, kTileKeys);
}

}  // namespace

void plan_attention(Planning& p) {
  const Array y = p.result();
  const Shape k = p.input(1).shape();
  if (y.count() == 0) return;
  if (k[1] == 0) return p.add(filling(y, Scalar::of(y.dtype, 0.0)));
  const std::int64_t queries = y.shape()[1];
  const std::int64_t heads = y.shape()[2];
  const std::int64_t width = y.shape()[3];
  const std::int64_t blocks = ceil_div(queries, kTileQueries);
  const std::int64_t chunks = std::min(ceil_div(width, kChunk), kMostChunks);
  const std::int64_t slabs = ceil_div(width, chunks * kChunk);
  const std::int64_t groups = y.shape()[0] * slabs * heads * blocks;
  const std::int64_t length = part_length(p, groups);
  const std::int64_t parts = ceil_div(k[1], length);

  Shader shader;
  shader.groups = groups * parts;
  shader.size("queries", queries);
  shader.size("room", k[1]);
  shader.size("heads", heads);
  shader.size("heads_each", heads / k[2]);
  shader.size("depth", k[3]);
  shader.size("width", width);
  shader.size("slabs", slabs);
  shader.argument("blocks", blocks);
  shader.argument("parts", parts);
  shader.argument("part_length", length);
  shader.constant("chunks", chunks);
  define_lowest(shader, y.dtype);
  define_operands(shader, p);
  define_usable(shader, p);
  if (queries == 1) {
    shader.share("tile", y.dtype, kMostChunks * kThreads);
    shader.share("scores", y.dtype, kTileKeys);
    shader.share("peaks", y.dtype, kThreads / kChunk);
    shader.share("totals", y.dtype, kThreads / kChunk);
  } else {
    shader.constant("sums_each", 2 * chunks);
    shader.share("asked", y.dtype, kTileQueries * (kChunk + 1));
    shader.share("tile", y.dtype, kTileKeys * (kChunk + 1));
    shader.share("weights", y.dtype, kTileQueries * (kTileKeys + 1));
    shader.share("exchanged", y.dtype, kThreads);
  }
  shader.define(fmt::format("{}{}", kPlace, queries == 1 ? kOneQuery : kManyQueries));
  if (parts == 1) {
    define_result(shader, p);
    return p.add(with_reals(std::move(shader), y.dtype));
  }

  const Array kept = p.scratch(accumulator(y.dtype), {y.count() / width, parts, width + 2});
  shader.write("kept", kept);
  shader.define(kKeepPart);
  p.add(with_reals(std::move(shader), y.dtype));

  Shader join;
  join.read("kept", kept);
  join.size("width", width);
  join.argument("parts", parts);
  define_usable(join, p);
  define_result(join, p);
  join.for_each(y.count(), kJoinParts);
  p.add(with_reals(std::move(join), y.dtype));
}

}  // namespace spool::gpu
