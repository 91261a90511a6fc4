#include <zip.h>
#include <spool/data.hpp>

#include <algorithm>

#include "core/checked.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/foreign.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "data/gzip.hpp"
#include "data/npy.hpp"
#include "data/spill.hpp"

namespace spool {
namespace data {
namespace {

constexpr std::string_view kNpySuffix = ".npy";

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

void check_zip(const Archive& archive, bool succeeded) {
  if (!succeeded) fail("{}", zip_strerror(archive.get()));
}

/// An archive in a mapped file.
class NpzReader {
 public:
  explicit NpzReader(SharedBytes file)
      : file_(std::move(file)),
        source_(memory_source(file_.bytes)),
        archive_(file_.bytes.empty() ? nullptr : open_archive(source_, ZIP_RDONLY)) {
    if (archive_) return;
    if (as_text(file_.bytes).starts_with("PK\3\4")) fail("the archive is cut short or damaged");
    refuse_kind();
  }

  /// Refuses an archive without arrays, and one that stands for too much.
  std::vector<zip_stat_t> entries() const {
    std::vector<zip_stat_t> all(static_cast<std::size_t>(zip_get_num_entries(archive_.get(), 0)));
    for (std::size_t index = 0; index < all.size(); ++index)
      check_zip(archive_, zip_stat_index(archive_.get(), index, 0, &all[index]) == 0);
    const auto is_array = [](const zip_stat_t& entry) {
      return std::string_view(entry.name).ends_with(kNpySuffix);
    };
    if (!all.empty() && std::ranges::none_of(all, is_array)) refuse_kind();
    check_sizes(all);
    return all;
  }

  SharedBytes contents(const zip_stat_t& entry) const {
    if (const std::optional<SharedBytes> stored = find_stored(entry)) return *stored;
    const Member member = open(entry);
    Spill spill;  // Held to the size that `entries` has checked.
    std::vector<std::byte> chunk(1 << 18);
    // Only a read that meets the end compares the checksum, so read until one gives nothing.
    while (const auto got = zip_fread(member.get(), chunk.data(), chunk.size())) {
      if (got < 0) fail("the data is damaged: {}", zip_file_strerror(member.get()));
      spill.append({chunk.data(), static_cast<std::size_t>(got)});
      if (spill.size() > entry.size)
        fail("the data is damaged: it is longer than the {} bytes that are listed", entry.size);
    }
    return std::move(spill).finish();
  }

 private:
  [[noreturn]] void refuse_kind() const { refuse_foreign(file_.bytes, "a NumPy archive (.npz)"); }

  void check_sizes(std::span<const zip_stat_t> all) const {
    std::uint64_t in_file = 0, decompressed = 0;
    for (const zip_stat_t& entry : all) {
      const bool is_stored = entry.comp_method == ZIP_CM_STORE;
      in_file = saturating_add(in_file, std::max(entry.comp_size, is_stored ? entry.size : 0));
      if (!is_stored) decompressed = saturating_add(decompressed, entry.size);
    }
    // Members that share their bytes could stand for any amount.
    if (in_file > file_.bytes.size())
      fail("the archive is damaged: it lists more bytes than it has");
    check_limit(Limit::kDecompressedSize, decompressed, "the arrays");
  }

  Member open(const zip_stat_t& entry) const {
    Member member(zip_fopen_index(archive_.get(), entry.index, 0));
    check_zip(archive_, member != nullptr);
    return member;
  }

  /// A member that is not compressed, in place. libzip does not say where one begins, but reading
  /// its first byte leaves the source just after that, and the checksum confirms it.
  std::optional<SharedBytes> find_stored(const zip_stat_t& entry) const {
    if (entry.comp_method != ZIP_CM_STORE) return {};
    const Member member = open(entry);
    if (char first = 0; zip_fread(member.get(), &first, 1) != 1) return {};
    const auto begin = static_cast<std::size_t>(zip_source_tell(source_.get()) - 1);
    if (begin > file_.bytes.size() || entry.size > file_.bytes.size() - begin) return {};
    const std::span<const std::byte> bytes = file_.bytes.subspan(begin, entry.size);
    if (crc_of(as_text(bytes)) != entry.crc) return {};
    return SharedBytes{file_.owner, bytes};
  }

  SharedBytes file_;
  Source source_;
  Archive archive_;
};

/// `bytes` must live until the archive is closed.
void add_member(const Archive& archive, const std::string& name, std::span<const std::byte> bytes) {
  const Source source = memory_source(bytes);
  const zip_int64_t added = zip_file_add(archive.get(), name.c_str(), source.get(), 0);
  check_zip(archive, added >= 0);
  zip_source_keep(source.get());
  const auto index = static_cast<zip_uint64_t>(added);
  check_zip(archive, zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  // A fixed date, so that the same tensors give the same file.
  constexpr zip_uint16_t kFirstDayOf1980 = 1 << 5 | 1;
  check_zip(archive, zip_file_set_dostime(archive.get(), index, 0, kFirstDayOf1980, 0) == 0);
}

std::vector<std::byte> read_source(const Source& source) {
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
    with_context("array " + quote(entry.name), [&] {
      add_member(archive, entry.name + std::string(kNpySuffix), members.back());
    });
  }
  check_zip(archive, zip_close(archive.get()) == 0);
  std::ignore = archive.release();  // zip_close has freed it.
  members.clear();
  return read_source(source);
}

}  // namespace

std::vector<ListedArray> list_npz(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  return with_context(quote(path.string()), [&] {
    const auto reader = std::make_shared<const NpzReader>(file);
    std::vector<ListedArray> arrays;
    for (const zip_stat_t& entry : reader->entries()) {
      std::string name = entry.name;
      if (name.ends_with(kNpySuffix)) name.resize(name.size() - kNpySuffix.size());
      const auto read = [reader, entry] { return parse_npy(reader->contents(entry)); };
      arrays.push_back(list_member(path, name, read));
    }
    return arrays;
  });
}

}  // namespace data

NamedTensors read_npz(const std::filesystem::path& path) {
  return data::load_all(data::list_npz(path));
}

void write_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  const std::string refusal = "cannot write " + quote(path.string());
  write_file(path, with_context(refusal, [&] { return data::encode_npz(tensors); }));
}

}  // namespace spool
