// Slicing, joining and padding.
#include "flutter_ml/call.hpp"
#include "flutter_ml/geometry.hpp"
#include "ops/indexing.hpp"

namespace spool::flutter_ml {
namespace {

/// A tensor cut into rows that are as long as another is, and one of those.
struct Rows {
  Rows(Call& c, Call::Label whole, Call::Label part) {
    const std::int64_t length = c.count(part);
    if (length == 0 || length > c.count(whole))
      fail("{} is not a row of {}", c.mention(part), c.mention(whole));
    const std::int64_t count = c.count(whole) / length;
    table = reshape(resized(c.flat(whole), {count * length}), {count, length});
    if (count * length < c.count(whole)) rest = slice(c.flat(whole), 0, count * length);
    row = c.index_argument("row", count);
  }

  Value table;
  Value rest;  ///< None, unless some elements fill no row.
  Value row;
};

void read_row(Call& c) {
  const Rows x(c, "x", "y");
  c.set("y", take(x.table, x.row, 0));
}

void add_to_row(Call& c, Call::Label part, Call::Label whole) {
  const Rows rows(c, whole, part);
  const Value table = ops::put(rows.table, rows.row, c.flat(part), 0, "sum");
  c.set(whole, rows.rest ? concatenate({flatten(table), rows.rest}) : table);
}

/// The first of some columns of a matrix, and their shape.
std::pair<std::int64_t, Shape> columns(const Call& c, Call::Label matrix) {
  const Shape shape = c.shape(matrix, 2);
  const std::int64_t start = c.integer("start", 0, shape[1]);
  return {start, {shape[0], c.integer("end", start, shape[1]) - start}};
}

void stack_rows(Call& c) {
  Values parts(c.length("xs"));
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = c.flat({"xs", i});
  c.set("y", parts.empty() ? zeros({0}) : concatenate(parts));
}

/// Unlike most gradients, this overwrites.
void unstack_rows(Call& c) {
  Sizes lengths(c.length("dxs"));
  Size total = 0;
  for (std::size_t i = 0; i < lengths.size(); ++i)
    total = total + (lengths[i] = c.count({"dxs", i}));
  const Values parts = ops::cut(c.as("dy", {total.value()}), 0, lengths);
  for (std::size_t i = 0; i < parts.size(); ++i) c.set({"dxs", i}, parts[i]);
}

/// The shapes of two tensors as matrices that lie side by side. Along axis 0, each is one row.
std::pair<Shape, Shape> halves(const Call& c, Call::Label a, Call::Label b) {
  if (c.integer("axis", 0, 1) == 0) return {{1, c.count(a)}, {1, c.count(b)}};
  if (c.shape(a, 2)[0] != c.shape(b, 2)[0])
    fail("{} and {} must have as many rows", c.mention(a), c.mention(b));
  return {c.shape(a, 2), c.shape(b, 2)};
}

constexpr Opcode kSlicingOpcodes[] = {
    {2, "LOAD_SAMPLE", "x >y $row:i32", read_row},
    {4, "STORE_SAMPLE", "src >dst $row:i32", [](Call& c) { add_to_row(c, "src", "dst"); }},
    {700, "SLICE_ROW", "x >y $row:i32", read_row},
    {701, "SLICE_ROW_BACKWARD", "dy >dx $row:i32", [](Call& c) { add_to_row(c, "dy", "dx"); }},
    {702, "SLICE_COLUMN", "x >y start:i32 end:i32",
     [](Call& c) {
       const auto [start, shape] = columns(c, "x");
       c.set("y", ops::narrow(c.rows("x"), 1, start, shape[1]));
     }},
    {703, "SLICE_COLUMN_BACKWARD", "dy >dx start:i32 end:i32",
     [](Call& c) {
       const auto [start, shape] = columns(c, "dx");
       c.add("dx", shifted(c.as("dy", shape), {0, start}, c.shape("dx", 2)));
     }},
    {704, "STACK_ROWS", "xs... >y axis:i32", stack_rows},
    {705, "STACK_ROWS_BACKWARD", "dy >dxs... axis:i32", unstack_rows},
    {706, "CONCATENATE", "a b >y axis:i32",
     [](Call& c) {
       const auto [a, b] = halves(c, "a", "b");
       c.set("y", concatenate({c.as("a", a), c.as("b", b)}, 1));
     }},
    // Clients disagree about what `split` counts, so the shapes decide.
    {707, "CONCATENATE_BACKWARD", "dy >da >db axis:i32 split:i32",
     [](Call& c) {
       const auto [a, b] = halves(c, "da", "db");
       const Values parts = ops::cut(c.as("dy", {a[0], a[1] + b[1]}), 1, {a[1], b[1]});
       c.add("da", parts[0]);
       c.add("db", parts[1]);
     }},
    {708, "PAD2D", "x >y top:i32 bottom:i32 left:i32 right:i32",
     [](Call& c) {
       c.set("y", shifted(c.rows("x"), {c.integer("top"), c.integer("left")}, c.shape("y", 2)));
     }},
    {709, "PAD2D_BACKWARD", "dy >dx top:i32 bottom:i32 left:i32 right:i32",
     [](Call& c) {
       c.add("dx",
             shifted(c.rows("dy"), {-c.integer("top"), -c.integer("left")}, c.shape("dx", 2)));
     }},
};

}  // namespace

std::span<const Opcode> slicing_opcodes() { return kSlicingOpcodes; }

}  // namespace spool::flutter_ml
