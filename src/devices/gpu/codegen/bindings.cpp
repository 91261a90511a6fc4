// A shader that reaches more memories than can be bound has some of them staged: they are copied
// into one scratch array before it runs, and back afterwards if it writes them.
#include <algorithm>
#include <map>
#include <utility>

#include "core/memory.hpp"
#include "core/text.hpp"
#include "devices/gpu/codegen/planning.hpp"

namespace spool::gpu {
namespace {

struct Staging {
  std::map<std::size_t, std::size_t> offsets;  ///< In bytes, by memory.
  std::size_t bytes = 0;
};

Staging choose_staging(const Planning& p, const Shader& shader) {
  const auto bindings_of = [&](std::size_t memory) {
    return p.abilities.bindings_for(p.bytes_of(memory));
  };
  std::vector<std::size_t> memories;
  std::size_t bindings = 1;  // For the faults, which the plan may yet make it look at.
  for (const Access& access : shader.accesses) {
    if (access.memory == kFaultMemory || std::ranges::count(memories, access.memory) > 0) continue;
    memories.push_back(access.memory);
    bindings += bindings_of(access.memory);
  }
  if (bindings <= p.abilities.most_bindings) return {};

  // Not by size, or the text would change as sizes do.
  std::ranges::stable_sort(memories, {}, [&](std::size_t memory) {
    return std::pair(bindings_of(memory), shader.writes(memory));
  });
  Staging staging;
  for (const std::size_t memory : memories) {
    staging.offsets[memory] = staging.bytes;
    staging.bytes += round_up(std::max<std::size_t>(p.bytes_of(memory), 1), kMemoryAlignment);
    bindings -= bindings_of(memory);
    if (bindings + p.abilities.bindings_for(staging.bytes) <= p.abilities.most_bindings)
      return staging;
  }
  fail("its tensors take {}, and this adapter can bind only {} at once",
       format_bytes(staging.bytes),
       format_bytes((p.abilities.most_bindings - 1) * p.abilities.most_binding_bytes));
}

/// Gives the access another name, and defines the functions of its old one in terms of that.
void redirect(Shader& shader, Access& access, std::size_t memory, std::size_t offset) {
  const auto forward = [&](std::string_view verb, const std::string& raw, bool takes, bool gives) {
    if (!shader.calls(access, verb)) return;
    shader.define(
        fmt::format("fn {0}_{1}(i: i32{2}){3} {{ {4}{0}_staged_{1}({0}_staged_from + i{5}); }}",
                    access.name, verb, takes ? ", bits: " + raw : "", gives ? " -> " + raw : "",
                    gives ? "return " : "", takes ? ", bits" : ""));
  };
  const std::string one(access.raw_type());
  const std::string four = fmt::format("array<{}, 4>", one);
  forward("load", one, false, true);
  forward("load4", four, false, true);
  forward("store", one, true, false);
  forward("store4", four, true, false);
  forward("exchange", one, true, true);
  access.name += "_staged";
  access.memory = memory;
  shader.argument(access.name + "_from", static_cast<std::int64_t>(offset / access.element_bytes));
}

Shape words_in(std::size_t bytes) { return {ceil_div(static_cast<std::int64_t>(bytes), 4)}; }

void add_fitted(Planning& p, Shader shader) {
  const Staging staging = choose_staging(p, shader);
  std::vector<Shader> afterwards;
  if (!staging.offsets.empty()) {
    const std::size_t stage = p.scratch(DType::kU32, words_in(staging.bytes)).memory;
    for (const auto& [memory, offset] : staging.offsets) {
      const Array home{memory, DType::kU32, View::dense(words_in(p.bytes_of(memory)))};
      Array staged{stage, home.dtype, home.view};
      staged.view.offset = static_cast<std::int64_t>(offset / 4);
      p.add(copying(home, staged));
      if (shader.writes(memory)) afterwards.push_back(copying(staged, home));
    }
    for (Access& access : shader.accesses) {
      if (const auto found = staging.offsets.find(access.memory); found != staging.offsets.end())
        redirect(shader, access, stage, found->second);
    }
  }
  p.add(std::move(shader));
  for (Shader& copy : afterwards) p.add(std::move(copy));
}

}  // namespace

void fit_bindings(Planning& p) {
  for (Shader& shader : std::exchange(p.step.shaders, {})) add_fitted(p, std::move(shader));
}

}  // namespace spool::gpu
