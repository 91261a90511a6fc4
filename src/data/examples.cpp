// Datasets in memory, parts of datasets, and their labels.
#include "data/examples.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/checked.hpp"
#include "core/limits.hpp"
#include "core/permutation.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "data/stored_array.hpp"

namespace spool {

std::size_t data::batch_axis(const Port& port) {
  const auto found = std::ranges::find(port.axis_names, "batch");
  if (found == port.axis_names.end()) return 0;
  return static_cast<std::size_t>(found - port.axis_names.begin());
}

Shape data::without_axis(const Shape& shape, std::size_t axis) {
  Shape result;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (i != axis) result.push_back(shape[i]);
  }
  return result;
}

Shape data::with_axis(const Shape& shape, std::size_t axis, std::int64_t size) {
  Shape result = shape;
  result.push_back(size);
  std::rotate(result.begin() + axis, result.end() - 1, result.end());
  return result;
}

void data::check_examples(std::span<const std::int64_t> examples, std::int64_t size) {
  for (const std::int64_t example : examples) {
    if (example < 0 || example >= size) fail("there is no example {} among {}", example, size);
  }
}

std::vector<std::int64_t> data::all_examples(std::int64_t count) {
  check_limit(Limit::kMemory, byte_size(DType::kI64, {count}), "a list of all the examples");
  std::vector<std::int64_t> all(static_cast<std::size_t>(count));
  std::iota(all.begin(), all.end(), 0);
  return all;
}

namespace {

class Tensors final : public Dataset {
 public:
  Tensors(NamedTensors inputs, Tensor target, std::span<const Port> ports)
      : inputs_(std::move(inputs)),
        target_(std::move(target)),
        target_axis_(ports.empty() ? 0 : data::batch_axis(ports.back())) {
    if (target_.rank() <= target_axis_ || size() == 0)
      fail("the target, {}, has no examples", target_);
    for (const auto& [name, tensor] : inputs_) {
      const auto named = std::ranges::find(ports, name, &Port::name) - ports.begin();
      const std::size_t port = name.empty() ? axes_.size() : static_cast<std::size_t>(named);
      const std::size_t axis = port < ports.size() ? data::batch_axis(ports[port]) : 0;
      if (tensor.rank() <= axis || tensor.shape()[axis] != size())
        fail("the target has {} examples, but input {} is {}", size(), quote(name), tensor);
      axes_.push_back(axis);
    }
  }

  std::int64_t size() const override { return target_.shape()[target_axis_]; }

  Batch take(std::span<const std::int64_t> examples) const override {
    Batch batch{inputs_, targets(examples)};
    for (std::size_t i = 0; i < inputs_.size(); ++i)
      batch.inputs[i].tensor = data::take_along(inputs_[i].tensor, axes_[i], examples);
    return batch;
  }

  Tensor targets(std::span<const std::int64_t> examples) const override {
    data::check_examples(examples, size());
    return data::take_along(target_, target_axis_, examples);
  }

 private:
  NamedTensors inputs_;
  std::vector<std::size_t> axes_;
  Tensor target_;
  std::size_t target_axis_;
};

/// The examples at a range of positions of a shuffled dataset.
class Part final : public Dataset {
 public:
  Part(SharedDataset whole, const Permutation& order, std::int64_t first, std::int64_t count)
      : whole_(std::move(whole)), order_(order), first_(first), count_(count) {}

  std::int64_t size() const override { return count_; }
  Batch take(std::span<const std::int64_t> examples) const override {
    return whole_->take(in_whole(examples));
  }
  Tensor targets(std::span<const std::int64_t> examples) const override {
    return whole_->targets(in_whole(examples));
  }
  std::string place(std::int64_t example) const override {
    return whole_->place(in_whole({&example, 1})[0]);
  }
  Preparation preparation() const override { return whole_->preparation(); }

