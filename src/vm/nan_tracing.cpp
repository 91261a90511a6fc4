// From an element back to its origin: through the steps of an expression, which are replayed at
// that one position, and through the launches that made what they read.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "primitives/fused.hpp"
#include "primitives/map.hpp"
#include "primitives/reach.hpp"
#include "primitives/softmax.hpp"
#include "vm/nan_trail.hpp"

namespace spool::vm {
namespace {

using Kind = Origin::Kind;
using Part = Origin::Part;
using Values = std::vector<Scalar>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The first position within a reach for which `is_wanted` holds.
template <class IsWanted>
std::optional<Shape> find_position(const Shape& sizes, const Shape& reach, IsWanted is_wanted) {
  Shape free = sizes;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (reach[axis] != primitives::kAnywhere) free[axis] = 1;
  }
  if (element_count(free) == 0) return std::nullopt;
  Shape offset = Shape::filled(sizes.size(), 0);
  do {
    Shape position = offset;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis)
      position[axis] = std::max(offset[axis], reach[axis]);
    if (is_wanted(position)) return position;
  } while (advance(offset, free));
  return std::nullopt;
}

/// Whether it is `wanted`, which may be NaN.
bool is_number(Scalar value, double wanted) {
  return std::isnan(wanted) ? std::isnan(value.real()) : value.real() == wanted;
}

/// The numbers of an oddity. A mask is -inf, so +inf is the likelier fault.
std::span<const double> numbers_of(Oddity oddity) {
  static constexpr std::array<double, 3> kAll{NAN, kInfinity, -kInfinity};
  return oddity == Oddity::kNan ? std::span(kAll).first(1) : std::span(kAll).subspan(1);
}

Origin computed_with(Origin origin, const std::string& node) {
  if (!origin.computed_with_by) origin.computed_with_by = node;
  return origin;
}

/// Traces within one launch, from one of its results.
class Tracer {
 public:
  explicit Tracer(std::shared_ptr<const Launched> launch, std::size_t result = 0)
      : launch_(std::move(launch)), result_(result) {
    for (const Launched::Input& input : launch_->inputs) inputs_.push_back(input.ref());
    if (launch_->expression == nullptr) return;
    every_step_ = {launch_->expression->steps, {}};
    every_step_.results.resize(every_step_.steps.size());
    std::iota(every_step_.results.begin(), every_step_.results.end(), 0);
  }

  Origin of_result(const Shape& position, Oddity oddity) const {
    if (launch_->expression == nullptr) return of_primitive(position, oddity);
    const std::size_t step = launch_->expression->results[result_];
    if (kernel_.primitive == &primitives::kReduce) return of_fold(step, position, oddity);
    return of_replayed(step, position, oddity, kernel_.source);
  }

  Origin of_operand(std::size_t step, std::size_t reader, const Shape& position) const {
    const std::string& node = node_of(every_step_.steps[reader]);
    return computed_with(of_replayed(step, position, Oddity::kNan, node), node);
  }

 private:
  bool has_epilogue() const { return primitives::has_epilogue(kernel_); }
  const std::string& node_of(const Step& step) const {
    return step.source.empty() ? kernel_.source : step.source;
  }
  /// The launch's input that the expression's first one, after any product, stands for.
  std::size_t first_read() const { return has_epilogue() ? primitives::factor_count(kernel_) : 0; }

  Origin here(Kind kind, Part part, const std::string& node, const Shape& position) const {
    return {kind, launch_, part, node, position, result_};
  }

