// Sorting. An entry is an element's position and an unsigned key that orders as the element does.
// No two entries are equal, so a bitonic network is stable. Each of its exchanges puts the lesser
// first, so a row needs no padding to a power of 2.
#include "devices/gpu/codegen/sort.hpp"

#include "core/memory.hpp"
#include "devices/gpu/codegen/folding.hpp"

namespace spool::gpu {
namespace {

/// The entries that a group sorts in its own memory, and those of which it finds the first.
constexpr std::int64_t kTile = 1024, kLongestSearch = 2048;

/// Dense, each [row, entry].
struct Entries {
  Array keys, positions;
};

/// Statements that turn the halves of an element's bits into those of its key.
std::string ordering(DType dtype) {
  if (!is_float(dtype)) return info(dtype).kind == DTypeKind::kSigned ? "high ^= 0x80000000u;" : "";
  return fmt::format(R"(let magnitude = (high & 0x7fffffffu) | min(low, 1u);
  let is_negative = high >= 0x80000000u && magnitude != 0u;
  high = select(high | 0x80000000u, ~high, is_negative);
  low = select(low, ~low, is_negative);
  if (magnitude > {}) {{
    high = 0xffffffffu;
    low = 0xffffffffu;
  }})",
                     dtype == DType::kF64 ? "0x7ff00000u" : "0x7f800000u");
}

class Sorting {
 public:
  Sorting(Planning& p, const Array& x, const Array& order, bool descending)
      : p_(p),
        x_(x),
        order_(order),
        descending_(descending),
        key_(byte_size(x.dtype) == 8 ? DType::kU64 : DType::kU32),
        wanted_(order.shape().back()),
        rows_(order.count() / wanted_),
        length_(x.shape().back()) {}

  void plan() {
    if (wanted_ == 1) {
      while (length_ > kLongestSearch) search(entries(ceil_div(length_, kLongestSearch)));
      return search({});
    }
    // If few are wanted, each tile sends only so many on to the next round.
    while (length_ > kTile && wanted_ <= kTile / 4) {
      const std::int64_t winners = length_ / kTile * wanted_ + std::min(length_ % kTile, wanted_);
      sort_tiles(false, wanted_, entries(winners));
    }
    if (length_ <= kTile) return sort_tiles(false, wanted_, {});
    sort_tiles(false, kTile, entries(length_));
    for (std::int64_t sorted = kTile; sorted < length_; sorted *= 2) {
      for (std::int64_t reach = sorted; reach >= kTile; reach /= 2)
        exchange(reach, reach == sorted);
      sort_tiles(true, kTile, 2 * sorted < length_ ? entries_ : std::nullopt);
    }
  }

 private:
  /// Where a pass puts its entries. The last has none, and stores the order.
  using Next = std::optional<Entries>;

  Entries entries(std::int64_t length) {
    return {p_.scratch(key_, {rows_, length}), p_.scratch(DType::kI32, {rows_, length})};
  }

  /// Defines `precedes`.
  Shader comparing() const {
    Shader shader;
    shader.type("Key", key_);
    shader.size("rows", rows_);
    shader.size("extent", length_);
    shader.define(fmt::format(R"(
fn precedes(a: Key, a_position: i32, b: Key, b_position: i32) -> bool {{
  return less_{0}(a, b) || (!less_{0}(b, a) && a_position < b_position);
}}
fn last_key() -> Key {{ return {1}; }})",
                              register_type(key_), literal(Scalar::of_integer(key_, -1), key_)));
    return shader;
  }

