// Embeddings, the parts of a decoder, and Markov chains.
#include "flutter_ml/call.hpp"
#include "flutter_ml/geometry.hpp"
#include "ops/indexing.hpp"

namespace spool::flutter_ml {
namespace {

/// An id that is outside the table reads zeros, and has no gradient.
Value where_known(const Positions& ids, const Value& rows) {
  return where(expand_dims(ids.is_inside, 1), rows, 0);
}

/// The scores, with `fill` where a key comes after its query.
Value causal(Call& c, Call::Label scores, double fill) {
  const std::int64_t n = c.integer("seq", 0);
  const Value x = c.as(scores, {c.integer("batch", 0) * c.integer("heads", 0), n, n});
  return where(greater(iota(x.sizes(), 2), iota(x.sizes(), 1)), fill, x);
}

/// Turns feature i with i + dim / 2. If `dim` is odd, the last feature is that of `rest`.
Value rotated(Call& c, Call::Label features, bool is_backward,
              const std::optional<Call::Label>& rest) {
  const Shape shape{c.integer("batch", 1), c.integer("seq", 1), c.integer("heads", 1),
                    c.integer("dim", 1)};
  const Value x = c.as(features, shape);
  const std::int64_t seq = shape[1];
  const std::int64_t half = shape[3] / 2;
  const std::int64_t width = c.shape("cos", 2)[1];  // Of both tables.
  const auto table = [&](Call::Label label) {
    if (width < half || c.count(label) < (seq - 1) * width + half)
      fail("{} must have {} rows of at least {}", c.mention(label), seq, half);
    return ops::narrow(reshape(resized(c.flat(label), {seq * width}), {seq, 1, width}), 2, 0, half);
  };
  const Value cosine = table("cos");
  const Value sine = is_backward ? -table("sin") : table("sin");
  const Value a = ops::narrow(x, 3, 0, half);
  const Value b = ops::narrow(x, 3, half, half);
  Values parts{a * cosine - b * sine, b * cosine + a * sine};
  if (shape[3] % 2 != 0)
    parts.push_back(ops::narrow(rest ? c.as(*rest, shape) : zeros_like(x), 3, 2 * half, 1));
  return concatenate(parts, 3);
}

/// A Markov chain: a table with a row for each history.
struct Chain {
  Chain(Call& c, Call::Label table)
      : order(c.integer("order", 0, 31)),
        states(c.integer("states", 1)),
        rows(c.as(table, {c.count(table) / states, states})) {}

  /// The row of each of the histories [n, order]. They are read in base 2, however many states
  /// there are.
  Value row_of(Call& c, const Value& histories) const {
    const Value powers = left_shift(1, order - 1 - iota({order}));
    return c.indices(sum(histories * powers, 1), rows.size(0).value(), "the row of a history");
  }

  std::int64_t order;
  std::int64_t states;
  Value rows;
};

void markov_count(Call& c) {
  const Chain chain(c, "counts");
  const std::int64_t n = c.count("seq") - chain.order;
  if (n <= 0) return;
  const Value states = c.indices(c.flat("seq"), chain.states, "a state");
  const Value runs = windows(states, 0, {n, chain.order + 1, 1});
  const Value cells = chain.row_of(c, ops::narrow(runs, 1, 0, chain.order)) * chain.states +
                      ops::narrow(states, 0, chain.order, n);
  c.set("counts", ops::put(flatten(chain.rows), cells, ones({n}), 0, "sum"));
}

void markov_predict(Call& c) {
  const Chain chain(c, "probs");
  const Value histories = c.as("hist", {c.count("y") / chain.states, chain.order});
  c.set("y", take(chain.rows, chain.row_of(c, c.indices(histories, chain.states, "a state")), 0));
}

constexpr Opcode kSequenceOpcodes[] = {
    {606, "EMBEDDING_FORWARD", "ids table >y",
     [](Call& c) {
       const Positions ids(c("ids"), c.shape("table", 2)[0]);
       c.set("y", where_known(ids, take(c.rows("table"), ids.index, 0)));
     }},
    {607, "EMBEDDING_BACKWARD", "dy ids >dtable",
     [](Call& c) {
       const Shape table = c.shape("dtable", 2);
       const Positions ids(c("ids"), table[0]);
       const Value dy = where_known(ids, c.as("dy", {c.count("ids"), table[1]}));
       c.set("dtable", ops::put(c.rows("dtable"), ids.index, dy, 0, "sum"));
     }},
    {900, "MARKOV_COUNT", "seq >counts order:i32 states:i32", markov_count},
    {902, "MARKOV_NORMALIZE", "counts >probs histories:i32 states:i32",
     [](Call& c) {
       const std::int64_t states = c.integer("states", 1);
       const Value counts = c.as("counts", {c.integer("histories", 0), states});
       const Value total = sum(counts, 1, true);
       c.set("probs", where(greater(total, 0), counts / total, 1 / static_cast<double>(states)));
     }},
    {904, "MARKOV_PREDICT", "hist probs >y order:i32 states:i32", markov_predict},
    {2002, "CAUSAL_MASK_FORWARD", "x >y batch:i32 heads:i32 seq:i32",
     [](Call& c) { c.set("y", causal(c, "x", -10000)); }},
    {2003, "CAUSAL_MASK_BACKWARD", "dy >dx batch:i32 heads:i32 seq:i32",
     [](Call& c) { c.add("dx", causal(c, "dy", 0)); }},
    {2004, "ROPE_FORWARD", "x cos sin >y batch:i32 seq:i32 heads:i32 dim:i32",
     [](Call& c) { c.set("y", rotated(c, "x", false, "y")); }},
    {2005, "ROPE_BACKWARD", "dy cos sin >dx batch:i32 seq:i32 heads:i32 dim:i32",
     [](Call& c) { c.add("dx", rotated(c, "dy", true, std::nullopt)); }},
    {2008, "ARGMAX_FORWARD", "x >y",
     [](Call& c) {
       const Value x = c.rows("x");
       c.set("y", cast(argmax(where(isnan(x), -ops::kInfinite, x), 1), DType::kF32));
     }},
};

}  // namespace

std::span<const Opcode> sequence_opcodes() { return kSequenceOpcodes; }

}  // namespace spool::flutter_ml
