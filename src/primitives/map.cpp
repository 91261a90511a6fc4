#include "primitives/map.hpp"

#include <limits>

#include "core/text.hpp"

namespace spool::primitives {
namespace {

/// Of an expression's inputs. It could not read more than it has steps, and kernels take time for
/// each, read or not.
std::vector<DType> dtypes_of(std::span<const Type> types) {
  if (types.size() > kMaxSteps)
    fail("an expression takes at most {} tensors, not {}", kMaxSteps, types.size());
  std::vector<DType> dtypes;
  for (const Type& type : types) dtypes.push_back(type.dtype);
  return dtypes;
}

Types result_types(const Expression& expression, const std::vector<Axis>& axes) {
  Types results;
  for (std::size_t i = 0; i < expression.results.size(); ++i) {
    results.push_back({expression.result_dtype(i), axes});
  }
  return results;
}

std::size_t domain_rank(const Infer& op, std::size_t shapes) {
  const auto rank = static_cast<std::size_t>(op.attributes.integer("rank"));
  if (rank > kMaxRank || rank * shapes > op.arguments.size()) {
    fail("{} integers are too few for rank {}", op.arguments.size(), op.attributes.integer("rank"));
  }
  return rank;
}

/// Checks the expression and its inputs. The arguments begin with `shapes` lists of sizes.
std::vector<Axis> infer_domain(const Infer& op, std::size_t shapes) {
  const std::size_t rank = domain_rank(op, shapes);
  op.attributes.expression("body").check(dtypes_of(op.inputs), rank,
                                         op.arguments.size() - rank * shapes);
  // A mismatch between two operands is better reported as that than against the domain.
  const std::vector<Axis> met = op.broadcast(0, op.inputs.size());
  std::vector<Axis> domain = op.argument_axes(0, rank);
  for (std::size_t input = 0; input < op.inputs.size(); ++input) {
    op.expect_broadcasts_to(input, domain);
  }
  for (std::size_t axis = 0; axis < met.size(); ++axis) {
    domain[rank - met.size() + axis].name = met[axis].name;
  }
  return domain;
}

Types infer_map(const Infer& op) {
  return result_types(op.attributes.expression("body"), infer_domain(op, 1));
}

void run_map(const Launch& launch) {
  const Shape domain = domain_of(launch.attributes, launch.arguments);
  Evaluator body(launch.attributes.expression("body"), launch.inputs, domain,
                 launch.arguments.subspan(domain.size()));
  for_each_position(domain, [&](const Shape& position) {
    body.run(position);
    for (std::size_t i = 0; i < launch.results.size(); ++i) {
      launch.results[i].set(position, body.result(i));
    }
  });
}

/// The result's sizes follow the domain's. It folds the axes where they are 1, so the gradient of a
/// broadcast needs no proof of which axes stretched.
Types infer_reduce(const Infer& op) {
  fold_of(op.attributes);
  const std::vector<Axis> domain = infer_domain(op, 2);
  const Type whole{DType::kBool, domain};
  if (whole.is_static()) element_count(whole.shape());
  std::vector<Axis> kept = op.argument_axes(domain.size(), 2 * domain.size());
  for (std::size_t axis = 0; axis < kept.size(); ++axis) {
    if (surely_differ(kept[axis].size, domain[axis].size) && surely_differ(kept[axis].size, 1)) {
      fail("axis {} ({}) cannot be reduced to {}", axis, domain[axis], kept[axis]);
    }
    kept[axis].name = domain[axis].name;
  }
  Types results = result_types(op.attributes.expression("body"), kept);
  for (const Type& result : results) {
    if (result.dtype == DType::kBool) fail("it takes numbers, not bool");
  }
  return results;
}

void run_reduce(const Launch& launch) {
  const Fold fold = fold_of(launch.attributes);
  const Shape domain = domain_of(launch.attributes, launch.arguments);
  const Shape& kept = launch.results[0].shape();
  Shape folded = domain;
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (kept[axis] != 1) folded[axis] = 1;
  }
  Evaluator body(launch.attributes.expression("body"), launch.inputs, domain,
                 launch.arguments.subspan(2 * domain.size()));

  const auto wide = [&](std::size_t i) {
    return is_float(launch.results[i].dtype) ? DType::kF64 : launch.results[i].dtype;
  };
  std::vector<Scalar> totals(launch.results.size());
  for_each_position(kept, [&](const Shape& outer) {
    for (std::size_t i = 0; i < totals.size(); ++i) totals[i] = identity(fold, wide(i));
    for_each_position(folded, [&](Shape position) {
      for (std::size_t axis = 0; axis < domain.size(); ++axis) position[axis] += outer[axis];
      body.run(position);
      for (std::size_t i = 0; i < totals.size(); ++i)
        totals[i] = evaluate(scalar_op(fold), wide(i), wide(i), totals[i], body.result(i), {});
    });
    for (std::size_t i = 0; i < totals.size(); ++i)
      launch.results[i].set(outer, convert(totals[i], wide(i), launch.results[i].dtype));
  });
}

}  // namespace

