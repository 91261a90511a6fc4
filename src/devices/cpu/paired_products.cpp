#include "devices/cpu/paired_products.hpp"

#include "devices/cpu/simd/paired_products.hpp"

namespace spool::cpu {
namespace {

constexpr std::int64_t kLargestMatrix = 256;
constexpr std::size_t kFactors = 4;

using Factors = std::array<std::size_t, kFactors>;

/// The inputs that are a, b, c and d.
std::optional<Factors> factors_of(const Expression& body) {
  if (body.results.size() != 1) return std::nullopt;
  const Step& sum = body.steps[body.results[0]];
  if (sum.op != ScalarOp::kAdd || sum.dtype != DType::kF32) return std::nullopt;
  Factors factors{};
  for (std::size_t i = 0; i < kFactors; ++i) {
    const Step& product = body.steps[sum.operands[i / 2]];
    if (product.op != ScalarOp::kMul) return std::nullopt;
    const Step& factor = body.steps[product.operands[i % 2]];
    if (factor.op != ScalarOp::kInput) return std::nullopt;
    factors[i] = factor.which();
  }
  return factors;
}

}  // namespace

Body plan_paired_products(Planning& p) {
  const std::optional<Factors> factors = factors_of(p.attributes().expression("body"));
  if (!factors) return {};
  std::array<View, kFactors> views;
  for (std::size_t i = 0; i < kFactors; ++i)
    views[i] = p.view((*factors)[i]).broadcast_to(p.result().shape);
  merge_axes(views);
  const Shape sizes = views[0].sizes;
  if (sizes.size() < 3) return {};
  const std::size_t stacked = sizes.size() - 3;  // The kernel walks the last three axes.
  if (sizes[stacked + 1] * sizes[stacked + 2] > kLargestMatrix) return {};

  const Shape outer = part(sizes, 0, stacked);
  const std::int64_t stack = element_count(part(sizes, stacked, sizes.size()));
  return [&pool = p.engine.pool, add_products = simd::add_products_kernel(), factors = *factors,
          views, sizes, outer, stacked, stack](const Buffers& buffers) {
    pool.split(element_count(outer), 3 * stack, [&](Range range) {
      Shape position = append(position_at(range.begin, outer), Shape{0, 0, 0});
      for (std::int64_t at = range.begin; at < range.end; ++at, advance(position, outer)) {
        std::array<simd::Stack, kFactors> operands{};
        for (std::size_t i = 0; i < kFactors; ++i) {
          const std::int64_t* strides = &views[i].strides.data()[stacked];
          operands[i] = {buffers.input(factors[i]) + views[i].at(position), strides[0], strides[1],
                         strides[2]};
        }
        add_products(buffers.result(0) + at * stack, operands, sizes[stacked], sizes[stacked + 1],
                     sizes[stacked + 2]);
      }
    });
  };
}

}  // namespace spool::cpu
