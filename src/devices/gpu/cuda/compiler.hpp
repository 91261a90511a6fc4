// From CUDA C++ to what the driver loads, through NVRTC. It needs neither a card nor a driver.
#pragma once

#include "devices/gpu/cuda/api.hpp"

namespace spool::gpu::cuda {

/// Many threads may use one at once.
class Compiler {
 public:
  /// For cards of an architecture, such as 90, under a driver for CUDA `driver_major`. Throws if
  /// there is no NVRTC that suits them.
  Compiler(int architecture, int driver_major);

  /// A cubin; or, for a card that is newer than NVRTC, PTX for the driver to finish.
  std::string compile(const std::string& source) const;

  /// The same, kept as a file in the folder for later processes. A damaged entry, an empty path or
  /// a folder that cannot be written costs only the time to compile.
  std::string compile(const std::string& source, const std::filesystem::path& cache) const;

  /// Goes only as far as PTX, and hardly optimises, which is several times as quick. It needs
  /// NVRTC 12.9.
  std::string draft(const std::string& source) const;

  /// Where NVRTC was found.
  std::filesystem::path folder() const { return library_.folder_of("nvrtcVersion"); }

 private:
  using Options = std::vector<std::string>;

  Options options(bool is_for_ptx) const;
  std::string build(const std::string& source, const Options& given, const char* product) const;

  Library library_;
  int architecture_ = 0;  ///< The nearest to the card's that NVRTC knows.
  bool is_for_ptx_ = false;
  std::string version_;
};

/// "cuda" in $SPOOL_CACHE_DIR, $XDG_CACHE_HOME/spool or ~/.cache/spool; empty if there is no home.
std::filesystem::path cache_folder();

}  // namespace spool::gpu::cuda
