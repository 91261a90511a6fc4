#pragma once

#include "onnx/external_data.hpp"
#include "onnx/message.hpp"
#include "onnx/model.hpp"

namespace spool::onnx {

/// Reads the tensors of one model. What is wrong with one is refused only if it is needed, but
/// tensors that together pass a limit are refused at once.
class TensorReader {
 public:
  TensorReader(SharedBytes file, ExternalData external)
      : file_(std::move(file)), external_(std::move(external)) {}

  /// A `TensorProto`. `raw` is its `raw_data`, if that has been taken out of it.
  Initializer dense(Message message, std::string_view raw = {});
  /// A `SparseTensorProto`, filled out with zeros.
  Initializer sparse(Message message);

 private:
  template <class Build>
  OrUnsupported<Tensor> attempt(Build build);
  void check_totals() const;
  /// Counts a tensor that is about to be made. One that is mapped counts too, as a tape copies it.
  void reserve(DType dtype, const Shape& shape);

  /// The elements as a file has them: those of under 8 bits share bytes, the first in the low bits.
  /// Shares the memory if it has an owner and can be used as it is.
  Tensor from_bytes(DType dtype, const Shape& shape, const SharedBytes& data);
  Tensor fill_out(const Tensor& values, const Tensor& indices, const Shape& shape);

  SharedBytes file_;
  ExternalData external_;
  std::uint64_t bytes_ = 0;
  std::uint64_t sparse_bytes_ = 0;  ///< Filled out.
};

}  // namespace spool::onnx
