// Pools and their gradients. A pool's result folds the pixels of its window, and an element of a
// gradient folds the windows that it is in, so no two threads write to one place.
#include "primitives/pool.hpp"

#include "core/memory.hpp"
#include "devices/gpu/codegen/reals.hpp"
#include "devices/gpu/codegen/steps.hpp"
#include "primitives/window.hpp"

namespace spool::gpu {
namespace {

using primitives::Pooling;

/// Up to this many terms are one thread's.
constexpr std::int64_t kFewTerms = 16;
constexpr std::int64_t kEnoughThreads = 65536;
constexpr std::int64_t kFewEach = 64, kManyEach = 2048;  // For one thread, in a part.

/// For each `i` of the outputs, `finish(i, total)` of what `join(i, a, b)` makes of `nothing()` and
/// each `term(i, j)`. The shader has those functions.
struct Folding {
  Shader shader;
  DType dtype;  ///< Of the terms.
  std::int64_t outputs;
  std::int64_t terms;
  std::string term = "term";
};

/// Many terms are shared among the threads of a group, and more among groups, whose totals are the
/// terms of another pass.
void add_fold(Planning& p, Folding fold) {
  const std::int64_t along =
      fold.terms <= kFewTerms ? 1 : lanes_for(fold.terms, kThreads / lanes_for(fold.outputs, 32));
  const std::int64_t part_length =
      along * (fold.outputs * along < kEnoughThreads ? kFewEach : kManyEach);
  const std::int64_t parts = std::max<std::int64_t>(ceil_div(fold.terms, part_length), 1);
  const std::int64_t blocks = ceil_div(fold.outputs, kThreads / along);

  Shader shader = fold.shader;
  shader.groups = blocks * parts;
  shader.size("outputs", fold.outputs);
  shader.size("terms", fold.terms);
  shader.size("blocks", blocks);
  shader.size("part_length", part_length);
  shader.constant("along", along);
  shader.constant("across", kThreads / along);
  if (along > 1) shader.share("totals", fold.dtype, kThreads);
  constexpr std::string_view kJoinThreads = R"(
  totals[thread] = total;
  for (var reach = along / 2; reach > 0; reach /= 2) {
    barrier();
    if (lane < reach && i < outputs) {
      totals[thread] = join(i, totals[thread], totals[thread + reach * across]);
    }
  }
  total = totals[thread];)";
  shader.define(
      fmt::format(R"(
fn main(group: i32, thread: i32) {{
  let i = group % blocks * across + thread % across;
  let lane = thread / across;
  let part = {};
  var total = nothing();
  if (i < outputs) {{
    let end = min((part + 1) * part_length, terms);
    for (var j = part * part_length + lane; j < end; j += along) {{
      total = join(i, total, {}(i, j));
    }}
  }}{}
  if (lane == 0 && i < outputs) {{ {}; }}
}})",
                  parts > 1 ? "group / blocks" : "0", fold.term, along > 1 ? kJoinThreads : "",
                  parts > 1 ? "set_kept(part * outputs + i, total)" : "finish(i, total)"));
  if (parts == 1) return p.add(with_reals(std::move(shader), p.result().dtype));

  const Array kept = p.scratch(fold.dtype, {parts, fold.outputs});
  shader.write("kept", kept);
  p.add(with_reals(std::move(shader), p.result().dtype));
  fold.term += "_again";
  fold.terms = parts;
  fold.shader.read(fold.term + "_kept", kept);
  fold.shader.define(
      fmt::format("fn {0}(i: i32, j: i32) -> {1} {{ return {0}_kept(j * outputs + i); }}",
                  fold.term, register_type(fold.dtype)));
  add_fold(p, std::move(fold));
}

/// The view, standing still along the spatial axes of an image of these sizes.
View without_space(const View& view, const Shape& sizes) {
  View still{view.offset, sizes, Shape::filled(sizes.size(), 0)};
  still.strides[0] = view.strides[0];
  still.strides.back() = view.strides.back();
  return still;
}

// Each finds `at`, the position along one axis of the j-th window that may lie over element i.
constexpr std::string_view kTryWindow = R"(
  let padded{0} = coordinate{0}(i) + before{0};
  let at{0} = min(padded{0} / stride{0}, windows{0} - 1) - cover{0}(j);
  let into{0} = padded{0} - at{0} * stride{0};
  let is_tap{0} = into{0} % dilation{0} == 0 && into{0} / dilation{0} < kernel{0};
  if (at{0} < 0 || !is_tap{0}) {{ return -1; }})";
constexpr std::string_view kTryTap = R"(
  let start{0} = coordinate{0}(i) + before{0} - cover{0}(j) * dilation{0};
  let at{0} = start{0} / stride{0};
  if (start{0} < 0 || start{0} % stride{0} != 0 || at{0} >= windows{0}) {{ return -1; }})";

