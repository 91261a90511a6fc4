#include "flutter_ml/geometry.hpp"

#include <spool/compile.hpp>

#include <algorithm>

#include "graph/rewrite.hpp"
#include "ops/movement.hpp"
#include "ops/views.hpp"

namespace spool::flutter_ml {

Value shifted(Value x, const Shape& by, const Shape& shape, double fill) {
  Sizes before;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t length = x.sizes()[axis].value();
    const std::int64_t begin = std::clamp<std::int64_t>(-by[axis], 0, length);
    const std::int64_t end = std::clamp(shape[axis] - by[axis], begin, length);
    if (begin == end) return full(sizes_of(shape), fill);
    if (end - begin < length)
      x = ops::narrow(x, static_cast<std::int64_t>(axis), begin, end - begin);
    before.emplace_back(begin + by[axis]);
  }
  if (x.type().shape() == shape) return x;
  return ops::spread(x, before, Ints(shape.size(), 1), sizes_of(shape), fill);
}

Value resized(const Value& x, const Shape& shape, double fill) {
  return shifted(x, Shape::filled(shape.size(), 0), shape, fill);
}

Value windows(const Value& x, std::int64_t axis, const Sweep& sweep, double fill) {
  const auto& [count, size, stride] = sweep;
  const Value covered = resized(
      x, with(x.type().shape(), static_cast<std::size_t>(axis), (count - 1) * stride + size), fill);
  if (stride != size && count > 1 && size != 1)
    return take(covered, iota({count, size}, 0) * stride + iota({count, size}, 1), axis);
  Sizes sizes = x.sizes();
  sizes[static_cast<std::size_t>(axis)] = size;
  sizes.insert(sizes.begin() + axis, count);
  return reshape(size == 1 ? ops::narrow(covered, axis, 0, count, stride) : covered, sizes);
}

Positions::Positions(const Value& elements, std::int64_t size) {
  if (size == 0) fail("there is nothing to index");
  is_inside = logical_and(greater(elements, -1), less(elements, size));
  index = cast(where(is_inside, elements, 0), DType::kI64);
}

Value transposed(const std::function<Value(const Value&, const Value&)>& linear, const Shape& shape,
                 const Value& dy, const Value& other) {
  std::unordered_map<Value, Value> meanings;
  const auto stand_in = [&](const Value& value) {
    return value ? meanings.emplace(parameter("", value.type()), value).first->first : Value();
  };
  const Value x = stand_in(zeros(sizes_of(shape)));
  const Value y = linear(x, stand_in(other));
  const Graph backward{{}, {{"", grad(y, {x}, stand_in(dy))[0]}}};
  return replace(backward, meanings).outputs[0].value;
}

}  // namespace spool::flutter_ml