const Primitive kMap{"map", "body rank", infer_map, run_map};
const Primitive kReduce{"reduce", "body fold rank", infer_reduce, run_reduce};

Fold fold_of(const Attributes& attributes) {
  const std::string& name = attributes.text("fold");
  if (name == "sum") return Fold::kSum;
  if (name == "product") return Fold::kProduct;
  if (name == "max") return Fold::kMax;
  if (name == "min") return Fold::kMin;
  fail("there is no fold {}", quote(name));
}

ScalarOp scalar_op(Fold fold) {
  if (fold == Fold::kSum) return ScalarOp::kAdd;
  if (fold == Fold::kProduct) return ScalarOp::kMul;
  return fold == Fold::kMax ? ScalarOp::kMax : ScalarOp::kMin;
}

Scalar identity(Fold fold, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (fold == Fold::kSum) return Scalar::of(dtype, 0);
  if (fold == Fold::kProduct) return Scalar::of(dtype, 1);
  return Scalar::of(dtype, fold == Fold::kMax ? -kInfinity : kInfinity);
}

Shape domain_of(const Attributes& attributes, std::span<const std::int64_t> arguments) {
  return Shape(arguments.first(static_cast<std::size_t>(attributes.integer("rank"))));
}

std::span<const std::int64_t> body_arguments(const Kernel& kernel,
                                             std::span<const std::int64_t> arguments) {
  return arguments.subspan(domain_of(kernel.attributes, arguments).size() *
                           (kernel.primitive == &kReduce ? 2 : 1));
}

Types infer_epilogue(const Infer& op, const Type& product, std::size_t operands) {
  if (!op.attributes.has("epilogue")) {
    op.expect_inputs(operands);
    return {product};
  }
  std::vector<DType> inputs = dtypes_of(op.inputs.subspan(operands));
  inputs.insert(inputs.begin(), product.dtype);
  const Expression& epilogue = op.attributes.expression("epilogue");
  epilogue.check(inputs, product.rank(), 0);
  for (std::size_t input = operands; input < op.inputs.size(); ++input) {
    op.expect_broadcasts_to(input, product.axes);
  }
  return result_types(epilogue, product.axes);
}

Evaluator::Evaluator(const Expression& expression, std::span<const TensorRef> inputs,
                     const Shape& domain, std::span<const std::int64_t> arguments,
                     std::size_t first_input)
    : expression_(expression),
      arguments_(arguments),
      first_input_(first_input),
      values_(expression.steps.size()) {
  for (const TensorRef& input : inputs) inputs_.push_back(input.broadcast_to(domain));
}

void Evaluator::run(const Shape& position, Scalar given) {
  const auto value_of = [&](const Step& step) {
    switch (step.op) {
      case ScalarOp::kInput:
        return step.which() < first_input_ ? given
                                           : inputs_[step.which() - first_input_].get(position);
      case ScalarOp::kConstant: return step.immediate;
      case ScalarOp::kIndex: return Scalar::from_bits(position[step.which()]);
      case ScalarOp::kArgument: return Scalar::from_bits(arguments_[step.which()]);
      default:
        std::array<Scalar, 3> operands{};
        for (std::size_t i = 0; i < step.used().size(); ++i)
          operands[i] = values_[step.operands[i]];
        return evaluate(step.op, expression_.operand_dtype(step), step.dtype, operands[0],
                        operands[1], operands[2]);
    }
  };
  for (std::size_t i = 0; i < values_.size(); ++i) values_[i] = value_of(expression_.steps[i]);
}

void store_product(const Launch& launch, std::size_t operands,
                   const std::function<Scalar(const Shape&)>& product) {
  const Expression identity = Expression::identity(launch.results[0].dtype);
  const Shape& domain = launch.results[0].shape();
  Evaluator epilogue(
      launch.attributes.has("epilogue") ? launch.attributes.expression("epilogue") : identity,
      launch.inputs.subspan(operands), domain, {}, 1);
  for_each_position(domain, [&](const Shape& position) {
    epilogue.run(position, product(position));
    for (std::size_t i = 0; i < launch.results.size(); ++i) {
      launch.results[i].set(position, epilogue.result(i));
    }
  });
}

}  // namespace spool::primitives
