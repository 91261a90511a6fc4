#include "onnx/tensor_reader.hpp"

#include <cstring>

#include "core/checked.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/memory.hpp"
#include "core/view.hpp"

namespace spool::onnx {
namespace {

Shape checked_shape(const Ints& dims) {
  check_limit(Limit::kRank, dims.size(), "a tensor");
  return Shape(dims);
}

}  // namespace

template <class Build>
OrUnsupported<Tensor> TensorReader::attempt(Build build) {
  try {
    return build();
  } catch (const LimitExceeded&) {
    throw;
  } catch (const Error& error) {
    return Unsupported{error.what()};
  }
}

void TensorReader::check_totals() const {
  check_limit(Limit::kDecompressedSize, sparse_bytes_, "its sparse tensors");
  check_limit(Limit::kMemory, bytes_, "its tensors");
}

void TensorReader::reserve(DType dtype, const Shape& shape) {
  bytes_ = saturating_add(bytes_, byte_size(dtype, shape));
  check_totals();
}

Tensor TensorReader::from_bytes(DType dtype, const Shape& shape, const SharedBytes& data) {
  const std::size_t bits = info(dtype).bits;
  const auto count = static_cast<std::size_t>(element_count(shape));
  const std::size_t expected = ceil_div(count * bits, 8);
  if (data.bytes.size() != expected)
    fail("it has {} bytes of data, and {}{} takes {}", data.bytes.size(), dtype, shape, expected);
  reserve(dtype, shape);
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

Tensor TensorReader::fill_out(const Tensor& values, const Tensor& indices, const Shape& shape) {
  const std::span<const std::int64_t> numbers = indices.values<std::int64_t>();
  const Shape flat{element_count(shape)};
  // An index is a row-major position, or a row of coordinates.
  const View space = View::dense(indices.rank() == 2 ? shape : flat);
  if (numbers.size() != static_cast<std::size_t>(values.count()) * space.rank())
    fail("it has {} values, and the indices {}", values.count(), indices);
  sparse_bytes_ = saturating_add(sparse_bytes_, byte_size(values.dtype(), shape));
  reserve(values.dtype(), shape);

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
            const Shape shape = checked_shape(dims);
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
            return fill_out(supported(values.tensor), supported(indices.tensor),
                            checked_shape(dims));
          })};
}

}  // namespace spool::onnx