 private:
  std::vector<std::int64_t> in_whole(std::span<const std::int64_t> examples) const {
    data::check_examples(examples, count_);
    std::vector<std::int64_t> found;
    for (const std::int64_t example : examples) found.push_back(order_[first_ + example]);
    return found;
  }

  SharedDataset whole_;
  Permutation order_;
  std::int64_t first_;
  std::int64_t count_;
};

Tensor labels_of(const Dataset& data, std::span<const std::int64_t> examples) {
  const Tensor target = data.targets(examples);
  if (is_float(target.dtype())) fail("class labels must be integers, not {}", target.dtype());
  return convert(target, DType::kI64);
}

/// Calls `visit(examples, labels)` on runs of the examples.
template <class Visit>
void visit_labels(const Dataset& data, Visit visit) {
  if (data.size() == 0) return;
  const std::int64_t each = data.targets(std::array<std::int64_t, 1>{0}).count();
  data::in_chunks(data.size(), each, [&](std::span<const std::int64_t> examples) {
    const Tensor labels = labels_of(data, examples);
    visit(examples, labels.values<std::int64_t>());
  });
}

/// Advice for labels such as 1, 2 and 3, which are few enough for the model but do not begin at 0.
std::string advice_on_names(const Dataset& data, std::int64_t classes, std::int64_t ignored) {
  std::set<std::int64_t> found;
  visit_labels(data, [&](auto /*examples*/, auto labels) {
    if (std::ssize(found) - 1 <= classes) found.insert(labels.begin(), labels.end());
  });
  if (ignored < 0) found.erase(ignored);
  if (std::ssize(found) > classes || !data.preparation().classes.empty()) return "";
  return fmt::format(
      "; renumber them, or name a file's classes, {} to {}, with classes= or --class",
      *found.begin(), *found.rbegin());
}

}  // namespace

SharedDataset make_dataset(NamedTensors inputs, Tensor target, std::span<const Port> ports) {
  return std::make_shared<Tensors>(std::move(inputs), std::move(target), ports);
}

std::int64_t count_classes(const Dataset& data) {
  std::int64_t greatest = std::ssize(data.preparation().classes) - 1;
  visit_labels(data, [&](auto /*examples*/, auto labels) {
    for (const std::int64_t label : labels) greatest = std::max(greatest, label);
  });
  return checked_add(greatest, 1);
}

void check_labels(const Dataset& data, std::int64_t classes, std::int64_t ignored) {
  const auto is_bad = [&](std::int64_t label) {
    return (label < 0 || label >= classes) && label != ignored;
  };
  visit_labels(data, [&](auto examples, auto labels) {
    if (std::ranges::none_of(labels, is_bad)) return;
    // One at a time, since the examples may lie along any axis.
    for (const std::int64_t example : examples) {
      const Tensor own = labels_of(data, {&example, 1});
      for (const std::int64_t label : own.values<std::int64_t>()) {
        if (!is_bad(label)) continue;
        const std::vector<std::string> names = data.preparation().classes;
        const auto index = static_cast<std::size_t>(label);
        fail("{}: the label {}{} is out of range: the model has {} classes, from 0 to {}{}",
             data.place(example), label,
             index < names.size() ? " (" + quote(names[index]) + ")" : "", classes,
             checked_sub(classes, 1), advice_on_names(data, classes, ignored));
      }
    }
  });
}

Split hold_out(const SharedDataset& data, double share, std::uint64_t seed) {
  if (!data) fail("there is no dataset to hold examples out of");
  if (!(share > 0 && share < 1))
    fail("the share to hold out for validation must be between 0 and 1, not {}", share);
  const std::int64_t size = data->size();
  if (size < 2) fail("to hold some out for validation there must be 2 examples, not {}", size);
  const auto held =
      std::clamp<std::int64_t>(std::llround(share * static_cast<double>(size)), 1, size - 1);
  const Permutation order(size, seed);
  return {std::make_shared<Part>(data, order, held, size - held),
          std::make_shared<Part>(data, order, 0, held)};
}

}  // namespace spool
