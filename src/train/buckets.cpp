#include "train/buckets.hpp"

#include <spool/ops.hpp>
#include <spool/trace.hpp>

#include <algorithm>
#include <utility>

#include "ops/views.hpp"

namespace spool::train {
namespace {

/// Values that travel as one list of f32, or of f64.
struct Bucket {
  DType dtype;
  std::vector<std::size_t> members{};
  std::int64_t count = 0;

  std::size_t bytes() const { return byte_size(dtype, {count}); }
};

std::int64_t elements_in(const Value& value) { return element_count(value.type().shape()); }

/// In the order in which they start. The first has the first value.
std::vector<Bucket> fill_buckets(const Values& values) {
  constexpr std::size_t kFirstBytes = std::size_t{256} << 10;  // So that the network starts early.
  constexpr std::size_t kLaterBytes = std::size_t{4} << 20;
  constexpr std::size_t kAloneBytes = std::size_t{1} << 20;  // Joining costs more than a message.

  std::vector<Bucket> full;
  std::vector<Bucket> open;
  const auto close = [&] { std::ranges::move(std::exchange(open, {}), std::back_inserter(full)); };
  for (std::size_t i = 0; i < values.size(); ++i) {
    const DType dtype = values[i].dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
    const Bucket alone{dtype, {i}, elements_in(values[i])};
    if (alone.bytes() >= kAloneBytes) {
      if (full.empty()) close();
      full.push_back(alone);
      continue;
    }
    const auto found = std::ranges::find(open, dtype, &Bucket::dtype);
    Bucket& bucket = found != open.end() ? *found : open.emplace_back(Bucket{dtype});
    bucket.members.push_back(i);
    bucket.count += alone.count;
    if (bucket.bytes() >= (full.empty() ? kFirstBytes : kLaterBytes)) close();
  }
  close();
  return full;
}

}  // namespace

Values sum_over_ranks(const Values& values) {
  const std::vector<Bucket> buckets = fill_buckets(values);
  const auto number = [&](const Bucket& bucket) {
    return constant(Tensor::scalar(std::int64_t{&bucket - buckets.data()}));
  };
  for (const Bucket& bucket : buckets) {
    Values parts;
    for (const std::size_t i : bucket.members)
      parts.push_back(cast(reshape(values[i], Sizes{elements_in(values[i])}), bucket.dtype));
    host_call(import_name(kStart, bucket.dtype), {},
              {number(bucket), parts.size() == 1 ? parts[0] : concatenate(parts)});
  }
  Values sums(values.size());
  for (const Bucket& bucket : buckets) {
    const Value all = host_call(import_name(kWait, bucket.dtype),
                                {Type::of(bucket.dtype, {bucket.count})}, {number(bucket)})[0];
    std::int64_t at = 0;
    for (const std::size_t i : bucket.members) {
      const std::int64_t count = elements_in(values[i]);
      sums[i] = cast(reshape(ops::narrow(all, 0, at, count), values[i].sizes()), values[i].dtype());
      at += count;
    }
  }
  return sums;
}

}  // namespace spool::train