/// A window is known by its result's position in row-major order, and a pixel by its own in space.
class Windows {
 public:
  Windows(const Planning& p, const Shape& pooled)
      : x_(p.input(0)),
        pooled_(pooled),
        window_(p.attributes, p.arguments(), x_.shape(), Shape(p.attributes.integers("kernel"))),
        pooling_(primitives::pooling_of(p.attributes)),
        taps_(window_.kernel),
        covers_(window_.kernel) {
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      taps_[axis] = std::min(taps_[axis], ceil_div(window_.input[axis], window_.dilations[axis]));
      covers_[axis] = std::min(covers_[axis], spanning(axis));
    }
  }

  bool is_max() const { return pooling_ == Pooling::kMax; }
  /// The most pixels in a window, and the most windows over a pixel.
  std::int64_t taps() const { return element_count(taps_); }
  std::int64_t covers() const { return element_count(covers_); }

  /// Has `pixel_in(window, j)`, which is -1 for a tap that falls outside the image;
  /// `value_in(window, pixel)` if it is to read the image; and `divisor(window)` for an average.
  Shader shader(bool reads_image) const {
    Shader shader;
    std::string steps;
    std::string inside = "1";
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      const auto named = [&](std::string_view name) { return fmt::format("{}{}", name, axis); };
      shader.size(named("extent"), window_.input[axis]);
      shader.size(named("kernel"), window_.kernel[axis]);
      shader.size(named("stride"), window_.strides[axis]);
      shader.size(named("dilation"), window_.dilations[axis]);
      shader.size(named("before"), window_.before[axis]);
      // No coordinate is greater, so this refuses a window whose arithmetic would overflow.
      shader.size(named("bound"), window_.before[axis] + window_.input[axis] + window_.after[axis] +
                                      window_.dilations[axis]);
      shader.places(named("position"), positions_along(pooled_, axis + 1));
      shader.places(named("tap"), positions_along(taps_, axis));
      shader.define(fmt::format(R"(
fn origin{0}(window: i32) -> i32 {{ return position{0}(window) * stride{0} - before{0}; }}
fn taps_before{0}(window: i32, edge: i32) -> i32 {{
  return min((max(edge - origin{0}(window), 0) + dilation{0} - 1) / dilation{0}, kernel{0});
}}
fn taps_inside{0}(window: i32) -> i32 {{
  return taps_before{0}(window, extent{0}) - taps_before{0}(window, 0);
}})",
                                axis));
      steps += fmt::format(R"(
  if (tap{0}(j) >= taps_inside{0}(window)) {{ return -1; }}
  pixel = pixel * extent{0} + origin{0}(window);
  pixel += (taps_before{0}(window, 0) + tap{0}(j)) * dilation{0};)",
                           axis);
      inside += fmt::format(" * taps_inside{}(window)", axis);
    }
    shader.define(fmt::format(
        "fn pixel_in(window: i32, j: i32) -> i32 {{\n  var pixel = 0;{}\n  return pixel;\n}}",
        steps));
    if (!is_max()) {
      define_real(shader, "area", static_cast<double>(element_count(window_.kernel)), x_.dtype);
      shader.define(fmt::format("fn divisor(window: i32) -> Real {{ return {}; }}",
                                pooling_ == Pooling::kAverage ? "area()" : "Real(" + inside + ")"));
    }
    if (!reads_image) return shader;
    shader.read("x", x_);
    shader.places("x_plane", without_space(x_.view, pooled_));
    shader.places("x_pixel", {0, window_.input, part(x_.view.strides, 1, rank() + 1)});
    shader.define(
        "fn value_in(window: i32, pixel: i32) -> Real { return x(x_plane(window) + "
        "x_pixel(pixel)); "
        "}");
    return shader;
  }

  /// `window_over(i, j)` for an element of the image, which may be -1; and `pixel_of(i)`.
  void define_covers(Shader& shader) const {
    const View windows = View::dense(pooled_);
    std::string steps;
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      const auto named = [&](std::string_view name) { return fmt::format("{}{}", name, axis); };
      shader.size(named("windows"), pooled_[axis + 1]);
      shader.size(named("windows_apart"), windows.strides[axis + 1]);
      shader.places(named("coordinate"), positions_along(x_.shape(), axis + 1));
      shader.places(named("cover"), positions_along(covers_, axis));
      // It tries each window that spans the pixel, or each tap, whichever are fewer.
      steps +=
          fmt::format(fmt::runtime(covers_[axis] == spanning(axis) ? kTryWindow : kTryTap), axis);
      steps += fmt::format("\n  window += at{0} * windows_apart{0};", axis);
    }
    shader.places("first_window", without_space(windows, x_.shape()));
    shader.places(
        "pixel_of",
        {0, x_.shape(), append(append(Shape{0}, View::dense(window_.input).strides), Shape{0})});
    shader.define(fmt::format(R"(
fn window_over(i: i32, j: i32) -> i32 {{
  var window = first_window(i);{}
  return window;
}})",
                              steps));
  }

 private:
  std::size_t rank() const { return window_.input.size(); }
  /// The most windows whose first and last taps lie either side of a coordinate.
  std::int64_t spanning(std::size_t axis) const {
    const std::int64_t reach = (window_.kernel[axis] - 1) * window_.dilations[axis] + 1;
    return std::min(pooled_[axis + 1], ceil_div(reach, window_.strides[axis]));
  }

  Array x_;
  Shape pooled_;
  primitives::Window window_;
  Pooling pooling_;
  Shape taps_;
  Shape covers_;
};

