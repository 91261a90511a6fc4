#include "inspect/profile_labels.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "devices/work.hpp"

namespace spool {
namespace {

std::string type_label(DType dtype, const Shape& shape) {
  const auto number = [](std::int64_t size) { return std::to_string(size); };
  return fmt::format("{}[{}]", dtype, join(shape, number, ","));
}

}  // namespace

std::vector<std::string_view> operator_names(const Kernel& kernel) {
  std::vector<std::string_view> names;
  for (const ScalarOp op : operators_of(kernel)) {
    if (std::ranges::find(names, info(op).name) == names.end()) names.push_back(info(op).name);
  }
  return names;
}

std::string kernel_label(const Kernel& kernel) {
  constexpr std::size_t kMost = 5;
  std::vector<std::string_view> names = operator_names(kernel);
  if (names.empty()) return std::string(kernel.primitive->name);
  if (names.size() > kMost) {
    names.resize(kMost);
    names.back() = "...";
  }
  return fmt::format("{} {{{}}}", kernel.primitive->name, join(names, std::identity()));
}

std::string shapes_label(const RunLaunch& launch, const std::vector<Slot>& slots) {
  const Slot& result = slots[launch.results[0]];
  std::vector<std::string> inputs;
  for (std::size_t input = 0; input < std::min<std::size_t>(launch.inputs.size(), 2); ++input)
    inputs.push_back(
        type_label(slots[launch.inputs[input].slot].dtype, unpacked_shape(launch, input)));
  return fmt::format("{}{}-> {}", join(inputs, std::identity()), inputs.empty() ? "" : " ",
                     type_label(result.dtype, result.shape));
}

}  // namespace spool
