#include <spool/train.hpp>

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "core/scalar.hpp"

namespace spool {

double accuracy(Session& session, const NamedTensors& inputs, const Tensor& labels,
                std::int64_t batch_size) {
  if (!is_integer(labels.dtype())) fail("the labels must be integers, not {}", labels.dtype());
  if (batch_size < 1) fail("the batch size must be at least 1, not {}", batch_size);
  const SharedDataset data = make_dataset(inputs, convert(labels, DType::kI64));
  std::int64_t right = 0;
  for (std::int64_t first = 0; first < data->size(); first += batch_size) {
    Ints examples(static_cast<std::size_t>(std::min(batch_size, data->size() - first)));
    std::iota(examples.begin(), examples.end(), first);
    const Batch batch = data->take(examples);
    const Tensor scores = convert(session.run(batch.inputs).at(0).tensor, DType::kF64);
    Shape predicted = scores.shape();
    if (!predicted.empty()) predicted.pop_back();
    if (predicted != batch.target.shape())
      fail("labels {} do not fit scores {}", batch.target.shape(), scores.shape());
    std::span<const double> rest = scores.values<double>();
    for (const std::int64_t label : batch.target.values<std::int64_t>()) {
      const std::span<const double> row =
          rest.first(static_cast<std::size_t>(scores.shape().back()));
      right += std::ranges::max_element(row) - row.begin() == label ? 1 : 0;
      rest = rest.subspan(row.size());
    }
  }
  return static_cast<double>(right) / static_cast<double>(labels.count());
}

}  // namespace spool
