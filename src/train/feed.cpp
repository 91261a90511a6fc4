#include "train/feed.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/memory.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "train/names.hpp"

namespace spool::train {
namespace {

std::size_t batch_axis(const Port& port) {
  const auto found = std::ranges::find(port.axis_names, "batch");
  return found != port.axis_names.end() ? static_cast<std::size_t>(found - port.axis_names.begin())
                                        : 0;
}

void check_targets(const Dataset& data, const std::map<std::string, std::string>& metadata) {
  if (metadata.contains(kClassCount)) {
    check_labels(data, number_in(metadata, kClassCount), number_in(metadata, kIgnoredLabel));
  } else if (metadata.at(kLossName) == "bce" &&
             is_integer(data.targets(std::array<std::int64_t, 1>{}).dtype())) {
    check_labels(data, 2, 0);
  }
}

std::uint64_t mixed(std::uint64_t seed, const Tensor& tensor) {
  return mix(seed, {reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()});
}

}  // namespace

Feed::Feed(Data data, std::int64_t batch_size, Trainer& trainer)
    : data_(std::move(data)),
      batch_size_(batch_size),
      rank_(trainer.rank()),
      ranks_(trainer.ranks()) {
  const std::vector<Port> ports = trainer.session().tape().function("step").inputs;
  target_ = ports.back();
  if (!std::visit([](const auto& held) { return static_cast<bool>(held); }, data_))
    fail("there is no data");
  const auto* dataset = std::get_if<SharedDataset>(&data_);
  if (dataset == nullptr) return;
  if (batch_size < 1) fail("the batch size must be at least 1, not {}", batch_size);
  std::int64_t length = (*dataset)->size();
  if (length < 1) fail("the data has no examples");

  const std::int64_t fixed = target_.shape.empty() ? -1 : target_.shape[batch_axis(target_)];
  if (fixed > 0 && (fixed * ranks_ != batch_size || length < batch_size)) {
    fail(
        "the model takes exactly {} examples at a time, as {} is {}, and there are {} in batches "
        "of "
        "{}; make the batch size {}, or export the model with a free batch size",
        fixed, quote(ports[0].name), to_string(ports[0]), length, batch_size, fixed * ranks_);
  }
  if (fixed > 0) length -= length % batch_size;  // It cannot take a smaller last batch.
  length_ = length;
  check_targets(**dataset, trainer.metadata());
}

void Feed::begin(std::optional<std::uint64_t> order, std::int64_t position) {
  position_ = position;
  if (const auto* dataset = std::get_if<SharedDataset>(&data_)) {
    order_.reset();
    if (order) order_.emplace((*dataset)->size(), *order);
    return;
  }
  stream_ = std::get<Batches>(data_)();
  for (std::int64_t passed = 0; passed < position && stream_;) {
    if (stream_())
      ++passed;
    else
      stream_ = nullptr;
  }
}

std::optional<Portion> Feed::next() {
  if (!length_) {
    std::optional<Batch> batch = stream_ ? stream_() : std::nullopt;
    if (!batch) {
      stream_ = nullptr;
      return std::nullopt;
    }
    ++position_;
    const std::size_t axis = batch_axis(target_);
    const std::int64_t examples = axis < batch->target.rank() ? batch->target.shape()[axis] : 1;
    return Portion{*std::move(batch), std::max<std::int64_t>(examples, 1)};
  }

  const std::int64_t count = std::min(batch_size_, *length_ - position_);
  if (count <= 0) return std::nullopt;
  const std::int64_t first = position_ + count * rank_ / ranks_;
  const std::int64_t examples = position_ + count * (rank_ + 1) / ranks_ - first;
  Ints picked;
  for (std::int64_t at = first; at < first + std::max<std::int64_t>(examples, 1); ++at)
    picked.push_back(order_ ? (*order_)[at] : at);
  Batch batch = std::get<SharedDataset>(data_)->take(picked);
  batch.target = fitted(batch.target);
  position_ += count;
  return Portion{std::move(batch), examples};
}

/// A file cannot tell a column from a list of numbers, nor which floats a model computes in.
Tensor Feed::fitted(const Tensor& target) const {
  const Tensor typed = is_float(target_.dtype) ? convert(target, target_.dtype) : target;
  if (typed.rank() == 1 && target_.shape.size() == 2 && target_.shape[1] == 1)
    return typed.reshaped({typed.count(), 1});
  if (typed.rank() == 2 && target_.shape.size() == 1 && typed.shape()[1] == 1)
    return typed.reshaped({typed.count()});
  return typed;
}

std::optional<std::int64_t> Feed::batches() const {
  return length_ ? std::optional(ceil_div(*length_, batch_size_)) : std::nullopt;
}

std::uint64_t Feed::fingerprint() const {
  const auto* dataset = std::get_if<SharedDataset>(&data_);
  if (dataset == nullptr) return 0;
  constexpr std::int64_t kSamples = 8;
  const std::int64_t size = (*dataset)->size();
  Ints picked;
  for (std::int64_t i = 0; i <= kSamples; ++i) picked.push_back((size - 1) * i / kSamples);
  const Batch batch = (*dataset)->take(picked);
  std::uint64_t hash = mixed(static_cast<std::uint64_t>(size), batch.target);
  for (const NamedTensor& input : batch.inputs) hash += mixed(0, input.tensor);  // In any order.
  return hash;
}

}  // namespace spool::train
