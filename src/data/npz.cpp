#include <zip.h>
#include <spool/data.hpp>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "data/npy.hpp"

namespace spool {
namespace {

constexpr std::string_view kSuffix = ".npy";

template <class T, auto kRelease>
using Owned = std::unique_ptr<T, decltype([](T* handle) { kRelease(handle); })>;
using Source = Owned<zip_source_t, zip_source_free>;
using Archive = Owned<zip_t, zip_discard>;
using Member = Owned<zip_file_t, zip_fclose>;

/// A source that reads `bytes` in place, and keeps what is written to it in memory.
Source memory_source(std::span<const std::byte> bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr));
  if (!source) throw std::bad_alloc();
  return source;
}

/// Null if the source is not an archive.
Archive open_archive(const Source& source, int flags) {
  Archive archive(zip_open_from_source(source.get(), flags, nullptr));
  if (archive) zip_source_keep(source.get());
  return archive;
}

void check(const Archive& archive, bool succeeded) {
  if (!succeeded) fail("{}", zip_strerror(archive.get()));
}

Tensor read_member(const Archive& archive, const zip_stat_t& entry) {
  if (entry.size > physical_memory()) fail("{} will not fit in memory", format_bytes(entry.size));
  const Member member(zip_fopen_index(archive.get(), entry.index, 0));
  check(archive, member != nullptr);
  const std::shared_ptr<std::byte> bytes = allocate(entry.size + 1);
  // Only a read that meets the end compares the checksum, so read until one gives nothing.
  std::size_t size = 0;
  while (const auto got = zip_fread(member.get(), bytes.get() + size, entry.size + 1 - size)) {
    if (got < 0) fail("the data is damaged: {}", zip_file_strerror(member.get()));
    size += static_cast<std::size_t>(got);
  }
  return decode_npy({bytes.get(), size});
}

NamedTensors decode_npz(std::span<const std::byte> bytes) {
  const Source source = memory_source(bytes);
  const Archive archive = bytes.empty() ? nullptr : open_archive(source, ZIP_RDONLY);
  if (!archive) fail("this is not a NumPy archive (.npz), or it is cut short");

  NamedTensors tensors;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t entry;
    check(archive, zip_stat_index(archive.get(), static_cast<zip_uint64_t>(index), 0, &entry) == 0);
    std::string name = entry.name;
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    const auto read = [&] { return read_member(archive, entry); };
    tensors.push_back({name, with_context("array " + quote(name), read)});
  }
  return tensors;
}

/// `bytes` must live until the archive is closed.
void add_member(const Archive& archive, const std::string& name, std::span<const std::byte> bytes) {
  const Source source = memory_source(bytes);
  const zip_int64_t added = zip_file_add(archive.get(), name.c_str(), source.get(), 0);
  check(archive, added >= 0);
  zip_source_keep(source.get());
  const auto index = static_cast<zip_uint64_t>(added);
  check(archive, zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  // A fixed date, so that the same tensors give the same file.
  constexpr zip_uint16_t kFirstDayOf1980 = 1 << 5 | 1;
  check(archive, zip_file_set_dostime(archive.get(), index, 0, kFirstDayOf1980, 0) == 0);
}

std::vector<std::byte> read_all(const Source& source) {
  zip_stat_t whole;
  if (zip_source_stat(source.get(), &whole) == 0 && zip_source_open(source.get()) == 0) {
    std::vector<std::byte> bytes(whole.size);
    const zip_int64_t got = zip_source_read(source.get(), bytes.data(), bytes.size());
    if (got == std::ssize(bytes)) return bytes;
  }
  fail("{}", zip_error_strerror(zip_source_error(source.get())));
}

std::vector<std::byte> encode_npz(const NamedTensors& tensors) {
  if (tensors.empty()) {
    // libzip writes no archive without members. Such an archive is its end record alone.
    std::vector<std::byte> end_record(22);
    std::memcpy(end_record.data(), "PK\5\6", 4);
    return end_record;
  }
  const Source source = memory_source({});
  Archive archive = open_archive(source, ZIP_TRUNCATE);
  if (!archive) throw std::bad_alloc();
  std::vector<std::vector<std::byte>> members;
  for (const NamedTensor& entry : tensors) {
    members.push_back(encode_npy(entry.tensor));
    with_context("array " + quote(entry.name),
                 [&] { add_member(archive, entry.name + std::string(kSuffix), members.back()); });
  }
  check(archive, zip_close(archive.get()) == 0);
  std::ignore = archive.release();  // zip_close has freed it.
  members.clear();
  return read_all(source);
}

}  // namespace

NamedTensors read_npz(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  return with_context(quote(path.string()), [&] { return decode_npz(file.bytes); });
}

void write_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  const std::string refusal = "cannot write " + quote(path.string());
  write_file(path, with_context(refusal, [&] { return encode_npz(tensors); }));
}

}  // namespace spool
