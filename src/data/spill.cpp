#include "data/spill.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "core/cancel.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::data {
namespace {

constexpr std::size_t kMostInMemory = 1 << 18;

std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
}

void check_temporary(bool succeeded) {
  if (succeeded) return;
  const std::string cause = std::generic_category().message(errno);
  fail("cannot keep a temporary file in {}: {}; set TMPDIR to another folder",
       quote(temporary_folder()), cause);
}

std::FILE* open_nameless() {
  std::string name = temporary_folder() + "/spool-XXXXXX";
  const int descriptor = ::mkostemp(name.data(), O_CLOEXEC);
  check_temporary(descriptor >= 0);
  ::unlink(name.c_str());
  std::FILE* file = ::fdopen(descriptor, "w+");
  if (file == nullptr) ::close(descriptor);
  check_temporary(file != nullptr);
  return file;
}

void write_temporary(std::FILE* file, std::span<const std::byte> bytes) {
  check_temporary(bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file) == 1);
}

}  // namespace

void Spill::append(std::span<const std::byte> bytes) {
  poll_cancel();
  size_ += bytes.size();
  if (buffer_.size() + bytes.size() <= kMostInMemory) {
    buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
    return;
  }
  if (!file_) file_.reset(open_nameless());
  write_temporary(file_.get(), buffer_);
  write_temporary(file_.get(), bytes);
  buffer_.clear();
}

SharedBytes Spill::finish() && {
  if (!file_) return copy_bytes(buffer_);
  write_temporary(file_.get(), buffer_);
  check_temporary(std::fflush(file_.get()) == 0);
  void* data = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, ::fileno(file_.get()), 0);
  check_temporary(data != MAP_FAILED);
  return {{data, Unmap{size_}}, {static_cast<const std::byte*>(data), size_}};
}

}  // namespace spool::data
