// A program's calls to the engine, as a JSON array. docs/flutter-ml.md has the format.
#pragma once

#include <spool/tensor.hpp>

#include <cstdio>
#include <filesystem>
#include <functional>

namespace spool::flutter_ml {

/// One call. Only the fields of its kind mean anything, and they may be borrowed.
struct Recorded {
  enum class Kind : std::uint8_t { kLoad, kRandom, kRun, kRetrieve, kFree };

  Kind kind;
  std::string_view name{};
  Tensor tensor{};  ///< What is loaded or retrieved. A recording holds only the former.
  std::span<const std::byte> tape{};
  std::string_view refusal{};  ///< Why that tape did not run, if it did not.
  float scale = 0;
  std::int32_t seed = 0;
};

bool looks_like_recording(std::span<const std::byte> bytes);

/// Gives `visit` each call in turn, and holds only one at a time. A refusal, also one from `visit`,
/// has the call's number.
void read_recording(std::span<const std::byte> bytes,
                    const std::function<void(const Recorded&)>& visit);

/// Writes a recording that is whole after each call, since programs seldom free their executor.
class Recorder {
 public:
  Recorder(const std::filesystem::path& path, bool debug);

  void add(const Recorded& call);

 private:
  void append(const std::string& text);

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace spool::flutter_ml
