#include "devices/gpu/context.hpp"

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <future>

#include "core/cancel.hpp"
#include "core/file.hpp"
#include "core/hash.hpp"
#include "core/memory.hpp"
#include "core/resources.hpp"
#include "core/text.hpp"

namespace spool::gpu {
namespace {

constexpr std::size_t kMostSpareBytes = std::size_t{1} << 30;

/// There are eight sizes between two powers of 2, so a tensor that grows finds a block again.
std::size_t block_size(std::size_t bytes) {
  return round_up(std::max<std::size_t>(bytes, 1),
                  std::max(std::bit_floor(bytes) / 8, kMemoryAlignment));
}

std::uint64_t source_key(const Shader& shader, const Abilities& abilities) {
  std::uint64_t key = structure_of(shader, abilities);
  for (const Number& number : shader.numbers)
    key = mix(key, number.is_argument ? UINT64_MAX : static_cast<std::uint32_t>(number.value));
  return key;
}

/// SPOOL_PRINT_SHADERS prints each source to standard error. SPOOL_DUMP_CUDA names a folder, which
/// gets the CUDA form of one shader of each structure, whatever the device.
void show(const Source& source) {
  if (std::getenv("SPOOL_PRINT_SHADERS") != nullptr) fmt::print(stderr, "{}\n", source.text);
  if (const char* folder = std::getenv("SPOOL_DUMP_CUDA")) {
    std::filesystem::create_directories(folder);
    const std::uint64_t structure = structure_of(*source.shader, kCudaAbilities);
    const std::string text = print_cuda(*source.shader);
    write_file(std::filesystem::path(folder) / fmt::format("{:016x}.cu", structure),
               std::as_bytes(std::span(text)));
  }
}

std::vector<std::unique_ptr<Program>> compile_in_parallel(Driver& driver,
                                                          std::span<const Source> sources) {
  std::vector<std::unique_ptr<Program>> programs(sources.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    try {
      for (std::size_t i = next++; i < sources.size(); i = next++) {
        poll_cancel();
        programs[i] = driver.compile(sources[i]);
      }
    } catch (...) {
      next = sources.size();  // The others need not go on.
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  for (std::size_t count = std::min(sources.size(), usable_cores()); count > 1; --count)
    helpers.push_back(std::async(work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return programs;
}

}  // namespace

void Context::attach() {
  const std::lock_guard lock(memory_mutex_);
  ++devices_;
}

void Context::detach() {
  const std::lock_guard lock(memory_mutex_);
  if (--devices_ == 0) trim(0);
}

Buffer Context::allocate(std::size_t bytes) {
  static std::atomic<std::uint64_t> serial = 0;
  const std::size_t size = block_size(bytes);
  std::unique_ptr<Block> block;
  std::unique_lock lock(memory_mutex_);
  if (const auto [first, end] = spare_.equal_range(size); first != end) {
    block = std::move(spare_.extract(std::prev(end)).mapped());
    spare_bytes_ -= size;
  } else {
    if (block = driver_->allocate(size); block == nullptr) {
      trim(0);
      block = driver_->allocate(size);
    }
    if (block == nullptr)
      fail("the device is out of memory: it has no room for {}", format_bytes(size));
    block->bytes = size;
    block->serial = ++serial;
  }
  lock.unlock();  // If the pointer cannot be made, it hands the block to `keep`.
  return {block.release(),
          [self = shared_from_this()](Block* used) { self->keep(std::unique_ptr<Block>(used)); }};
}

void Context::keep(std::unique_ptr<Block> block) {
  const std::lock_guard lock(memory_mutex_);
  const std::size_t size = block->bytes;
  if (devices_ == 0 || size > kMostSpareBytes) return;
  trim(kMostSpareBytes - size);
  try {
    spare_.emplace(size, std::move(block));
    spare_bytes_ += size;
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the block is freed instead.
  }
}

void Context::trim(std::size_t most_bytes) {
  while (spare_bytes_ > most_bytes) spare_bytes_ -= spare_.extract(std::prev(spare_.end())).key();
}

std::vector<const Program*> Context::programs(std::span<const Shader* const> shaders) {
  const Abilities& abilities = driver_->abilities();
  std::vector<std::uint64_t> keys;
  for (const Shader* shader : shaders) keys.push_back(source_key(*shader, abilities));

  const std::lock_guard lock(programs_mutex_);
  std::vector<Source> sources;
  std::unordered_map<std::uint64_t, std::size_t> missing;
  for (std::size_t i = 0; i < shaders.size(); ++i) {
    if (!programs_.contains(keys[i]) && missing.emplace(keys[i], sources.size()).second)
      sources.push_back({shaders[i], print(*shaders[i], abilities)});
  }
  for (const Source& source : sources) show(source);
  if (!sources.empty()) {
    std::vector<std::unique_ptr<Program>> compiled = compile_in_parallel(*driver_, sources);
    for (const auto& [key, number] : missing) programs_[key] = std::move(compiled[number]);
    counters().shaders_compiled += sources.size();
  }
  std::vector<const Program*> found;
  for (const std::uint64_t key : keys) found.push_back(programs_.at(key).get());
  return found;
}

std::uint64_t structure_of(const Shader& shader, const Abilities& abilities) {
  std::uint64_t key = mix(std::hash<std::string>()(shader.text), shader.threads);
  for (const auto& [name, memory, element_bytes, is_written] : shader.accesses)
    key = mix(mix(mix(mix(key, name), memory), element_bytes), is_written ? 1 : 0);
  for (const std::size_t bytes : shader.memories) key = mix(key, abilities.bindings_for(bytes));
  for (const Number& number : shader.numbers) key = mix(mix(key, number.name), 0);
  for (const auto& [name, value] : shader.constants) key = mix(mix(key, name), value);
  for (const auto& [name, type] : shader.aliases) key = mix(mix(key, name), type);
  for (const auto& [name, type, count] : shader.shared) key = mix(mix(mix(key, name), type), count);
  return key;
}

Counters& counters() {
  static Counters all;
  return all;
}

}  // namespace spool::gpu
