// Protocol buffers, edited in place.
#pragma once

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "core/file.hpp"

namespace spool::onnx {

/// The numbers in onnx.proto.
enum Field : std::uint32_t {
  // clang-format off
  kModelIrVersion = 1, kModelProducer = 2, kModelGraph = 7, kModelMetadata = 14,
  kModelFunction = 25,
  kFunctionNode = 7, kFunctionAttribute = 11,
  kGraphNode = 1, kGraphInitializer = 5, kGraphInput = 11, kGraphOutput = 12, kGraphValueInfo = 13,
  kGraphSparseInitializer = 15, kGraphMetadata = 16,
  kNodeInput = 1, kNodeOutput = 2, kNodeOpType = 4, kNodeAttribute = 5, kNodeDomain = 7,
  kNodeName = 3, kNodeMetadata = 9,
  kAttributeName = 1, kAttributeInt = 3, kAttributeTensor = 5, kAttributeGraph = 6,
  kAttributeType = 20, kAttributeSparseTensor = 22,
  kTensorFloats = 4, kTensorInt32s = 5, kTensorStrings = 6, kTensorInt64s = 7, kTensorName = 8,
  kTensorRawData = 9, kTensorDoubles = 10, kTensorUint64s = 11, kTensorExternalData = 13,
  kTensorLocation = 14,
  kSparseValues = 1, kSparseIndices = 2,
  kValueName = 1, kValueType = 2, kValueMetadata = 4,
  kTypeTensor = 1, kTypeElement = 1, kTypeShape = 2,
  kShapeDim = 1, kDimValue = 1, kDimParam = 2,
  kEntryKey = 1, kEntryValue = 2,
  // clang-format on
};

/// A number, bytes, or a message, which is taken apart only when a field of it is asked for. What
/// is not edited is written as it was read, whether Spool knows it or not, and bytes are shared and
/// never copied. A reference to a field is valid until that is erased.
class Proto {
 public:
  /// An empty message.
  Proto() = default;
  // NOLINTBEGIN(google-explicit-constructor): a field is written as its value.
  Proto(SharedBytes bytes) : bytes_(std::move(bytes)) {}
  Proto(std::string bytes);
  Proto(std::int64_t number);
  // NOLINTEND(google-explicit-constructor)

  /// Of what has not been taken apart.
  const SharedBytes& bytes() const { return bytes_; }
  std::string_view text() const;

  // These refuse bytes that are not a message.
  std::vector<Proto*> all(Field field);
  /// The last, which is the one that counts; or null.
  Proto* find(Field field);
  /// Adds an empty one if there is none.
  Proto& operator[](Field field);
  /// "" or 0 if there is none.
  std::string text(Field field);
  std::int64_t integer(Field field);
  std::vector<std::string> texts(Field field);

  /// At the end, or else before a field of this message.
  Proto& add(Field field, Proto value, const Proto* before = nullptr);
  /// In the place of all that there are.
  void set(Field field, Proto value);
  void erase(Field field, const std::function<bool(Proto&)>& chosen = nullptr);
  /// Stays the field that it is.
  void become(Proto value);

  /// Of what the next two give.
  std::size_t size() const;
  std::string serialize() const;
  /// The file appears whole or not at all.
  void save(const std::filesystem::path& path) const;

 private:
  enum Wire : std::uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

  std::list<Proto>& fields();
  /// The tag, and the length if there is one.
  std::string prefix() const;
  void emit(const std::function<void(std::string_view)>& sink) const;

  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): a whole message is no field.
  Field field_{};
  Wire wire_ = kDelimited;
  SharedBytes bytes_;  ///< Empty once it has been taken apart.
  std::list<Proto> fields_;
};

}  // namespace spool::onnx
