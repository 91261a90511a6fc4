// compile_cuda FOLDER: compiles, for sm_80 and sm_90, each kernel that the tests have left there
// through $SPOOL_DUMP_CUDA. It needs NVRTC, and no card. All go as far as PTX, and a sample to
// machine code.
#include <algorithm>
#include <atomic>
#include <fstream>
#include <sstream>
#include <thread>

#include "core/error.hpp"
#include "core/resources.hpp"
#include "devices/gpu/cuda/compiler.hpp"
#include "support/cuda_unit.hpp"

namespace {

namespace fs = std::filesystem;
using spool::gpu::cuda::Compiler;

constexpr std::size_t kUnitKernels = 32;
constexpr std::size_t kUnitsPerSample = 16;
constexpr int kDriverMajor = 13;

/// Returns how many failed, having said why.
std::size_t compile(const Compiler& compiler, std::span<const fs::path> files, bool is_sample) {
  std::vector<std::string> sources;
  for (const fs::path& file : files)
    sources.push_back((std::ostringstream() << std::ifstream(file).rdbuf()).str());
  try {
    const std::string unit = files.size() == 1 ? sources[0] : spool::testing::cuda_unit(sources);
    is_sample ? compiler.compile(unit) : compiler.draft(unit);
    return 0;
  } catch (const spool::Error& error) {
    if (files.size() == 1) {
      fmt::print(stderr, "{}: {}\n", files[0].string(), error.what());
      return 1;
    }
  }
  const std::size_t half = files.size() / 2;
  return compile(compiler, files.first(half), is_sample) +
         compile(compiler, files.subspan(half), is_sample);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) spool::fail("usage: compile_cuda FOLDER");
  std::vector<fs::path> files(fs::directory_iterator(argv[1]), {});
  if (files.empty()) spool::fail("there are no kernels in {}", argv[1]);
  std::ranges::sort(files);

  const Compiler compilers[] = {{80, kDriverMajor}, {90, kDriverMajor}};
  std::atomic<std::size_t> next = 0;
  std::atomic<std::size_t> failures = 0;
  std::vector<std::jthread> workers(spool::usable_cores());
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (std::size_t first = 0; (first = next.fetch_add(kUnitKernels)) < files.size();) {
        const std::span unit(&files[first], std::min(kUnitKernels, files.size() - first));
        const bool is_sample = first / kUnitKernels % kUnitsPerSample == 0;
        for (const Compiler& compiler : compilers) failures += compile(compiler, unit, is_sample);
      }
    });
  }
  workers.clear();
  fmt::print("{} CUDA kernels for sm_80 and sm_90: {} failures\n", files.size(), failures.load());
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
