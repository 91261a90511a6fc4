#include "primitives/primitive.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace spool {
namespace primitives {

std::span<const Primitive* const> all() {
  static constexpr std::array kAll{
      &kMap,           &kReduce,        &kCopy,           &kConcat,
      &kPad,           &kGather,        &kScatter,        &kCumulate,
      &kSort,          &kSuppress,      &kMatmul,         &kMatmulInteger,
      &kMatmulBlocks,  &kConv,          &kConvWeightGrad, &kPool,
      &kPoolGrad,      &kSoftmax,       &kCrossEntropy,   &kNormalize,
      &kAttention,     &kAdam,          &kPhilox,         &kCrossEntropyGrad,
      &kNormalizeGrad, &kAttentionGrad,
  };
  return kAll;
}

const Primitive* find(std::string_view name) {
  const auto found = std::ranges::find(all(), name, &Primitive::name);
  return found == all().end() ? nullptr : *found;
}

}  // namespace primitives

std::string describe(std::string_view operation, std::string_view source) {
  return source.empty() ? printable(operation) : printable(operation) + " " + quote(source);
}

void check_attribute_names(const Kernel& kernel) {
  const std::string known = fmt::format(" {} ", kernel.primitive->attributes);
  for (const Attribute& attribute : kernel.attributes.all()) {
    if (attribute.name.empty() || attribute.name.find(' ') != std::string::npos ||
        known.find(" " + attribute.name + " ") == std::string::npos) {
      fail("this version of Spool knows no attribute {}", quote(attribute.name));
    }
  }
}

}  // namespace spool
