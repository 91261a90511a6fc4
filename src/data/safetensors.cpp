// safetensors: the length of the header as a u64, the header in JSON, and the elements of every
// tensor end to end. All numbers are little-endian.
#include <spool/data.hpp>

#include <algorithm>

#include "core/error.hpp"
#include "core/foreign.hpp"
#include "core/limits.hpp"
#include "core/memory.hpp"
#include "core/scalar.hpp"
#include "core/text.hpp"
#include "data/json.hpp"
#include "data/stored_array.hpp"

namespace spool {
namespace data {
namespace {

constexpr const char* kMetadata = "__metadata__";

/// Indexed by `DType`. The format has no integers of under 8 bits.
constexpr std::array<std::string_view, SPOOL_F4E2M1 + 1> kTypeNames{
    "BOOL",        "I8",      "U8",          "I16",     "U16", "I32", "U32",
    "I64",         "U64",     "F16",         "BF16",    "F32", "F64", "F8_E4M3",
    "F8_E4M3FNUZ", "F8_E5M2", "F8_E5M2FNUZ", "F8_E8M0", "F4"};

struct Entry {
  std::string name;
  std::string type;
  Shape shape;
  std::int64_t begin;  ///< Of its bytes.
  std::int64_t end;
};

const Json& entry_field(const Json& entry, const char* key) {
  if (!entry.contains(key)) fail("'{}' is missing", key);
  return entry[key];
}

std::vector<std::int64_t> entry_sizes(const Json& entry, const char* key) {
  const Json& list = entry_field(entry, key);
  const auto is_size = [](const Json& item) {
    return item.is_number_unsigned() && item.get<std::int64_t>() >= 0;
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_size))
    fail("'{}' is not a list of sizes", key);
  return list.get<std::vector<std::int64_t>>();
}

Entry parse_entry(const std::string& name, const Json& entry) {
  const Json& type = entry_field(entry, "dtype");
  if (!type.is_string()) fail("'dtype' is not a name");
  const std::vector<std::int64_t> offsets = entry_sizes(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) fail("'data_offsets' is not a range");
  const std::vector<std::int64_t> sizes = entry_sizes(entry, "shape");
  check_limit(Limit::kRank, sizes.size(), "it");
  return {name, type.get<std::string>(), Shape(sizes), offsets[0], offsets[1]};
}

/// The entries in the order of their elements, which they must cover exactly.
std::vector<Entry> parse_entries(std::string_view text, std::int64_t element_bytes) {
  const Json header = parse_json(text, "the header");
  if (!header.is_object()) fail("the header is not a JSON object");
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == kMetadata) continue;
    entries.push_back(with_context("array " + quote(item.key()),
                                   [&] { return parse_entry(item.key(), item.value()); }));
  }
  std::ranges::stable_sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  std::int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end)
      fail("array {} begins at byte {}, not {}", quote(entry.name), entry.begin, end);
    end = entry.end;
  }
  if (end != element_bytes) {
    fail("the data is {}: the arrays need {} bytes, and there are {}",
         end > element_bytes ? "cut short" : "too long", end, element_bytes);
  }
  return entries;
}

/// Two f4 elements share a byte, with the first in its low bits.
SharedBytes unpack_f4(std::span<const std::byte> pairs) {
  const std::size_t count = byte_size(DType::kU8, {std::ssize(pairs), 2});
  check_limit(Limit::kMemory, count, "the array");
  const std::shared_ptr<std::byte> singles = allocate(count);
  for (std::byte* at = singles.get(); const std::byte pair : pairs) {
    *at++ = pair & std::byte{15};
    *at++ = pair >> 4;
  }
  return {singles, {singles.get(), count}};
}

Tensor pack_f4(const Tensor& singles) {
  Tensor pairs = Tensor::uninitialized(DType::kU8, {singles.count() / 2});
  const std::byte* at = singles.bytes();
  for (std::int64_t i = 0; i < pairs.count(); ++i, at += 2)
    pairs.mutable_bytes()[i] = (at[0] & std::byte{15}) | at[1] << 4;
  return pairs;
}

