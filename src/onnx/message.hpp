// Protocol buffers, read in place. The field numbers in this folder are those of onnx.proto.
#pragma once

#include <protozero/pbf_reader.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace spool::onnx {

/// A message, whose getters refuse a field of another wire type.
class Message {
 public:
  using Wire = protozero::pbf_wire_type;

  explicit Message(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  /// Calls `visit(field number)` for each field, and skips those that it does not read.
  template <class Visit>
  void for_each(Visit visit) {
    while (reader_.next()) {
      unread_ = true;
      visit(reader_.tag());
      if (unread_) reader_.skip();
    }
  }

  std::int64_t integer() { return take(Wire::varint).get_int64(); }
  float real() { return take(Wire::fixed32).get_float(); }
  std::string text() { return std::string(bytes()); }
  Message message() { return Message(bytes()); }
  std::string_view bytes() {
    const protozero::data_view view = take(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  /// A repeated number may come packed or one at a time.
  template <class T>
  void append_to(std::vector<T>& list) {
    const auto append = [&](auto numbers) {
      list.insert(list.end(), numbers.begin(), numbers.end());
    };
    const bool is_packed = reader_.wire_type() == Wire::length_delimited;
    if constexpr (std::is_same_v<T, float>) {
      is_packed ? append(take(Wire::length_delimited).get_packed_float()) : list.push_back(real());
    } else if constexpr (std::is_same_v<T, double>) {
      is_packed ? append(take(Wire::length_delimited).get_packed_double())
                : list.push_back(take(Wire::fixed64).get_double());
    } else {
      is_packed ? append(take(Wire::length_delimited).get_packed_int64())
                : list.push_back(integer());
    }
  }

 private:
  protozero::pbf_reader& take(Wire expected) {
    if (reader_.wire_type() != expected) throw protozero::unknown_pbf_wire_type_exception();
    unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  bool unread_ = false;
};

/// A `StringStringEntryProto`.
inline std::pair<std::string, std::string> read_entry(Message message) {
  std::pair<std::string, std::string> entry;
  message.for_each([&](std::uint32_t field) {
    if (field == 1) entry.first = message.text();
    if (field == 2) entry.second = message.text();
  });
  return entry;
}

}  // namespace spool::onnx