constexpr std::string_view kSum = R"(
fn nothing() -> Real { return Real(0); }
fn join(i: i32, a: Real, b: Real) -> Real { return a + b; })";

/// Of two pixels or -1, in either order.
constexpr std::string_view kBetter = R"(
fn better(window: i32, a: i32, b: i32) -> i32 {
  let early = min(a, b);
  let late = max(a, b);
  if (early < 0) { return late; }
  let held = value_in(window, early);
  return select(late, early, is_nan_Real(held) || less_equal_Real(value_in(window, late), held));
})";

/// Has `winner(window)`, the pixel of its first maximum. Where windows are small and overlap
/// little, each pixel finds that anew, which costs less than another pass.
Shader with_winners(Planning& p, const Windows& windows) {
  Shader shader = windows.shader(true);
  shader.define(kBetter);
  if (windows.taps() * windows.covers() <= kFewTerms) {
    shader.size("taps", windows.taps());
    shader.define(R"(
fn winner(window: i32) -> i32 {
  var best = -1;
  for (var j = 0; j < taps; j += 1) { best = better(window, best, pixel_in(window, j)); }
  return best;
})");
    return shader;
  }
  const Array winners = p.scratch(DType::kI32, p.input(1).shape());
  shader.write("winner", winners);
  shader.define(R"(
fn nothing() -> i32 { return -1; }
fn term(i: i32, j: i32) -> i32 { return pixel_in(i, j); }
fn join(i: i32, a: i32, b: i32) -> i32 { return better(i, a, b); }
fn finish(i: i32, total: i32) { set_winner(i, total); })");
  add_fold(p, {std::move(shader), DType::kI32, winners.count(), windows.taps()});
  Shader next = windows.shader(false);
  next.read("winner", winners);
  return next;
}

}  // namespace

void plan_pool(Planning& p) {
  const Array y = p.result();
  if (y.count() == 0) return;
  const Windows windows(p, y.shape());
  Shader shader = windows.shader(true);
  shader.write("y", y);
  shader.define(R"(
fn term(i: i32, j: i32) -> Real {
  let pixel = pixel_in(i, j);
  if (pixel < 0) { return nothing(); }
  return value_in(i, pixel);
})");
  if (windows.is_max()) {
    shader.define(R"(
fn nothing() -> Real { return -infinity_Real(); }
fn join(i: i32, a: Real, b: Real) -> Real { return max_Real(a, b); }
fn finish(i: i32, total: Real) { set_y(i, total); })");
  } else {
    shader.define(kSum);
    shader.define("fn finish(i: i32, total: Real) { set_y(i, div_Real(total, divisor(i))); }");
  }
  add_fold(p, {std::move(shader), accumulator(y.dtype), y.count(), windows.taps()});
}

void plan_pool_grad(Planning& p) {
  const Array dx = p.result();
  if (dx.count() == 0) return;
  const Windows windows(p, p.input(1).shape());
  Shader shader = windows.is_max() ? with_winners(p, windows) : windows.shader(false);
  windows.define_covers(shader);
  shader.read_in_order("dy", p.input(1));
  shader.write("dx", dx);
  shader.define(kSum);
  shader.define(fmt::format(R"(
fn term(i: i32, j: i32) -> Real {{
  let window = window_over(i, j);
  if (window < 0) {{ return nothing(); }}
  return {};
}}
fn finish(i: i32, total: Real) {{ set_dx(i, total); }})",
                            windows.is_max()
                                ? "select(nothing(), dy_at(window), winner(window) == pixel_of(i))"
                                : "dy_at(window) / divisor(window)"));
  add_fold(p, {std::move(shader), accumulator(dx.dtype), dx.count(), windows.covers()});
}

}  // namespace spool::gpu