StoredArray entry_array(const Entry& entry, SharedBytes elements) {
  const auto* const found = std::ranges::find(kTypeNames, entry.type);
  if (found == kTypeNames.end()) fail("the element type {} is not supported", quote(entry.type));
  const auto dtype = static_cast<DType>(found - kTypeNames.begin());
  elements.bytes = elements.bytes.first(static_cast<std::size_t>(entry.end))
                       .subspan(static_cast<std::size_t>(entry.begin));
  return {dtype, entry.shape, dtype == DType::kF4E2M1 ? unpack_f4(elements.bytes) : elements,
          std::endian::little};
}

/// Widens, without loss, what the format cannot hold.
Tensor storable(const Tensor& tensor) {
  const DTypeInfo& type = info(tensor.dtype());
  if (type.bits >= 8) return tensor;
  if (is_integer(tensor.dtype())) return convert(tensor, *find_dtype(type.kind, 1));
  return tensor.count() % 2 == 0 ? tensor : convert(tensor, DType::kF16);
}

}  // namespace

std::vector<ListedArray> list_safetensors(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  return with_context(quote(path.string()), [&] {
    std::uint64_t length = 0;
    std::memcpy(&length, file.bytes.data(), std::min(sizeof length, file.bytes.size()));
    if (file.bytes.size() < sizeof length || length > file.bytes.size() - sizeof length) {
      const bool begins_well =
          length >> 32 == 0 && as_text(file.bytes).find('{', sizeof length) == sizeof length;
      if (begins_well) fail("the header is cut short");
      refuse_foreign(file.bytes, "a safetensors file");
    }
    const std::string_view header = as_text(file.bytes.subspan(sizeof length, length));
    const SharedBytes elements{file.owner, file.bytes.subspan(sizeof length + length)};

    std::vector<ListedArray> arrays;
    for (const Entry& entry : parse_entries(header, std::ssize(elements.bytes))) {
      const auto read = [entry, elements] { return entry_array(entry, elements); };
      arrays.push_back(list_member(path, entry.name, read));
    }
    return arrays;
  });
}

}  // namespace data

NamedTensors read_safetensors(const std::filesystem::path& path) {
  return data::load_all(data::list_safetensors(path));
}

void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                       const std::map<std::string, std::string>& metadata) {
  using namespace data;
  const std::string refusal = "cannot write " + quote(path.string());
  NamedTensors stored;
  for (const auto& [name, tensor] : tensors) stored.push_back({name, storable(tensor)});
  // With the widest elements first, all are aligned.
  std::ranges::stable_sort(stored, std::greater(),
                           [](const NamedTensor& t) { return byte_size(t.tensor.dtype()); });

  Json header = Json::object();
  if (!metadata.empty()) header[kMetadata] = metadata;
  std::vector<std::span<const std::byte>> pieces(2);  // The length and the header come first.
  std::size_t end = 0;
  for (auto& [name, tensor] : stored) {
    if (name == kMetadata || header.contains(name))
      fail("{}: the name {} is taken", refusal, quote(name));
    Json& entry = header[name];
    entry["dtype"] = kTypeNames[static_cast<std::size_t>(tensor.dtype())];
    entry["shape"] = std::vector(tensor.shape().begin(), tensor.shape().end());
    if (tensor.dtype() == DType::kF4E2M1) tensor = pack_f4(tensor);
    entry["data_offsets"] = {end, end + tensor.byte_size()};
    end += tensor.byte_size();
    pieces.emplace_back(tensor.bytes(), tensor.byte_size());
  }

  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    fail("{}: the names and the metadata must be UTF-8", refusal);
  }
  const std::uint64_t length = round_up(text.size(), sizeof length);
  text.resize(length, ' ');
  pieces[0] = std::as_bytes(std::span(&length, 1));
  pieces[1] = std::as_bytes(std::span(text));
  write_file(path, pieces);
}

}  // namespace spool
