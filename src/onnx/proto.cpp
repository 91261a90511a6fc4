#include "onnx/proto.hpp"

#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

#include <algorithm>
#include <deque>
#include <utility>

#include "core/error.hpp"

namespace spool::onnx {
namespace {

[[noreturn]] void refuse_damage() { fail("a part of the ONNX model is damaged"); }

std::string varint(std::uint64_t number) {
  std::string bytes;
  protozero::add_varint_to_buffer(&bytes, number);
  return bytes;
}

std::uint64_t take_varint(std::string_view& rest) {
  try {
    const char* next = rest.data();
    const std::uint64_t number = protozero::decode_varint(&next, rest.data() + rest.size());
    rest.remove_prefix(static_cast<std::size_t>(next - rest.data()));
    return number;
  } catch (const protozero::exception&) {
    refuse_damage();
  }
}

}  // namespace

Proto::Proto(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  bytes_ = {owner, std::as_bytes(std::span(*owner))};
}

Proto::Proto(std::int64_t number) : Proto(varint(static_cast<std::uint64_t>(number))) {
  wire_ = kVarint;
}

std::string_view Proto::text() const {
  return {reinterpret_cast<const char*>(bytes_.bytes.data()), bytes_.bytes.size()};
}

// Not with protozero's reader, whose lengths end at 4 GB.
std::list<Proto>& Proto::fields() {
  if (wire_ != kDelimited) refuse_damage();
  for (std::string_view rest = text(); !rest.empty();) {
    const std::uint64_t tag = take_varint(rest);
    const auto wire = static_cast<Wire>(tag & 7);
    std::uint64_t length = UINT64_MAX;
    if (wire == kDelimited) length = take_varint(rest);
    if (wire == kFixed32 || wire == kFixed64) length = wire == kFixed32 ? 4 : 8;
    if (std::string_view after = rest; wire == kVarint) {
      take_varint(after);
      length = rest.size() - after.size();
    }
    if (length > rest.size()) refuse_damage();
    Proto& field = fields_.emplace_back(
        SharedBytes{bytes_.owner, std::as_bytes(std::span(rest).first(length))});
    field.field_ = static_cast<Field>(tag >> 3);
    field.wire_ = wire;
    rest.remove_prefix(length);
  }
  bytes_ = {};
  return fields_;
}

std::vector<Proto*> Proto::all(Field field) {
  std::vector<Proto*> found;
  for (Proto& each : fields()) {
    if (each.field_ == field) found.push_back(&each);
  }
  return found;
}

Proto* Proto::find(Field field) {
  const std::vector<Proto*> found = all(field);
  return found.empty() ? nullptr : found.back();
}

Proto& Proto::operator[](Field field) {
  Proto* found = find(field);
  return found != nullptr ? *found : add(field, {});
}

std::string Proto::text(Field field) {
  const Proto* found = find(field);
  return std::string(found != nullptr ? found->text() : "");
}

std::int64_t Proto::integer(Field field) {
  const Proto* found = find(field);
  if (found == nullptr) return 0;
  std::string_view bytes = found->text();
  return static_cast<std::int64_t>(take_varint(bytes));
}

std::vector<std::string> Proto::texts(Field field) {
  std::vector<std::string> found;
  for (const Proto* each : all(field)) found.emplace_back(each->text());
  return found;
}

Proto& Proto::add(Field field, Proto value, const Proto* before) {
  std::list<Proto>& list = fields();
  const auto is_next = [&](const Proto& each) { return &each == before; };
  value.field_ = field;
  return *list.insert(before != nullptr ? std::ranges::find_if(list, is_next) : list.end(),
                      std::move(value));
}

void Proto::set(Field field, Proto value) {
  erase(field);
  add(field, std::move(value));
}

void Proto::erase(Field field, const std::function<bool(Proto&)>& chosen) {
  fields().remove_if(
      [&](Proto& each) { return each.field_ == field && (!chosen || chosen(each)); });
}

void Proto::become(Proto value) {
  value.field_ = field_;
  *this = std::move(value);
}

std::string Proto::prefix() const {
  return varint(std::uint64_t{field_} << 3 | wire_) + (wire_ == kDelimited ? varint(size()) : "");
}

std::size_t Proto::size() const {
  std::size_t total = bytes_.bytes.size();
  for (const Proto& field : fields_) {
    const std::size_t length = field.size();
    total += varint(std::uint64_t{field.field_} << 3).size() + length;
    if (field.wire_ == kDelimited) total += varint(length).size();
  }
  return total;
}

void Proto::emit(const std::function<void(std::string_view)>& sink) const {
  sink(text());
  for (const Proto& field : fields_) {
    sink(field.prefix());
    field.emit(sink);
  }
}

std::string Proto::serialize() const {
  std::string bytes;
  bytes.reserve(size());
  emit([&](std::string_view piece) { bytes += piece; });
  return bytes;
}

void Proto::save(const std::filesystem::path& path) const {
  constexpr std::size_t kLarge = 4096;  // Such a piece is no prefix, and stays where it is.
  std::deque<std::string> gathered(1);
  std::vector<std::span<const std::byte>> pieces;
  const auto flush = [&] {
    pieces.push_back(std::as_bytes(std::span(gathered.back())));
    gathered.emplace_back();
  };
  emit([&](std::string_view piece) {
    if (piece.size() < kLarge) {
      gathered.back() += piece;
    } else {
      flush();
      pieces.push_back(std::as_bytes(std::span(piece)));
    }
  });
  flush();
  write_file(path, pieces);
}

}  // namespace spool::onnx
