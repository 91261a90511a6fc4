// Reading and writing by index.
#include "core/memory.hpp"
#include "devices/gpu/codegen/refusals.hpp"
#include "devices/gpu/codegen/sort.hpp"
#include "primitives/gather.hpp"

namespace spool::gpu {
namespace {

using primitives::Negative;

/// Updates are ordered by comparing all pairs if each list is this short, or the pairs so few.
constexpr std::int64_t kShortList = 32, kFewPairs = std::int64_t{1} << 22;

/// What `gather` and `scatter` have in common. The gathered elements are [outer, picked, inner].
struct Indexing {
  Indexing(const Planning& p, const Shape& gathered_shape)
      : indices(p.input(1)),
        gathered(gathered_shape),
        axis(static_cast<std::size_t>(p.attributes.integer("axis"))),
        by_element(p.attributes.flag("elements")),
        after(axis + (by_element ? 1 : indices.view.rank())),
        outer(element_count(part(gathered, 0, axis))),
        picked(element_count(part(gathered, axis, after))),
        inner(element_count(part(gathered, after, gathered.size()))),
        rule{p.input(0).shape()[axis], primitives::negative_of(p.attributes)} {}

  /// Defines `table_place(i, position)`: where the i-th gathered element is if its index is that.
  void define_places(Shader& shader, const View& table) const {
    Shape strides = append(part(table.strides, 0, axis), Shape::filled(after - axis, 0));
    strides = append(strides, part(table.strides, axis + 1, table.rank()));
    shader.places("origin", {table.offset, gathered, strides});
    shader.size("table_stride", table.strides[axis]);
    shader.define(R"(
fn table_place(i: i32, position: i32) -> i32 { return origin(i) + position * table_stride; })");
  }

  /// Defines `position_of(n)` for the n-th index: -1 if it is skipped, and -2 if it is refused.
  void define_positions(Shader& shader) const {
    shader.read_in_order("index", indices);
    shader.size("extent", rule.size);
    std::string_view if_negative = rule.negative == Negative::kSkipped ? "-1" : "-2";
    if (rule.negative == Negative::kFromEnd)
      if_negative = "select(-2, low + extent, high == -1 && low < 0 && low >= -extent)";
    shader.define(fmt::format(
        R"(
fn wide_index(n: i32) -> i64 {{ return {}; }}
fn position_of(n: i32) -> i32 {{
  let wide = wide_index(n);
  let low = i32(low_half_i64(wide));
  let high = i32(high_half_i64(wide));
  if (high < 0) {{ return {}; }}
  return select(-2, low, high == 0 && low >= 0 && low < extent);
}})",
        indices.dtype == DType::kI64 ? "index_at(n)" : "i64_of_i32(index_at(n))", if_negative));
  }

  /// A shader that has `position_of(n)` and `checked(n)`, which is the same but for reporting a
  /// fault. Whichever thread claims it looks for the first bad index, as the CPU would meet it.
  Shader checking(Planning& p) const {
    Shader shader;
    define_positions(shader);
    shader.define("fn is_refused(n: i32) -> bool { return position_of(n) == -2; }");
    define_first_refused(p, shader, indices.count());
    shader.may_refuse([rule = rule, shape = indices.shape()](std::int64_t n, std::int64_t index) {
      rule.refuse(index, position_at(n, shape));
    });
    shader.define(R"(
fn checked(n: i32) -> i32 {
  let position = position_of(n);
  if (position == -2) {
    if (claim_fault()) {
      let refused = first_refused(n);
      report(refused, wide_index(refused));
    }
  }
  return position;
})");
    return shader;
  }

  Array indices;
  Shape gathered;
  std::size_t axis;
  bool by_element;
  std::size_t after;  ///< The first of the gathered axes that follow those of the index.
  std::int64_t outer, picked, inner;
  primitives::IndexRule rule;
};

/// Whether each slice that an index picks is made of aligned vectors.
bool has_vector_slices(const Indexing& by, const View& table) {
  const auto is_whole = [](std::int64_t number) { return number % 4 == 0; };
  return !by.by_element && by.axis + 1 < table.rank() && table.strides.back() == 1 &&
         is_whole(table.offset) && is_whole(table.sizes.back()) &&
         std::all_of(table.strides.begin(), table.strides.end() - 1, is_whole);
}

/// The updates that may meet, in lists: one for all the slices, or one for each line of elements.
struct Lists {
  Array destinations;  ///< [list, update]: a position in the table, or a negative number.
  Array order;         ///< [list, rank]: the updates by destination, and then as they came.
};

/// Also checks the indices.
Lists order_updates(Planning& p, const Indexing& by) {
  const std::int64_t count = by.indices.count();
  const Shape shape{count / by.picked, by.picked};
  const Lists lists{p.scratch(DType::kI32, shape), p.scratch(DType::kI32, shape)};
  const bool is_ranked = by.picked <= kShortList || count <= kFewPairs / by.picked;
  Shader shader = by.checking(p);
  shader.places("listed",
                by.by_element
                    ? View{0, {by.outer, by.inner, by.picked}, {by.picked * by.inner, 1, by.inner}}
                    : View::dense({count}));
  shader.write("destination", lists.destinations);
  std::string statements = R"(
  let own = checked(listed(i));
  set_destination(i, own);)";
  if (is_ranked) {
    shader.size("picked", by.picked);
    shader.write("order", lists.order);
    statements += R"(
  let start = i - i % picked;
  var rank = 0;
  for (var other = start; other < start + picked; other += 1) {
    rank += i32(position_of(listed(other)) < own + i32(other < i));
  }
  set_order(start + rank, i - start);)";
  }
  shader.for_each(count, statements);
  p.add(std::move(shader));
  if (!is_ranked) sort_rows(p, lists.destinations, lists.order);
  return lists;
}

