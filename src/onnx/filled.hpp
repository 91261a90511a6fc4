#pragma once

#include "onnx/model.hpp"
#include "onnx/proto.hpp"

namespace spool::onnx {

/// A skeleton with its weights, and with dropout and batch norm as they are in inference.
class Filled {
 public:
  /// Shares the memory of both. Refuses a skeleton that needs a weight which is not among these.
  Filled(const Tensor& skeleton, const NamedTensors& weights);

  Model parse() const;
  /// The metadata is added to the model's, and replaces all that Spool had put there.
  /// Past the 2 GB that ONNX allows a file, the tensors go to another, whose name has ".data"
  /// added.
  void save(const std::filesystem::path& path,
            const std::map<std::string, std::string>& metadata) const;

 private:
  Proto model_;
};

}  // namespace spool::onnx
