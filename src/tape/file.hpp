// A tape as bytes: a header, the program, and the weights.
#pragma once

#include <functional>

#include "core/file.hpp"
#include "tape/program.hpp"

namespace spool::tape {

inline constexpr std::uint32_t kFormatVersion = 1;

/// The first bytes of a tape. Numbers are little-endian, and checksums are 64-bit XXH3.
struct Header {
  std::array<char, 8> magic{'S', 'P', 'O', 'O', 'L', 'T', 'A', 'P'};
  std::uint32_t version = kFormatVersion;
  std::array<std::uint32_t, 3> reserved{};
  std::uint64_t program_bytes = 0;  ///< A multiple of `kAlignment`.
  std::uint64_t weight_bytes = 0;
  std::uint64_t program_checksum = 0;
  std::uint64_t weight_checksum = 0;
  std::uint64_t header_checksum = 0;  ///< Of the bytes before it.

  /// The header that these follow.
  static Header of(std::span<const std::byte> program,
                   std::span<const std::span<const std::byte>> weights);
};

/// Whether the bytes begin as a tape does, however little of one they are.
bool looks_like_tape(std::span<const std::byte> bytes);

bool is_newer_format(std::span<const std::byte> bytes);

/// The same program gives the same bytes. Neither verifies it.
SharedBytes serialize(const Program& program);
/// Gives `write` each piece in turn.
void serialize(const Program& program,
               const std::function<void(std::span<const std::byte>)>& write);
void save(const Program& program, const std::filesystem::path& path);

/// A tape whose program is intact and has passed `verify`.
class File {
 public:
  /// Accepts any bytes, and refuses all that are not a valid tape. Does not read the weights.
  explicit File(SharedBytes bytes);

  const Program& program() const { return program_; }
  std::span<const std::byte> bytes() const { return bytes_.bytes; }
  std::uint32_t version() const { return header_.version; }

  /// Refuses weights that differ from their checksum.
  void verify_weights() const;
  /// As `spool::evict`, after all the weights have been read.
  void evict() const { spool::evict(bytes_.owner, bytes_.bytes); }

 private:
  SharedBytes bytes_;
  Header header_;
  Program program_;
};

}  // namespace spool::tape
