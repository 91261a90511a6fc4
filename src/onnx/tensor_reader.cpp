#include "onnx/tensor_reader.hpp"

#include <algorithm>
#include <cstring>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/memory.hpp"
#include "core/view.hpp"

namespace spool::onnx {
namespace {

template <class Build>
OrUnsupported<Tensor> attempt(Build build) {
  try {
    return build();
  } catch (const Error& error) {
    return Unsupported{error.what()};
  }
}

/// The elements as a file has them: those of under 8 bits share bytes, the first in the low bits.
/// Shares the memory if it has an owner and can be used as it is.
Tensor from_bytes(DType dtype, const Shape& shape, const SharedBytes& data) {
  const std::size_t bits = info(dtype).bits;
  const auto count = static_cast<std::size_t>(element_count(shape));
  const std::size_t expected = ceil_div(count * bits, 8);
  if (data.bytes.size() != expected)
    fail("it has {} bytes of data, and {}{} takes {}", data.bytes.size(), dtype, shape, expected);
  const bool is_aligned =
      reinterpret_cast<std::uintptr_t>(data.bytes.data()) % byte_size(dtype) == 0;
  if (bits >= 8 && data.owner && is_aligned) return {dtype, shape, {data.owner, data.bytes.data()}};
  if (bits >= 8) {
    Tensor aligned = Tensor::borrow(dtype, shape, data.bytes.data()).clone();
    evict(data.owner, data.bytes);
    return aligned;
  }

  Tensor unpacked = Tensor::uninitialized(dtype, shape);
  const auto mask = static_cast<std::byte>((1 << bits) - 1);
  for (std::size_t i = 0; i < count; ++i)
    unpacked.mutable_bytes()[i] = data.bytes[i * bits / 8] >> i * bits % 8 & mask;
  return unpacked;
}

Tensor fill_out(const Tensor& values, const Tensor& indices, const Shape& shape) {
  const std::span<const std::int64_t> numbers = indices.values<std::int64_t>();
  // An index is a row-major position, or a row of coordinates.
  const View space = View::dense(indices.rank() == 2 ? shape : Shape{element_count(shape)});
  if (numbers.size() != static_cast<std::size_t>(values.count()) * space.rank())
    fail("it has {} values, and the indices {}", values.count(), indices);
  if (byte_size(values.dtype(), shape) > limit_of(Limit::kMemory))
    fail("it is larger than the memory");

  Tensor whole = Tensor::zeros(values.dtype(), shape);
  for (std::int64_t i = 0; i < values.count(); ++i) {
    const Shape position(numbers.subspan(static_cast<std::size_t>(i) * space.rank(), space.rank()));
    for (std::size_t axis = 0; axis < space.rank(); ++axis) {
      if (position[axis] < 0 || position[axis] >= space.sizes[axis])
        fail("its index {} lies outside {}", position, space.sizes);
    }
    store(whole.dtype(), whole.mutable_bytes(), space.at(position),
          load(values.dtype(), values.bytes(), i));
  }
  return whole;
}

}  // namespace

Initializer TensorReader::dense(Message message, std::string_view raw) {
  std::string name;
  Ints dims;
  std::int64_t data_type = 0;
  std::vector<float> floats;
  std::vector<double> doubles;
  Ints integers;
  std::map<std::string, std::string> external;
  bool is_external = false;
  message.for_each([&](std::uint32_t field) {
    if (field == 1) message.append_to(dims);
    if (field == 2) data_type = message.integer();
    if (field == 4) message.append_to(floats);
    if (field == 5 || field == 7 || field == 11) message.append_to(integers);
    if (field == 8) name = message.text();
    if (field == 9) raw = message.bytes();
    if (field == 10) message.append_to(doubles);
    if (field == 13) external.insert(read_entry(message.message()));
    if (field == 14) is_external = message.integer() != 0;
  });

  return {name, attempt([&] {
            const DType dtype = supported(dtype_from_onnx(data_type));
            const Shape shape(dims);
            const auto listed = [&](const auto& list) {
              return from_bytes(dtype, shape, {nullptr, std::as_bytes(std::span(list))});
            };
            if (is_external) return from_bytes(dtype, shape, external_.find(external));
            if (!raw.empty())
              return from_bytes(dtype, shape, {file_.owner, std::as_bytes(std::span(raw))});
            if (dtype == DType::kF32) return listed(floats);
            if (dtype == DType::kF64) return listed(doubles);
            // Any other type is listed as integers: its values, or the bits of its bytes.
            std::vector<std::byte> bytes(integers.size() * byte_size(dtype));
            for (std::size_t i = 0; i < integers.size(); ++i)
              std::memcpy(&bytes[i * byte_size(dtype)], &integers[i], byte_size(dtype));
            return listed(bytes);
          })};
}

Initializer TensorReader::sparse(Message message) {
  Initializer values{"", Unsupported{"it has no values"}};
  Initializer indices{"", Unsupported{"it has no indices"}};
  Ints dims;
  message.for_each([&](std::uint32_t field) {
    if (field == 1) values = dense(message.message());
    if (field == 2) indices = dense(message.message());
    if (field == 3) message.append_to(dims);
  });
  return {values.name, attempt([&] {
            return fill_out(supported(values.tensor), supported(indices.tensor), Shape(dims));
          })};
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
