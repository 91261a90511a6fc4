// Softmax, cross entropy and normalisation. Each measures a centre and a spread of every row, and
// makes its results from those. A power of two of threads share a row. A long one is cut into
// parts, which a first pass measures, and the second measures the row from those.
#include "core/memory.hpp"
#include "devices/gpu/codegen/reals.hpp"
#include "devices/gpu/codegen/refusals.hpp"
#include "primitives/softmax.hpp"

namespace spool::gpu {
namespace {

constexpr std::int64_t kLongestWholeRow = 4096;
constexpr std::int64_t kMostParts = 1024;

// A measure says how pieces make a whole. A piece is an element or a part, and `share` is the
// fraction of the whole's elements that it has.

/// The greatest element, and the sum of the exponentials about it. That sum is NaN if there is a
/// NaN or +inf, and zero if there is nothing but -inf.
constexpr std::string_view kExponentials = R"(
fn element(row: i32, j: i32) -> Real { return x(x_row(row) + j * x_stride); }
fn element_spread() -> Real { return Real(1); }
fn no_centre() -> Real { return lowest(); }
fn centre_term(centre: Real, share: Real) -> Real { return centre; }
fn join_centres(a: Real, b: Real) -> Real { return max(a, b); }
fn spread_term(apart: Real, spread: Real, share: Real) -> Real {
  return spread * exp_Real(apart);
})";

/// The mean and the variance. Elements count from the row's first, so that a mean far from zero
/// loses none of their digits.
constexpr std::string_view kMoments = R"(
fn element(row: i32, j: i32) -> Real { return x(x_row(row) + j * x_stride) - x(x_row(row)); }
fn element_spread() -> Real { return Real(0); }
fn no_centre() -> Real { return Real(0); }
fn centre_term(centre: Real, share: Real) -> Real { return centre * share; }
fn join_centres(a: Real, b: Real) -> Real { return a + b; }
fn spread_term(apart: Real, spread: Real, share: Real) -> Real {
  return (spread + apart * apart) * share;
})";

/// The mean of the squares, as a variance about a centre that stays at zero.
constexpr std::string_view kSquares = R"(
fn element(row: i32, j: i32) -> Real { return x(x_row(row) + j * x_stride); }
fn element_spread() -> Real { return Real(0); }
fn no_centre() -> Real { return Real(0); }
fn centre_term(centre: Real, share: Real) -> Real { return Real(0); }
fn join_centres(a: Real, b: Real) -> Real { return Real(0); }
fn spread_term(apart: Real, spread: Real, share: Real) -> Real {
  return (spread + apart * apart) * share;
})";

constexpr std::string_view kElementsAsPieces = R"(
fn piece_centre(row: i32, j: i32) -> Real { return element(row, j); }
fn piece_spread(row: i32, j: i32) -> Real { return element_spread(); }
fn piece_share(j: i32, count: i32) -> Real { return Real(1) / Real(count); })";

constexpr std::string_view kPartsAsPieces = R"(
fn piece_centre(row: i32, j: i32) -> Real { return measured(2 * (row * parts + j)); }
fn piece_spread(row: i32, j: i32) -> Real { return measured(2 * (row * parts + j) + 1); }
fn piece_share(j: i32, count: i32) -> Real {
  return Real(min(part_length, extent - j * part_length)) / Real(extent);
})";

constexpr std::string_view kMain = R"(
fn main(group: i32, thread: i32) {{
  let lane = thread % lanes;
  let team = group * ({} / lanes) + thread / lanes;
  let row = team / teams;
  let begin = team % teams * part_length;
  let end = begin + min(part_length, extent - begin);
  let first = {};
  let stop = select(0, {}, row < rows);

  var own = no_centre();
  for (var j = first + lane; j < stop; j += lanes) {{
    own = join_centres(own, centre_term(piece_centre(row, j), piece_share(j, stop - first)));
  }}
  centres[thread] = own;
  for (var reach = lanes / 2; reach > 0; reach /= 2) {{
    barrier();
    if (lane < reach) {{
      centres[thread] = join_centres(centres[thread], centres[thread + reach]);
    }}
  }}
  barrier();
  let centre = centres[thread - lane];

  own = Real(0);
  for (var j = first + lane; j < stop; j += lanes) {{
    let apart = piece_centre(row, j) - centre;
    own += spread_term(apart, piece_spread(row, j), piece_share(j, stop - first));
  }}
  spreads[thread] = own;
  for (var reach = lanes / 2; reach > 0; reach /= 2) {{
    barrier();
    if (lane < reach) {{ spreads[thread] += spreads[thread + reach]; }}
  }}
  barrier();
  let spread = spreads[thread - lane];
  if (row >= rows) {{ return; }}
{}
}})";

constexpr std::string_view kKeepMeasures = R"(
  if (lane == 0) {
    set_measured(2 * team, centre);
    set_measured(2 * team + 1, spread);
  })";

/// Statements that store the elements of a team's part, after `before`.
std::string storing(std::string_view before, std::string_view value) {
  return fmt::format(R"(
  {}
  for (var j = begin + lane; j < end; j += lanes) {{ set_y(row * extent + j, {}); }})",
                     before, value);
}

