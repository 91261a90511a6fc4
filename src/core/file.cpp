#include "core/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <vector>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"

namespace spool {
namespace {

/// An open file, which knows what to say when a system call on it fails.
class File {
 public:
  /// `refusal` must outlive it.
  File(int descriptor, const std::string& refusal) : refusal_(refusal), descriptor_(descriptor) {
    check(descriptor_ >= 0);
  }
  File(const std::filesystem::path& path, int flags, const std::string& refusal)
      : File(::open(path.c_str(), flags | O_CLOEXEC, 0666), refusal) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { ::close(descriptor_); }

  int descriptor() const { return descriptor_; }

  void check(bool succeeded) const {
    if (!succeeded) fail("{}: {}", refusal_, std::generic_category().message(errno));
  }

  std::vector<std::byte> read_all() const {
    constexpr std::size_t kChunk = 1 << 16;
    std::vector<std::byte> bytes;
    for (std::size_t size = 0;;) {
      poll_cancel();
      check_limit(Limit::kMemory, size, refusal_ + ": what it has given so far");
      bytes.resize(size + kChunk);
      const ssize_t got = ::read(descriptor_, bytes.data() + size, kChunk);
      check(got >= 0 || errno == EINTR);
      if (got > 0) size += static_cast<std::size_t>(got);
      if (got == 0) {
        bytes.resize(size);
        return bytes;
      }
    }
  }

  void write_all(std::span<const std::span<const std::byte>> pieces) const {
    for (std::span<const std::byte> rest : pieces) {
      while (!rest.empty()) {
        const ssize_t written = ::write(descriptor_, rest.data(), rest.size());
        check(written >= 0 || errno == EINTR);
        if (written > 0) rest = rest.subspan(static_cast<std::size_t>(written));
      }
    }
  }

 private:
  const std::string& refusal_;
  int descriptor_;
};

/// For `folder / name`, which in GCC 12's library frees memory twice if an allocation fails.
std::string joined(const std::filesystem::path& folder, const std::string& name) {
  return folder.native() + "/" + name;
}

/// With a folder, and past any symbolic link: what that leads to is replaced, not the link.
std::filesystem::path resolved(const std::filesystem::path& path) {
  const std::unique_ptr<char, void (*)(void*)> real(::realpath(path.c_str(), nullptr), std::free);
  if (real != nullptr) return real.get();
  return path.is_absolute() ? path.native() : joined(".", path);
}

}  // namespace

SharedBytes map_file(const std::filesystem::path& path) {
  const std::string refusal = "cannot read " + quote(path.string());
  const File file(path, O_RDONLY, refusal);
  struct stat status {};
  file.check(::fstat(file.descriptor(), &status) == 0);
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return copy_bytes(file.read_all());

  const auto size = static_cast<std::size_t>(status.st_size);
  void* data = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  file.check(data != MAP_FAILED);
  return {{data, Unmap{size}}, {static_cast<const std::byte*>(data), size}};
}

void Unmap::operator()(void* data) const { ::munmap(data, size); }

void evict(const std::shared_ptr<const void>& owner, std::span<const std::byte> bytes) {
  static const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  if (bytes.size() < page || std::get_deleter<Unmap>(owner) == nullptr) return;
  const std::size_t before = reinterpret_cast<std::uintptr_t>(bytes.data()) % page;
  ::madvise(const_cast<std::byte*>(bytes.data() - before), before + bytes.size(), MADV_DONTNEED);
}

SharedBytes copy_bytes(std::span<const std::byte> bytes) {
  const std::shared_ptr<std::byte> copy = allocate(bytes.size());
  std::copy(bytes.begin(), bytes.end(), copy.get());
  return {copy, {copy.get(), bytes.size()}};
}

void write_file(const std::filesystem::path& path,
                std::span<const std::span<const std::byte>> pieces) {
  const std::string refusal = "cannot write " + quote(path.string());
  if (path.empty()) fail("{}: the path is empty", refusal);
  struct stat old {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) return File(path, O_WRONLY, refusal).write_all(pieces);

  const std::filesystem::path target = resolved(path);
  const std::filesystem::path folder = target.parent_path();
  // Processes in different containers may share a folder and a number, so the name is random.
  std::uint64_t random = 0;
  if (::getentropy(&random, sizeof(random)) != 0) fail("{}: there are no random numbers", refusal);
  const std::string draft = joined(folder, fmt::format(".spool-{:016x}.part", random));
  // A draft that has no name until it is whole leaves nothing behind if the process is killed.
  const int nameless = ::access("/proc/self/fd", X_OK) == 0
                           ? ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666)
                           : -1;
  const File file =
      nameless >= 0 ? File(nameless, refusal) : File(draft, O_WRONLY | O_CREAT | O_EXCL, refusal);
  try {
    if (exists) ::fchmod(file.descriptor(), old.st_mode & 0777);
    file.write_all(pieces);
    file.check(::fsync(file.descriptor()) == 0);
    if (nameless >= 0) {
      file.check(::linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", nameless).c_str(), AT_FDCWD,
                          draft.c_str(), AT_SYMLINK_FOLLOW) == 0);
    }
    file.check(::rename(draft.c_str(), target.c_str()) == 0);
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
  // So that the new name outlasts a loss of power. Not every file system can.
  if (const int listing = ::open(folder.c_str(), O_RDONLY | O_CLOEXEC); listing >= 0) {
    ::fsync(listing);
    ::close(listing);
  }
}

void check_writable(const std::filesystem::path& path) {
  std::error_code unknown;
  const std::filesystem::file_status status = std::filesystem::status(path, unknown);
  if (is_other(status)) return;
  errno = EISDIR;
  if (is_directory(status) ||
      ::access(joined(resolved(path).parent_path(), "").c_str(), W_OK | X_OK) != 0)
    fail("cannot write {}: {}", quote(path.string()), std::generic_category().message(errno));
}

}  // namespace spool
