#include "train/feed.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "core/checked.hpp"
#include "core/error.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "data/examples.hpp"
#include "train/digest.hpp"
#include "train/names.hpp"

namespace spool::train {
namespace {

constexpr std::int64_t kDefaultBatchSize = 64;

std::uint64_t digest_of(const Tensor& tensor) {
  return digest({tensor.bytes(), tensor.byte_size()});
}

void check_chances(const Dataset& data, std::span<const std::int64_t> examples,
                   const Tensor& targets) {
  const Tensor wide = convert(targets, DType::kF64);
  const std::span<const double> all = wide.values<double>();
  const auto bad = std::ranges::find_if(all, [](double x) { return !(x >= 0 && x <= 1); });
  if (bad == all.end()) return;
  const auto at = static_cast<std::size_t>(bad - all.begin()) * examples.size() / all.size();
  fail("{}: the target is {}, and the loss bce takes one from 0 to 1", data.place(examples[at]),
       *bad);
}

/// Of each of `count` equal parts; 0 for one that is not a finite number.
std::vector<double> means_of(const Tensor& tensor, std::size_t count) {
  const Tensor wide = convert(tensor, DType::kF64);
  const std::span<const double> all = wide.values<double>();
  std::vector<double> means;
  for (std::size_t i = 0, each = all.size() / count; i < count; ++i) {
    const std::span part = all.subspan(i * each, each);
    const double mean = std::accumulate(part.begin(), part.end(), 0.0) / static_cast<double>(each);
    means.push_back(std::abs(mean) < FLT_MAX ? mean : 0);
  }
  return means;
}

/// Checks the targets, and takes the print of a few examples and, if they are classes, all targets.
/// Checkpoints keep it, so neither the choice of examples nor the size of the chunks may change.
Fingerprint survey(const Dataset& data, const TrainerState& trainer) {
  constexpr std::int64_t kSamples = 8;
  Ints picked;
  for (std::int64_t i = 0; i < kSamples; ++i)
    picked.push_back((data.size() - 1) * i / (kSamples - 1));
  const Batch sample = data.take(picked);
  std::uint64_t hash = mix(static_cast<std::uint64_t>(data.size()), digest_of(sample.target));
  std::vector<double> brightness;
  if (sample.inputs.size() == 1 && !data.preparation().image_size.empty()) {
    hash = mix(hash, static_cast<std::uint64_t>(sample.inputs[0].tensor.count()));
    brightness = means_of(sample.inputs[0].tensor, kSamples);
  } else {
    for (const NamedTensor& input : sample.inputs) hash += digest_of(input.tensor);  // Any order.
  }

  const auto& metadata = trainer.metadata;
  if (metadata.contains(kClassCount)) {
    const Shape& shape = sample.target.shape();
    if (shape.size() == trainer.target.shape.size() + 1 && shape.back() > 1) {
      fail(
          "{}: the target has {} numbers where the loss takes one label; if it is one-hot, give "
          "its argmax, or use CrossEntropy(probabilities=True)",
          data.place(0), shape.back());
    }
    check_labels(data, number_in(metadata, kClassCount),
                 number_in(metadata, kIgnoredLabel, INT64_MIN));
  }
  if (trainer.loss != "bce" && trainer.loss != "cross_entropy") return {hash, brightness};
  data::in_chunks(data.size(), sample.target.count() / kSamples, [&](auto examples) {
    const Tensor targets = data.targets(examples);
    if (trainer.loss == "bce") check_chances(data, examples, targets);
    hash = mix(hash, digest_of(targets));
  });
  return {hash, brightness};
}

}  // namespace

Feed::Feed(Data data, std::optional<std::int64_t> batch_size, const TrainerState& trainer)
    : data_(std::move(data)),
      rank_(trainer.rank()),
      ranks_(trainer.ranks()),
      axis_(data::batch_axis(trainer.target)) {
  if (!std::visit([](const auto& held) { return static_cast<bool>(held); }, data_))
    fail("there is no data");
  const auto* dataset = std::get_if<SharedDataset>(&data_);
  if (dataset == nullptr) return;
  std::int64_t length = (*dataset)->size();
  if (length < 1) fail("the data has no examples");

  const std::int64_t fixed = trainer.target.shape.empty() ? -1 : trainer.target.shape[axis_];
  const std::int64_t joined = checked_mul(fixed, ranks_);
  batch_size_ = batch_size.value_or(fixed > 0 ? joined : kDefaultBatchSize);
  if (batch_size_ < 1) fail("the batch size must be at least 1, not {}", batch_size_);
  if (fixed > 0 && (joined != batch_size_ || length < batch_size_)) {
    const auto why = trainer.metadata.find(kWhyFixedBatch);
    fail(
        "the model's batch size is fixed at {}{}, and there are {} examples in batches of {}; use "
        "that size and accumulate, or export the model with a free one",
        fixed, why != trainer.metadata.end() ? " (" + printable(why->second) + ")" : "", length,
        batch_size_);
  }
  if (fixed > 0) length -= length % batch_size_;  // It cannot take a smaller last batch.
  length_ = length;
  fingerprint_ = survey(**dataset, trainer);
}

void Feed::begin(std::optional<std::uint64_t> order, std::int64_t position) {
  position_ = position;
  if (const auto* dataset = std::get_if<SharedDataset>(&data_)) {
    order_.reset();
    if (order) order_.emplace((*dataset)->size(), *order);
    return;
  }
  stream_ = std::get<Batches>(data_)();
  for (std::int64_t passed = 0; passed < position && next_of_stream();) ++passed;
}

std::optional<Batch> Feed::next_of_stream() {
  poll_cancel();
  std::optional<Batch> batch = stream_ ? stream_() : std::nullopt;
  if (!batch) stream_ = nullptr;
  if (batch) last_ = batch;
  return batch;
}

std::vector<Portion> Feed::next(std::int64_t count) {
  // Also past the end, so that it is the same on ranks that have more batches.
  if (!length_) position_ = checked_add(position_, count);
  std::vector<Portion> portions;
  while (std::ssize(portions) < count) {
    std::optional<Portion> portion = next_portion();
    if (!portion) break;
    portions.push_back(*std::move(portion));
  }
  return portions;
}

std::optional<Portion> Feed::next_portion() {
  if (!length_) {
    std::optional<Batch> batch = next_of_stream();
    if (!batch) return std::nullopt;
    const std::int64_t examples = axis_ < batch->target.rank() ? batch->target.shape()[axis_] : 1;
    return Portion{*std::move(batch), std::max<std::int64_t>(examples, 1)};
  }

  poll_cancel();
  const std::int64_t count = std::min(batch_size_, *length_ - position_);
  if (count <= 0) return std::nullopt;
  const std::int64_t first = position_ + count * rank_ / ranks_;
  const std::int64_t examples = position_ + count * (rank_ + 1) / ranks_ - first;
  Ints picked;
  for (std::int64_t at = first; at < first + std::max<std::int64_t>(examples, 1); ++at)
    picked.push_back(order_ ? (*order_)[at] : at);
  const Batch& batch = last_.emplace(std::get<SharedDataset>(data_)->take(picked));
  position_ += count;
  return Portion{batch, examples};
}

std::optional<Evaluation> Feed::evaluate(TrainerState& trainer, Halt& halt,
                                         const std::function<void()>& poll) {
  std::array<double, 5> sums{};
  auto& [loss, weight, correct, counted, stopped] = sums;
  try {
    halt.cancellably([&] { begin(); });
    while (!halt) {
      const std::vector<Portion> portions = halt.cancellably([&] { return next(1); });
      if (portions.empty()) break;
      if (portions[0].examples > 0) {
        const Batch& batch = portions[0].batch;
        const NamedTensors results = halt.cancellably([&] {
          return trainer.session.call(kEvaluate, trainer.with_target(batch.inputs, batch.target));
        });
        const double share = number_of<float>(results, "weight");
        loss += share * number_of<float>(results, "loss");
        weight += share;
        if (results.find("correct") != nullptr) {
          correct += static_cast<double>(number_of<std::int64_t>(results, "correct"));
          counted += static_cast<double>(number_of<std::int64_t>(results, "counted"));
        }
      }
      halt.attempt(poll);
    }
  } catch (const Error&) {
    throw;
  } catch (const std::exception&) {
    halt.keep();
  }
  stopped = halt ? 1 : 0;
  trainer.sum(sums);
  if (stopped > 0) return std::nullopt;
  if (weight == 0) fail("it has no example that counts");
  return Evaluation{loss / weight, counted > 0 ? std::optional(correct / counted) : std::nullopt};
}

void check_alike(const Preparation& other, const Preparation& training) {
  if (other == Preparation() || training == Preparation()) return;
  const auto check = [&](std::string_view what, auto member, bool may_lack) {
    const bool is_lacking = (other.*member).empty() || (training.*member).empty();
    if (other.*member == training.*member || (may_lack && is_lacking)) return;
    fail("it was opened with other {} than the training data; give the same, or its path", what);
  };
  check("classes", &Preparation::classes, true);
  check("columns", &Preparation::columns, true);
  check("image sizes", &Preparation::image_size, true);
  check("means", &Preparation::mean, false);
  check("deviations", &Preparation::std, false);
}

}  // namespace spool::train
