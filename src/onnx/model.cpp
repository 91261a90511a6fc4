#include "onnx/model.hpp"

#include "core/error.hpp"

namespace spool::onnx {

std::int64_t integer_attribute(const NodeProto& node, std::string_view name,
                               std::int64_t fallback) {
  const auto found = node.attributes.find(name);
  const auto* number =
      found != node.attributes.end() ? std::get_if<std::int64_t>(&found->second) : nullptr;
  return number != nullptr ? *number : fallback;
}

Size own_size(const std::string& input, std::size_t axis) {
  return Size::symbol(fmt::format("{}_{}", input, axis));
}

OrUnsupported<DType> dtype_from_onnx(std::int64_t number) {
  using enum DType;
  static const std::map<std::int64_t, DType> kKnown{
      {1, kF32},   {2, kU8},        {3, kI8},          {4, kU16},     {5, kI16},         {6, kI32},
      {7, kI64},   {9, kBool},      {10, kF16},        {11, kF64},    {12, kU32},        {13, kU64},
      {16, kBF16}, {17, kF8E4M3FN}, {18, kF8E4M3FNUZ}, {19, kF8E5M2}, {20, kF8E5M2FNUZ}, {21, kU4},
      {22, kI4},   {23, kF4E2M1},   {24, kF8E8M0},     {25, kU2},     {26, kI2}};
  if (kKnown.contains(number)) return kKnown.at(number);
  if (number == 8) return Unsupported{"strings are not supported"};
  if (number == 14 || number == 15) return Unsupported{"complex numbers are not supported"};
  return Unsupported{fmt::format("ONNX's element type {} is not supported", number)};
}

}  // namespace spool::onnx