  /// Defines `key_at(i)` and `position_at(i)`, of the elements or of what the last pass left.
  void define_source(Shader& shader) const {
    if (entries_) {
      shader.read("key_at", entries_->keys);
      return shader.read("position_at", entries_->positions);
    }
    const bool is_wide = key_ == DType::kU64;
    shader.read_in_order("x", is_wide ? x_.bits() : x_);
    const std::string_view narrow = is_float(x_.dtype) ? "bitcast<u32>(value)" : "u32(value)";
    shader.define(fmt::format(
        R"(
fn position_at(i: i32) -> i32 {{ return i % extent; }}
fn key_at(i: i32) -> Key {{
  let value = x_at(i);
  var high = {};
  var low = {};
  {}
  return {};
}})",
        is_wide ? "high_half_u64(value)" : narrow, is_wide ? "low_half_u64(value)" : "0u",
        ordering(x_.dtype),
        fmt::format(fmt::runtime(is_wide ? "u64_of_halves({0}low, {0}high)" : "{0}high"),
                    descending_ ? "~" : "")));
  }

  /// Gives the shader its source and `emit(row, j, key, position)`, and adds it.
  void add_pass(Shader shader, const Next& next) {
    define_source(shader);
    length_ = next ? next->keys.shape().back() : wanted_;
    shader.size("emitted", length_);
    shader.write("y", next ? next->positions : order_);
    if (next) shader.write("y_key", next->keys);
    shader.define(
        fmt::format(R"(
fn emit(row: i32, j: i32, key: Key, position: i32) {{
  if (row >= rows || j >= emitted) {{ return; }}
  set_y(row * emitted + j, {});{}
}})",
                    !next && order_.dtype == DType::kI64 ? "i64_of_i32(position)" : "position",
                    next ? "\n  set_y_key(row * emitted + j, key);" : ""));
    p_.add(std::move(shader));
    entries_ = next;
  }

  /// Finds the first entry of each part of a row.
  void search(const Next& next) {
    const std::int64_t parts = ceil_div(length_, kLongestSearch);
    const std::int64_t along = lanes_for(ceil_div(length_, 4), kThreads);
    Shader shader = comparing();
    shader.groups = ceil_div(rows_, kThreads / along) * parts;
    shader.argument("along", along);
    shader.argument("parts", parts);
    shader.share("keys", key_, kThreads);
    shader.share("positions", DType::kI32, kThreads);
    shader.define(fmt::format(R"(
fn offer(thread: i32, key: Key, position: i32) {{
  if (precedes(key, position, keys[thread], positions[thread])) {{
    keys[thread] = key;
    positions[thread] = position;
  }}
}}
fn main(group: i32, thread: i32) {{
  let lane = thread % along;
  let row = group / parts * ({0} / along) + thread / along;
  let part = group % parts;
  let end = select(0, min((part + 1) * {1}, extent), row < rows);
  keys[thread] = last_key();
  positions[thread] = 0x7fffffff;
  for (var j = part * {1} + lane; j < end; j += along) {{
    offer(thread, key_at(row * extent + j), position_at(row * extent + j));
  }}
  for (var reach = along / 2; reach > 0; reach /= 2) {{
    barrier();
    if (lane < reach) {{ offer(thread, keys[thread + reach], positions[thread + reach]); }}
  }}
  if (lane == 0) {{ emit(row, part, keys[thread], positions[thread]); }}
}})",
                              kThreads, kLongestSearch));
    add_pass(std::move(shader), next);
  }

  /// Sorts each tile, which is a piece of a long row or several short ones, and keeps the first
  /// entries of each piece. One that is bitonic already needs only the last of the merges.
  void sort_tiles(bool is_bitonic, std::int64_t kept, const Next& next) {
    const std::int64_t width = lanes_for(length_, kTile);
    Shader shader = comparing();
    shader.groups = ceil_div(rows_, kTile / width) * ceil_div(length_, width);
    shader.constant("TILE", kTile);
    shader.argument("width", width);
    shader.argument("pieces", ceil_div(length_, width));
    shader.argument("kept", kept);
    shader.share("keys", key_, kTile);
    shader.share("positions", DType::kI32, kTile);
    shader.define(
        fmt::format(R"(
fn exchange(a: i32, b: i32) {{
  let key = keys[a];
  let position = positions[a];
  if (precedes(keys[b], positions[b], key, position)) {{
    keys[a] = keys[b];
    positions[a] = positions[b];
    keys[b] = key;
    positions[b] = position;
  }}
}}
fn main(group: i32, thread: i32) {{
  let first_row = group / pieces * (TILE / width);
  let piece = group % pieces;
  for (var slot = thread; slot < TILE; slot += {0}) {{
    let row = first_row + slot / width;
    let j = piece * width + slot % width;
    keys[slot] = last_key();
    positions[slot] = 0x7fffffff;
    if (row < rows && j < extent) {{
      keys[slot] = key_at(row * extent + j);
      positions[slot] = position_at(row * extent + j);
    }}
  }}
  for (var sorted = {1}; sorted < width; sorted *= 2) {{
    for (var reach = sorted; reach > 0; reach /= 2) {{
      barrier();
      for (var pair = thread; pair < TILE / 2; pair += {0}) {{
        let a = 2 * pair - (pair & (reach - 1));
        exchange(a, a ^ {2});
      }}
    }}
  }}
  barrier();
  for (var slot = thread; slot < TILE; slot += {0}) {{
    if (slot % width < kept) {{
      emit(first_row + slot / width, piece * kept + slot % width, keys[slot], positions[slot]);
    }}
  }}
}})",
                    kThreads, is_bitonic ? "width / 2" : "1",
                    is_bitonic ? "reach" : "select(reach, 2 * reach - 1, reach == sorted)"));
    add_pass(std::move(shader), next);
  }

  /// One layer of the network between tiles. The first of a merge pairs two runs back to front.
  void exchange(std::int64_t reach, bool is_mirrored) {
    const std::int64_t pairs = round_up(length_, 2 * reach) / 2;
    Shader shader = comparing();
    shader.argument("reach", reach);
    shader.argument("flipped", is_mirrored ? 2 * reach - 1 : reach);
    shader.argument("pairs", pairs);
    shader.write("keys", entries_->keys);
    shader.write("positions", entries_->positions);
    shader.for_each(rows_ * pairs, R"(
  let j = 2 * (i % pairs) - ((i % pairs) & (reach - 1));
  if ((j ^ flipped) >= extent) { return; }
  let a = i / pairs * extent + j;
  let b = i / pairs * extent + (j ^ flipped);
  let key = keys(a);
  let position = positions(a);
  if (precedes(keys(b), positions(b), key, position)) {
    set_keys(a, keys(b));
    set_positions(a, positions(b));
    set_keys(b, key);
    set_positions(b, position);
  })");
    // The number of pairs goes by thresholds, and the passes share one source.
    shader.numbers.back().is_argument = true;
    p_.add(std::move(shader));
  }

  Planning& p_;
  Array x_, order_;
  bool descending_;
  DType key_;
  std::int64_t wanted_, rows_;
  std::int64_t length_;  ///< Of a row, as the next pass finds it.
  Next entries_;
};

}  // namespace

void sort_rows(Planning& p, const Array& x, const Array& order, bool descending) {
  if (order.count() > 0) Sorting(p, x, order, descending).plan();
}

void plan_sort(Planning& p) {
  sort_rows(p, p.input(0), p.result(), p.attributes.flag("descending"));
}

}  // namespace spool::gpu
