#include "onnx/operators/families.hpp"

#include <algorithm>

namespace spool::onnx {

std::span<const Family* const> families() {
  static constexpr std::array kAll{
      &kElementwiseFamily, &kTensorsFamily,       &kIndexingFamily,  &kReductionsFamily,
      &kControlFamily,     &kSequencesFamily,     &kRandomFamily,    &kProductsFamily,
      &kWindowsFamily,     &kNormalizationFamily, &kResizeFamily,    &kSamplingFamily,
      &kDetectionFamily,   &kSignalFamily,        &kRecurrentFamily, &kAttentionFamily,
      &kLossesFamily,      &kQuantizationFamily,  &kMicrosoftFamily,
  };
  return kAll;
}

const Operator* find_operator(std::string_view name) {
  for (const Family* family : families()) {
    const auto found = std::ranges::find(family->operators, name, &Operator::name);
    if (found != family->operators.end()) return &*found;
  }
  return nullptr;
}

}  // namespace spool::onnx
