#include "compiler/slice_shares.hpp"

#include <algorithm>

#include "ops/movement.hpp"
#include "ops/views.hpp"
#include "primitives/backward.hpp"

namespace spool {

bool SliceShares::takes(const Node& node) {
  return node.is(ops::kSlice) && node.attributes.integer("step") == 1;
}

Values SliceShares::joined() && {
  // Starts that are not numbers have no order but that in which they were written.
  std::ranges::reverse(parts_);
  const bool are_numbers = std::ranges::all_of(parts_, &Size::is_constant, &Part::start);
  std::ranges::stable_sort(parts_, {}, [&](const Part& part) {
    return std::pair(part.axis(), are_numbers ? part.start().value() : 0);
  });

  Values shares;
  for (auto part = parts_.begin(); part != parts_.end();) {
    const Part& first = *part;
    Values run{first.gradient};
    for (++part; part != parts_.end() && part->axis() == first.axis() &&
                 part->start() == std::prev(part)->end();
         ++part) {
      run.push_back(part->gradient);
    }
    const SourceScope scope(backward_source(first.slice->source));
    const Value& whole = first.slice->inputs[0];
    Sizes before(whole.rank(), 0);
    before.begin()[first.axis()] = max(first.start(), 0);
    shares.push_back(
        ops::spread(concatenate(run, first.axis()), before, Ints(whole.rank(), 1), whole.sizes()));
  }
  return shares;
}

}  // namespace spool
