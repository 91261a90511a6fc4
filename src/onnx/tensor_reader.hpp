#pragma once

#include "onnx/external_data.hpp"
#include "onnx/message.hpp"
#include "onnx/model.hpp"

namespace spool::onnx {

/// Reads the tensors of one model. What is wrong with one is refused only if it is needed.
class TensorReader {
 public:
  TensorReader(SharedBytes file, const std::optional<std::filesystem::path>& path)
      : file_(std::move(file)), external_(path) {}

  /// A `TensorProto`. `raw` is its `raw_data`, if that has been taken out of it.
  Initializer dense(Message message, std::string_view raw = {});
  /// A `SparseTensorProto`, filled out with zeros.
  Initializer sparse(Message message);

 private:
  SharedBytes file_;
  ExternalData external_;
};

}  // namespace spool::onnx
