// The only place where the runtime touches files.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace spool {

/// Read-only bytes, aligned to `kAlignment`, that live as long as any copy of `owner`.
struct SharedBytes {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> bytes;
};

/// Maps the whole file, or reads it if it is a pipe. The refusal names the file.
SharedBytes map_file(const std::filesystem::path& path);

/// Lets go of the read-only mapping of a file. `evict` knows such an owner by it.
struct Unmap {
  std::size_t size;
  void operator()(void* data) const;
};

/// For bytes that will not be read again soon: if `owner` maps a file, they stop taking this
/// process's memory. They stay readable, by any thread.
void evict(const std::shared_ptr<const void>& owner, std::span<const std::byte> bytes);

SharedBytes copy_bytes(std::span<const std::byte> bytes);

/// Writes the pieces beside `path` and renames the result, so that the file appears whole or not
/// at all, and those who have mapped the old one keep it. A device or a pipe is written in place.
void write_file(const std::filesystem::path& path,
                std::span<const std::span<const std::byte>> pieces);

inline void write_file(const std::filesystem::path& path, std::span<const std::byte> bytes) {
  write_file(path, {&bytes, 1});
}

/// Refuses, ahead of long work, a path that `write_file` surely would.
void check_writable(const std::filesystem::path& path);

}  // namespace spool
