#include "primitives/movement.hpp"

#include "devices/cpu/strided_copy.hpp"

namespace spool::cpu {

Body plan_copy(Planning& p) {
  p.step.in_place = {{0, 0}};
  return [copy = copy_body(p.engine, p.slot(0).dtype, p.view(0))](const Buffers& buffers) {
    if (buffers.results[0] != buffers.inputs[0]) copy(buffers);
  };
}

Body plan_pad(Planning& p) {
  const Slot& result = p.result();
  if (p.shape(0) == result.shape) {  // As with a cache that has room.
    p.step.is_update = true;
    return plan_copy(p);
  }
  return pad_body(p.engine, result.dtype, p.view(0), result.shape,
                  primitives::pad_interior(p.attributes(), p.arguments(), p.shape(0), result.shape),
                  Scalar::of(result.dtype, p.attributes().real("value")));
}

Body plan_concat(Planning& p) {
  const auto axis = static_cast<std::size_t>(p.attributes().integer("axis"));
  std::vector<StridedCopy> copies;
  View place = View::dense(p.result().shape);
  for (std::size_t input = 0; input < p.input_count(); ++input) {
    place.sizes = p.shape(input);
    copies.emplace_back(p.engine, p.result().dtype, place, p.view(input));
    place.offset += place.sizes[axis] * place.strides[axis];
  }
  return gathering(p.engine.pool, std::move(copies));
}

}  // namespace spool::cpu