  Values replay(const Shape& position) const {
    const std::span<const std::int64_t> arguments =
        has_epilogue() ? std::span<const std::int64_t>()
                       : primitives::body_arguments(kernel_, launch_->arguments);
    primitives::Evaluator evaluator(every_step_, std::span(inputs_).subspan(first_read()),
                                    launch_->domain, arguments, has_epilogue() ? 1 : 0);
    Scalar given;
    if (has_epilogue()) {
      const Tensor& product = launch_->product();
      given = load(product.dtype(), product.bytes(), View::dense(product.shape()).at(position));
    }
    evaluator.run(position, given);
    Values values(every_step_.steps.size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = evaluator.result(i);
    return values;
  }

  Origin of_replayed(std::size_t step, const Shape& position, Oddity oddity,
                     const std::string& reader) const {
    const Values values = replay(position);
    if (is(oddity, values[step], every_step_.steps[step].dtype))
      return of_step(step, position, values, oddity, reader);
    // The device has computed it otherwise than the replay, as Winograd's method does.
    return of_primitive(position, oddity);
  }

  /// Of the element at `own` of an input, which `reader` read for the domain's `position`.
  Origin of_input(std::size_t input, const Shape& own, const Shape& position, Oddity oddity,
                  const std::string& reader) const {
    const Launched::Input& read = launch_->inputs[input];
    const std::int64_t index = read.view.at(own);
    if (read.maker.launch) return trace(read.maker, index, oddity);
    if (const auto& settled = read.maker.settled[static_cast<std::size_t>(oddity)]) return *settled;
    Origin origin = here(Kind::kRead, Part::kWhole, reader, position);
    origin.input = input;
    origin.index = index;
    return origin;
  }

  Origin of_step(std::size_t number, const Shape& position, const Values& values, Oddity oddity,
                 const std::string& reader) const {
    const Step& step = every_step_.steps[number];
    const bool is_reduction = kernel_.primitive == &primitives::kReduce;
    const Part part = has_epilogue() ? Part::kEpilogue : is_reduction ? Part::kBody : Part::kWhole;
    if (step.op == ScalarOp::kConstant) return here(Kind::kWritten, part, reader, position);
    if (step.op == ScalarOp::kInput) {
      if (has_epilogue() && step.which() == 0) return of_primitive(position, oddity);
      const std::size_t input = first_read() + step.which() - (has_epilogue() ? 1 : 0);
      return of_input(input, primitives::before_broadcast(inputs_[input].shape(), position),
                      position, oddity, reader);
    }

    const std::string& node = node_of(step);
    const auto follow = [&](std::size_t operand, Oddity kind) {
      return of_step(operand, position, values, kind, node);
    };
    const auto operand_is = [&](std::size_t operand, Oddity kind) {
      return is(kind, values[operand], every_step_.steps[operand].dtype);
    };
    if (step.op == ScalarOp::kSelect)
      return follow(step.operands[values[step.operands[0]].integer() != 0 ? 1 : 2], oddity);
    // Of max(-inf, inf), the second is the one that counts.
    std::optional<std::size_t> cause;
    for (const std::uint16_t operand : step.used()) {
      const bool is_nearer =
          !cause || (values[*cause] != values[number] && values[operand] == values[number]);
      if (operand_is(operand, oddity) && is_nearer) cause = operand;
    }
    if (cause && step.op == ScalarOp::kCast) return follow(*cause, oddity);
    if (cause) return computed_with(follow(*cause, oddity), node);

    Origin origin = here(Kind::kMade, part, node, position);
    origin.step = number;
    origin.values = values;
    for (const std::uint16_t operand : step.used()) {
      if (operand_is(operand, Oddity::kInfinity))
        origin.infinities.push_back(follow(operand, Oddity::kInfinity));
    }
    return origin;
  }

  /// Of a reduction, whose body gives `step`.
  Origin of_fold(std::size_t step, const Shape& position, Oddity oddity) const {
    Shape reach = position;
    for (std::size_t axis = 0; axis < reach.size(); ++axis) {
      if (launch_->result_shapes[result_][axis] == 1) reach[axis] = primitives::kAnywhere;
    }
    const auto in_body = [&](double number, Oddity kind) -> std::optional<Origin> {
      const std::optional<Shape> found =
          find_position(launch_->domain, reach,
                        [&](const Shape& at) { return is_number(replay(at)[step], number); });
      if (!found) return std::nullopt;
      return of_step(step, *found, replay(*found), kind, kernel_.source);
    };
    for (const double number : numbers_of(oddity)) {
      if (auto found = in_body(number, oddity)) return computed_with(*found, kernel_.source);
    }
    Origin origin = here(Kind::kMade, Part::kFold, kernel_.source, position);
    if (oddity != Oddity::kNan) return origin;
    for (const double number : numbers_of(Oddity::kInfinity)) {
      if (auto found = in_body(number, Oddity::kInfinity)) origin.infinities.push_back(*found);
    }
    return origin;
  }

  /// Whether -inf is a mask in that input, which does no harm unless it fills a row.
  bool takes_mask(std::size_t input) const {
    const auto is = [&](const Primitive& primitive) { return kernel_.primitive == &primitive; };
    if (is(primitives::kAttention)) return input == primitives::kBias;
    if (is(primitives::kAttentionGrad)) return input == primitives::kBiasOfGradient;
    return input == 0 && (is(primitives::kSoftmax) || is(primitives::kCrossEntropy) ||
                          is(primitives::kCrossEntropyGrad));
  }

  /// Of an oddity among what the primitive read for that position, if there is any.
  std::optional<Origin> in_inputs(const Shape& position, Oddity oddity, bool made_nan) const {
    for (const double number : numbers_of(oddity)) {
      for (std::size_t input = 0; input < launch_->own_inputs().size(); ++input) {
        if (!launch_->inputs[input].oddities.has(oddity)) continue;
        const auto reach =
            primitives::reach(kernel_, inputs_, launch_->arguments, input, result_, position);
        if (!reach) continue;
        const auto find = [&](bool is_equal) {
          return find_position(inputs_[input].shape(), *reach, [&](const Shape& at) {
            return is_number(inputs_[input].get(at), number) == is_equal;
          });
        };
        if (made_nan && number < 0 && takes_mask(input) && find(false)) continue;
        if (const std::optional<Shape> own = find(true))
          return of_input(input, *own, position, oddity, kernel_.source);
      }
    }
    return std::nullopt;
  }

  /// Of what the primitive itself gives, before any epilogue.
  Origin of_primitive(const Shape& position, Oddity oddity) const {
    const bool moves = primitives::only_moves(kernel_);
    if (std::optional<Origin> found = in_inputs(position, oddity, false))
      return moves ? *std::move(found) : computed_with(*std::move(found), kernel_.source);
    Origin origin = here(moves ? Kind::kWritten : Kind::kMade,
                         has_epilogue() ? Part::kProduct : Part::kWhole, kernel_.source, position);
    if (moves || oddity != Oddity::kNan) return origin;
    if (std::optional<Origin> found = in_inputs(position, Oddity::kInfinity, true))
      origin.infinities.push_back(*std::move(found));
    return origin;
  }

  std::shared_ptr<const Launched> launch_;
  std::size_t result_;
  const Kernel& kernel_ = launch_->kernel;
  std::vector<TensorRef> inputs_;
  Expression every_step_;  ///< The launch's expression, with each step as a result.
};

}  // namespace

Origin trace(const Maker& maker, std::int64_t index, Oddity oddity) {
  return Tracer(maker.launch, maker.result)
      .of_result(position_at(index, maker.launch->result_shapes[maker.result]), oddity);
}

Origin trace_step(std::shared_ptr<const Launched> launch, std::size_t step, std::size_t reader,
                  std::int64_t index) {
  const Shape position = position_at(index, launch->domain);
  return Tracer(std::move(launch)).of_operand(step, reader, position);
}

}  // namespace spool::vm
