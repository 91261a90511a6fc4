#include "vm/list.hpp"

#include "tape/instruction.hpp"

namespace spool::vm {

List::List(std::vector<DeviceTensor> items)
    : shared_(std::make_shared<std::vector<DeviceTensor>>(std::move(items))),
      count_(std::ssize(*shared_)) {}

std::span<const DeviceTensor> List::items() const {
  return {count_ > 0 ? shared_->data() : nullptr, static_cast<std::size_t>(count_)};
}

std::span<const DeviceTensor> List::storage() const {
  return shared_ != nullptr ? std::span<const DeviceTensor>(*shared_) : items();
}

bool List::appends_in_place(std::int64_t position) const {
  return shared_ && count_ == std::ssize(*shared_) &&
         (position == count_ || position == tape::kListEnd);
}

std::ptrdiff_t List::index(std::int64_t position, std::int64_t last) const {
  if (position < -count_ || position > last)
    fail("position {} is out of range for a list of {}", position, count_);
  return position < 0 ? position + count_ : position;
}

const DeviceTensor& List::at(std::int64_t position) const {
  return items().begin()[index(position, count_ - 1)];
}

List List::with(DeviceTensor tensor, std::int64_t position) const {
  const std::ptrdiff_t place = position == tape::kListEnd ? count_ : index(position, count_);
  List longer = appends_in_place(position) ? *this : List({items().begin(), items().end()});
  longer.shared_->insert(longer.shared_->begin() + place, std::move(tensor));
  ++longer.count_;
  return longer;
}

List List::without(std::int64_t position) const {
  const std::ptrdiff_t place = index(position, count_ - 1);
  std::vector<DeviceTensor> rest(items().begin(), items().end());
  rest.erase(rest.begin() + place);
  return List(std::move(rest));
}

}  // namespace spool::vm
