#include "core/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>
#include <vector>

#include "core/error.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"

namespace spool {
namespace {

/// An open file, which knows what to say when a system call on it fails.
class File {
 public:
  File(const std::filesystem::path& path, int flags, std::string refusal)
      : refusal_(std::move(refusal)), descriptor_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    check(descriptor_ >= 0);
  }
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
  std::string refusal_;
  int descriptor_;
};

}  // namespace

SharedBytes map_file(const std::filesystem::path& path) {
  const File file(path, O_RDONLY, "cannot read " + quote(path.string()));
  struct stat status {};
  file.check(::fstat(file.descriptor(), &status) == 0);
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return copy_bytes(file.read_all());

  const auto size = static_cast<std::size_t>(status.st_size);
  void* data = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  file.check(data != MAP_FAILED);
  return {{data, [size](void* mapped) { ::munmap(mapped, size); }},
          {static_cast<const std::byte*>(data), size}};
}

SharedBytes copy_bytes(std::span<const std::byte> bytes) {
  const std::shared_ptr<std::byte> copy = allocate(bytes.size());
  std::copy(bytes.begin(), bytes.end(), copy.get());
  return {copy, {copy.get(), bytes.size()}};
}

void write_file(const std::filesystem::path& path,
                std::span<const std::span<const std::byte>> pieces) {
  const std::string refusal = "cannot write " + quote(path.string());
  struct stat old {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) return File(path, O_WRONLY, refusal).write_all(pieces);

  // Replace what a symbolic link leads to, not the link.
  std::error_code error;
  std::filesystem::path target = std::filesystem::canonical(path, error);
  if (error) target = path;
  static std::atomic<unsigned> serial{0};
  const std::filesystem::path draft =
      target.parent_path() / fmt::format(".spool-{}-{}.part", ::getpid(), serial++);

  const File file(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, refusal);
  try {
    if (exists) ::fchmod(file.descriptor(), old.st_mode & 0777);
    file.write_all(pieces);
    file.check(::fsync(file.descriptor()) == 0);
    file.check(::rename(draft.c_str(), target.c_str()) == 0);
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
}

}  // namespace spool
