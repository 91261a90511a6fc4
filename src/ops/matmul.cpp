#include <algorithm>

#include "ops/elementwise.hpp"
#include "ops/products.hpp"
#include "ops/reduce.hpp"
#include "ops/views.hpp"

namespace spool {
namespace {

Value as_rows(const Value& x) { return reshape(x, {-1, x.size(-1)}); }

Values grad_of_matmul(const Backward& b) {
  const Value& left = b.input(0);
  const Value& right = b.input(1);
  const Value d_left = matmul(b.dy(), ops::transpose_matrices(right));
  // For one matrix shared by a batch, one long product does the sum over the batch too.
  const Value d_right = right.rank() == 2
                            ? matmul(ops::transpose_matrices(as_rows(left)), as_rows(b.dy()))
                            : matmul(ops::transpose_matrices(left), b.dy());
  return {ops::sum_to(d_left, left.sizes()), ops::sum_to(d_right, right.sizes())};
}

Value by_position(const Value& a, const Value& b) {
  if (b.rank() == 1)
    return squeeze(by_position(a, named_after(expand_dims(b, 1), b, form::kRearranged)), -1);
  if (a.rank() == 1)
    return squeeze(by_position(named_after(expand_dims(a, 0), a, form::kRearranged), b), -2);
  return make(ops::kMatmul, {ops::beside(a, b), ops::beside(b, a)});
}

/// Refuses an axis that is summed over, if its name says that it should meet another of `other`.
void expect_partners(const Value& x, std::int64_t axis, const Value& other, std::int64_t partner) {
  const std::string name = ops::names_of(x).begin()[axis];
  const std::string partners_name = ops::names_of(other).begin()[partner];
  if (name.empty() || name == partners_name) return;
  if (!partners_name.empty() || ops::find_axis(other.type().axes, name)) {
    fail("{} would be summed with {}, which has another name; `dot` finds axes by name",
         ops::mention(x, axis), ops::mention(other, partner));
  }
}

/// Stands for the axes of x before its matrices.
Value batch_of(const Value& x) {
  Type type = x.type();
  type.axes.resize(std::max<std::size_t>(x.rank(), 2) - 2);
  return parameter(x.name(), type);
}

/// x, bare, with the axes before its matrices in the order of `batch`.
Value batched(const Value& x, std::vector<Axis> batch) {
  if (x.rank() <= 2) return ops::bare(x);
  // The matrices take no part in the meeting, whatever they are called.
  Names names = ops::names_of(batch_of(x));
  for (const char* name : {"(row)", "(column)"}) batch.push_back({1, names.emplace_back(name)});
  return ops::arranged(ops::named(x, names), batch);
}

}  // namespace

const Op ops::kMatmul{.name = "matmul",
                      .primitive = &primitives::kMatmul,
                      .grad = grad_of_matmul,
                      .is_summed_in_f32 = true};

Value matmul(const Value& a, const Value& b) {
  return ops::written("matmul", {a, b}, [&] {
    if (a.rank() == 0 || b.rank() == 0) fail("it takes vectors and matrices, not scalars");
    const std::int64_t left = ops::position(a, -1);
    const std::int64_t right = ops::position(b, b.rank() == 1 ? -1 : -2);
    expect_partners(a, left, b, right);
    expect_partners(b, right, a, left);
    ops::expect_equal(a, left, b, right);
    if (!ops::has_names(a) && !ops::has_names(b)) return by_position(a, b);

    const std::vector<Axis> batch = ops::meet({batch_of(a), batch_of(b)}).axes;
    Names names = ops::names_of(batch);
    if (a.rank() > 1) names.push_back(a.type().axes[a.rank() - 2].name);
    if (b.rank() > 1) names.push_back(b.type().axes.back().name);
    return ops::named(by_position(batched(a, batch), batched(b, batch)), names);
  });
}

Value outer(const Value& a, const Value& b) {
  return ops::written("outer", {a, b}, [&] {
    const auto name = [](const Value& x) { return x.rank() == 1 ? x.type().axes[0].name : ""; };
    return ops::named(expand_dims(flatten(a), 1) * flatten(b), {name(a), name(b)});
  });
}

}  // namespace spool