/// Makes the updates of `span` ranks from `first` on. Of those with one destination, the thread of
/// the first folds them all in turn, or that of the last replaces the element.
Shader updating(const Planning& p, const Indexing& by, const Lists& lists, std::int64_t first,
                std::int64_t span) {
  const std::optional<ScalarOp> op = primitives::scatter_op(p.attributes);
  const Array y = p.result();
  Shader shader;
  shader.read("destination", lists.destinations);
  shader.read("order", lists.order);
  shader.read_in_order("update", op ? p.input(2) : p.input(2).bits());
  shader.write("y", op ? y : y.bits());
  by.define_places(shader, y.view);
  shader.size("picked", by.picked);
  shader.size("inner", by.inner);
  shader.size("span", span);
  shader.argument("first", first);
  shader.define(R"(
fn ranked(list: i32, rank: i32) -> i32 {
  if (rank < first || rank >= first + span) { return -1; }
  return destination(list + order(list + rank));
})");
  const std::string finish =
      op ? fmt::format(R"(
  if (ranked(list, rank - 1) == position) {{ return; }}
  var total = y(place);
  for (var later = rank; ranked(list, later) == position; later += 1) {{
    let value = update_at(line + order(list + later) * inner);
    total = {};
  }}
  set_y(place, total);)",
                       applied(*op, y.dtype, y.dtype, std::array<std::string, 2>{"total", "value"}))
         : R"(
  if (ranked(list, rank + 1) == position) { return; }
  set_y(place, update_at(line + order(list + rank) * inner));)";
  shader.for_each(
      by.outer * span * by.inner,
      fmt::format(R"(
  let outer = i / inner / span;
  let rank = first + i / inner % span;
  let line = outer * picked * inner + i % inner;
  let list = {};
  let position = ranked(list, rank);
  if (position < 0) {{ return; }}
  let place = table_place(line, position);{})",
                  by.by_element ? "(outer * inner + i % inner) * picked" : "0", finish));
  return shader;
}

}  // namespace

void plan_gather(Planning& p) {
  const Array table = p.input(0).bits();
  const Array y = p.result().bits();
  const Indexing by(p, y.shape());
  if (by.indices.count() == 0) return;
  Shader shader = by.checking(p);
  if (y.count() == 0) {
    shader.for_each(by.indices.count(), "\n  checked(i);");
    return p.add(std::move(shader));
  }
  shader.read("table", table);
  shader.write("y", y);
  by.define_places(shader, table.view);
  shader.places("chooser",
                by.by_element ? y.view : View{0, {by.outer, by.picked, by.inner}, {0, 1, 0}});
  const bool in_fours = has_vector_slices(by, table.view);
  const std::int64_t width = in_fours ? 4 : 1;
  const std::string zeros =
      in_fours ? fmt::format("array<{}, 4>()", register_type(y.dtype)) : literal({}, y.dtype);
  shader.for_each(y.count() / width, fmt::format(R"(
  let position = checked(chooser({0} * i));
  var bits = {1};
  if (position >= 0) {{ bits = table_load{2}(table_place({0} * i, position)); }}
  y_store{2}({0} * i, bits);)",
                                                 width, zeros, in_fours ? "4" : ""));
  p.add(std::move(shader));
}

void plan_scatter(Planning& p) {
  plan_copy(p);
  p.step.is_update = true;
  const Indexing by(p, p.input(2).shape());
  if (by.indices.count() == 0) return;
  const Lists lists = order_updates(p, by);
  if (p.result().count() == 0) return;
  // All the updates may have one destination, and one thread can fold only so many.
  const std::int64_t most = primitives::scatter_op(p.attributes) ? kLongestWalk : by.picked;
  for (std::int64_t first = 0; first < by.picked; first += most)
    p.add(updating(p, by, lists, first, std::min(most, by.picked - first)));
}

}  // namespace spool::gpu
