#include "onnx/operators/operands.hpp"

#include "ops/views.hpp"

namespace spool::onnx {
namespace {

std::string with_type(const Value& x) {
  return x.name().empty() ? to_string(x.type()) : fmt::format("{} {}", quote(x.name()), x.type());
}

}  // namespace

Value of_rank(const Value& x, std::size_t rank) {
  if (x.rank() != rank) fail("{} must have rank {}", with_type(x), rank);
  return x;
}

Value of_sizes(const Value& x, const Sizes& sizes) {
  if (x.sizes() == sizes) return x;
  const std::string message =
      fmt::format("{} must be {}", with_type(x), Type::with_sizes(x.dtype(), sizes));
  if (x.rank() != sizes.size()) fail("{}", message);
  Value checked = x;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    checked = ops::require(checked, {x.type().axes[axis].size, sizes[axis], message});
  }
  return reshape(checked, sizes);
}

Value lone_element(const Value& x) { return reshape(of_sizes(x, Sizes(x.rank(), 1)), {}); }

std::int64_t positive(Call& c, std::string_view name, std::optional<std::int64_t> fallback) {
  const std::int64_t number = fallback ? c.integer(name, *fallback) : c.get<std::int64_t>(name);
  if (number < 1) fail("attribute {} must be positive, not {}", quote(name), number);
  return number;
}

void refuse_input(const Call& c, std::size_t number, std::string_view name) {
  if (c.has_input(number)) fail("input {} ({}) is not supported", number, name);
}

void refuse_flag(Call& c, std::string_view name) {
  if (c.flag(name)) fail("attribute {} is not supported", quote(name));
}

}  // namespace spool::onnx
