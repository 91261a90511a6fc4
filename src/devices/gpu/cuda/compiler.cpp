#include "devices/gpu/cuda/compiler.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"

namespace spool::gpu::cuda {
namespace {

namespace fs = std::filesystem;

/// CUDA 13 compiles for nothing older.
constexpr int kTuring = 75;

int newest_major(int architecture, int driver_major) {
  return architecture < kTuring ? 12 : std::min(driver_major, 13);
}

/// NVRTC asks for this by its bare name, which is found only if it is the system's or is loaded.
void load_builtins(const Library& nvrtc, std::string_view version) {
  Dl_info found{};
  if (::dladdr(reinterpret_cast<void*>(nvrtc.symbol<void()>("nvrtcVersion")), &found) == 0) return;
  const fs::path beside =
      fs::path(found.dli_fname).replace_filename(fmt::format("libnvrtc-builtins.so.{}", version));
  const Library builtins({&beside, 1});
}

/// What nvrtcGetWHAT gives.
std::string product_of(const Library& nvrtc, Handle program, const std::string& what) {
  std::size_t size = 0;
  Function<Handle, std::size_t*>(nvrtc, ("nvrtcGet" + what + "Size").c_str())
      .attempt(program, &size);
  std::string bytes(size, '\0');
  Function<Handle, char*>(nvrtc, ("nvrtcGet" + what).c_str()).attempt(program, bytes.data());
  return bytes;
}

std::string digest(std::string_view bytes) { return fmt::format("{:016x}", mix(0, bytes)); }

}  // namespace

Compiler::Compiler(int architecture, int driver_major)
    : library_(toolkit_library("nvrtc", newest_major(architecture, driver_major))) {
  const std::string_view install = newest_major(architecture, driver_major) == 12
                                       ? "`pip install nvidia-cuda-nvrtc-cu12`, or CUDA toolkit 12"
                                       : "`pip install 'spoolvm[cuda]'`, or the CUDA toolkit";
  if (!library_) fail("there is no NVRTC (libnvrtc.so) to compile kernels: use {}", install);
  int major = 0;
  int minor = 0;
  Function<int*, int*>(library_, "nvrtcVersion").attempt(&major, &minor);
  version_ = fmt::format("{}.{}", major, minor);
  load_builtins(library_, version_);

  int count = 0;
  Function<int*>(library_, "nvrtcGetNumSupportedArchs").attempt(&count);
  std::vector<int> known(static_cast<std::size_t>(count));
  Function<int*>(library_, "nvrtcGetSupportedArchs").attempt(known.data());
  std::erase_if(known, [&](int other) { return other > architecture; });
  if (known.empty())
    fail("NVRTC {} cannot compile for a card as old as sm_{}", version_, architecture);
  architecture_ = std::ranges::max(known);
  is_for_ptx_ = architecture_ != architecture;
}

// Kernels say `fma` where they want it, so that they round as on every other device.
Compiler::Options Compiler::options(bool is_for_ptx) const {
  return {fmt::format("--gpu-architecture={}_{}", is_for_ptx ? "compute" : "sm", architecture_),
          "--std=c++17", "--fmad=false", "--disable-warnings"};
}

std::string Compiler::build(const std::string& source, const Options& given,
                            const char* product) const {
  const Function<Handle*, const char*, const char*, int, const char* const*, const char* const*>
      create(library_, "nvrtcCreateProgram");
  const Function<Handle, int, const char* const*> run(library_, "nvrtcCompileProgram");
  const Function<Handle*> destroy(library_, "nvrtcDestroyProgram");

  Handle program = nullptr;
  if (create.attempt(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr) != 0)
    fail("NVRTC is out of memory");
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&program, destroy.attempt);
  std::vector<const char*> words;
  for (const std::string& option : given) words.push_back(option.c_str());
  if (run.attempt(program, static_cast<int>(words.size()), words.data()) != 0) {
    fail("NVRTC {} cannot compile a kernel:\n{}", version_,
         product_of(library_, program, "ProgramLog").c_str());
  }
  return product_of(library_, program, product);
}

std::string Compiler::compile(const std::string& source) const {
  return build(source, options(is_for_ptx_), is_for_ptx_ ? "PTX" : "CUBIN");
}

std::string Compiler::draft(const std::string& source) const {
  Options quick = options(true);
  quick.emplace_back("--Ofast-compile=max");
  return build(source, quick, "PTX");
}

// An entry is all that the code was made from, the code's digest, and the code.
std::string Compiler::compile(const std::string& source, const fs::path& cache) const {
  if (cache.empty()) return compile(source);
  const std::string key = fmt::format("NVRTC {} {}\n{}", version_,
                                      join(options(is_for_ptx_), std::identity(), " "), source);
  const std::string name = digest(key);

  std::ostringstream stored;
  stored << std::ifstream(cache / name, std::ios::binary).rdbuf();
  const std::string_view old = stored.view();
  if (old.starts_with(key) && old.size() > key.size() + name.size()) {
    const std::string_view code = old.substr(key.size() + name.size());
    if (old.substr(key.size(), name.size()) == digest(code)) return std::string(code);
  }

  std::string code = compile(source);
  const std::string entry = key + digest(code) + code;
  try {
    fs::create_directories(cache);
    write_file(cache / name, std::as_bytes(std::span(entry)));
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
  }
  return code;
}

fs::path cache_folder() {
  for (const auto& [variable, below] : {std::pair{"SPOOL_CACHE_DIR", "cuda"},
                                        {"XDG_CACHE_HOME", "spool/cuda"},
                                        {"HOME", ".cache/spool/cuda"}}) {
    if (const fs::path folder = setting(variable); !folder.empty()) return folder / below;
  }
  return {};
}

}  // namespace spool::gpu::cuda