/// Measures the rows of the first input, and then has `last` run `statements`, in which the result
/// is `y`. They run in a team of threads for each part, or for each row if it has a single result.
void measure_rows(Planning& p, std::string_view measure, Shader last, std::string_view statements) {
  const Array x = p.input(0);
  const View starts = x.view.axes(0, x.view.rank() - 1);
  const std::int64_t rows = starts.count();
  const std::int64_t extent = x.shape().back();
  const std::int64_t part_length =
      std::max(kLongestWholeRow, round_up(ceil_div(extent, kMostParts), kThreads));
  const std::int64_t parts = std::max<std::int64_t>(ceil_div(extent, part_length), 1);
  const std::int64_t lanes = lanes_for(ceil_div(extent, 4), kThreads);

  const auto add = [&](Shader shader, std::int64_t teams, bool is_of_parts, std::string_view end) {
    shader.groups = ceil_div(rows * teams, kThreads / lanes);
    shader.size("rows", rows);
    shader.size("extent", extent);
    shader.size("x_stride", x.view.strides.back());
    shader.argument("lanes", lanes);
    shader.argument("teams", teams);
    shader.argument("part_length", part_length);
    shader.read("x", x);
    shader.places("x_row", starts);
    shader.share("centres", x.dtype, kThreads);
    shader.share("spreads", x.dtype, kThreads);
    define_lowest(shader, x.dtype);
    shader.define(measure);
    shader.define(is_of_parts ? kPartsAsPieces : kElementsAsPieces);
    shader.define(fmt::format(kMain, kThreads, is_of_parts ? "0" : "begin",
                              is_of_parts ? "parts" : "end", end));
    p.add(with_reals(std::move(shader), x.dtype));
  };
  if (parts > 1) {
    const Array measured = p.scratch(accumulator(x.dtype), {rows, parts, 2});
    Shader first;
    first.write("measured", measured);
    add(std::move(first), parts, false, kKeepMeasures);
    last.read("measured", measured);
    last.argument("parts", parts);
  }
  last.write("y", p.result());
  add(std::move(last), p.result().shape() == x.shape() ? parts : 1, parts > 1, statements);
}

/// `label_of(row)`, and `is_refused(row)` for one that is none of the classes.
void define_labels(Shader& shader, const Planning& p) {
  const Array labels = p.input(1);
  shader.read_in_order("labels", labels);
  shader.size("classes", p.input(0).shape().back());
  shader.define(
      fmt::format("fn label_of(row: i32) -> i64 {{ return {}; }}",
                  labels.dtype == DType::kI64 ? "labels_at(row)" : "i64_of_i32(labels_at(row))"));
  shader.define(R"(
fn is_refused(row: i32) -> bool {
  let label = label_of(row);
  return high_half_i64(label) != 0u || low_half_i64(label) >= u32(classes);
})");
}

}  // namespace

void plan_softmax(Planning& p) {
  if (p.result().count() == 0) return;
  measure_rows(p, kExponentials, {},
               p.attributes.flag("log") ? storing("let excess = log_Real(spread);",
                                                  "(element(row, j) - centre) - excess")
                                        : storing("let factor = div_Real(Real(1), spread);",
                                                  "exp_Real(element(row, j) - centre) * factor"));
}

void plan_cross_entropy(Planning& p) {
  if (p.result().count() == 0) return;
  const Array labels = p.input(1);
  const std::int64_t classes = p.input(0).shape().back();
  Shader shader;
  define_labels(shader, p);
  define_first_refused(p, shader, labels.count());
  shader.may_refuse(
      [classes](std::int64_t, std::int64_t label) { primitives::checked_label(label, classes); });
  measure_rows(p, kExponentials, std::move(shader), R"(
  if (lane != 0) { return; }
  if (!is_refused(row)) {
    set_y(row, log_Real(spread) - (element(row, i32(low_half_i64(label_of(row)))) - centre));
  } else if (claim_fault()) {
    let refused = first_refused(row);
    report(refused, label_of(refused));
  })");
}

void plan_cross_entropy_grad(Planning& p) {
  if (p.result().count() == 0) return;
  Shader shader;
  define_labels(shader, p);
  shader.read_in_order("dy", p.input(2));
  measure_rows(p, kExponentials, std::move(shader),
               storing(R"(let factor = div_Real(Real(1), spread);
  let wanted = select(i32(low_half_i64(label_of(row))), -1, is_refused(row));
  let slope = dy_at(row);)",
                       "(exp_Real(element(row, j) - centre) * factor - select(Real(0), Real(1), j "
                       "== wanted)) * slope"));
}

void plan_normalize(Planning& p) {
  if (p.result().count() == 0) return;
  Shader shader;
  shader.read_in_order("scale", p.input(1));
  const bool is_centred = p.input_count() == 3;
  if (is_centred) shader.read_in_order("bias", p.input(2));
  define_real(shader, "epsilon", p.attributes.real("epsilon"), p.result().dtype);
  measure_rows(p, is_centred ? kMoments : kSquares, std::move(shader),
               storing("let factor = div_Real(Real(1), sqrt_Real(spread + epsilon()));",
                       is_centred ? "(element(row, j) - centre) * factor * scale_at(j) + bias_at(j)"
                                  : "element(row, j) * factor * scale_at(j)"));
}

}  // namespace spool::gpu
