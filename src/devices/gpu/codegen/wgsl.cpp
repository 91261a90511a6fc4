// The WGSL dialect.
//
// Binding 0 is a uniform array of i32: the number of groups, and then the arguments. The parts of
// the memories follow. All of those are `read_write`, because WebGPU tracks whole buffers, and
// refuses a dispatch that has one both as read-only and as writable, even in different ranges.
#include <algorithm>

#include "core/memory.hpp"
#include "devices/gpu/codegen/dialects.hpp"

namespace spool::gpu {
namespace {

/// What a memory is declared as an array of.
enum class Cell : std::uint8_t { kWord, kVector, kAtomic };
constexpr std::string_view kCellTypes[] = {"u32", "vec4<u32>", "atomic<u32>"};

Cell cell_of(const Shader& shader, std::size_t memory) {
  bool wants_vectors = false;
  bool allows_vectors = true;
  for (const Access& access : shader.accesses) {
    if (access.memory != memory) continue;
    const auto calls = [&](std::string_view verb) { return shader.calls(access, verb); };
    if (calls("exchange") || (calls("store") && access.element_bytes < 4)) return Cell::kAtomic;
    wants_vectors |= access.element_bytes >= 4 && (calls("load4") || calls("store4"));
    // Storing one lane may rewrite the others, which is safe only at a ragged edge.
    allows_vectors &= !calls("store") || calls("store4");
  }
  return wants_vectors && allows_vectors ? Cell::kVector : Cell::kWord;
}

/// `term(0), term(1)` and so on, up to the count.
template <typename Term>
std::string joined(std::size_t count, std::string_view separator, const Term& term) {
  std::string text;
  for (std::size_t i = 0; i < count; ++i) text.append(i > 0 ? separator : "") += term(i);
  return text;
}

/// The statements of an access's functions, for one part of its memory. They see the element's
/// place as `i`, and the place of its first word in the part as `at`.
class Statements {
 public:
  Statements(std::string part, Cell cell, std::size_t element_bytes)
      : part_(std::move(part)), cell_(cell), bytes_(element_bytes) {}

  std::string load() const {
    if (bytes_ == 8) return fmt::format("return u64({}, {});", get(0), get(1));
    if (bytes_ == 4) return fmt::format("return {};", get(0));
    return fmt::format("return ({} >> {}) & {}u;", get(0), shift(), mask());
  }

  std::string store() const {
    if (bytes_ == 8) return set(0, "bits.x") + " " + set(1, "bits.y");
    if (bytes_ == 4) return set(0, "bits");
    // Only this thread changes these bits of the word, so it can flip those that differ.
    return fmt::format("atomicXor(&{}, ((({} >> {}) ^ bits) & {}u) << {});", word(0), get(0),
                       shift(), mask(), shift());
  }

  std::string exchange() const { return fmt::format("return atomicExchange(&{}, bits);", word(0)); }

  std::string load4() const {
    const auto fetch = [&](std::size_t v) { return fmt::format("let v{} = {}; ", v, vector(v)); };
    const auto fetched = [&](std::size_t w) {
      return has_vectors() ? fmt::format("v{}[{}]", w / 4, w % 4) : get(w);
    };
    const auto element = [&](std::size_t lane) {
      if (bytes_ == 8) return fmt::format("u64({}, {})", fetched(2 * lane), fetched(2 * lane + 1));
      if (bytes_ == 4) return fetched(lane);
      return fmt::format("({} >> {}u) & {}u", get(lane * bytes_ / 4), lane * bytes_ % 4 * 8,
                         mask());
    };
    return fmt::format("{}return array({});", joined(has_vectors() ? bytes_ / 4 : 0, "", fetch),
                       joined(4, ", ", element));
  }

  std::string store4() const {
    const auto packed = [&](std::size_t w) {
      if (bytes_ == 8) return fmt::format("bits[{}][{}]", w / 2, w % 2);
      if (bytes_ == 4) return fmt::format("bits[{}]", w);
      return joined(4 / bytes_, " | ", [&](std::size_t i) {
        return fmt::format("((bits[{}] & {}u) << {}u)", w * 4 / bytes_ + i, mask(), i * bytes_ * 8);
      });
    };
    if (!has_vectors())
      return joined(bytes_, " ", [&](std::size_t w) { return set(w, packed(w)); });
    return joined(bytes_ / 4, " ", [&](std::size_t v) {
      return fmt::format("{} = vec4({});", vector(v),
                         joined(4, ", ", [&](std::size_t w) { return packed(4 * v + w); }));
    });
  }

 private:
  bool has_vectors() const { return cell_ == Cell::kVector && bytes_ >= 4; }
  std::string shift() const { return fmt::format("((u32(i) * {}u) & 31u)", 8 * bytes_); }
  unsigned mask() const { return (1U << (8 * bytes_)) - 1; }

  // Each counts on from `at`.
  std::string vector(std::size_t v) const { return fmt::format("{}[(at >> 2u) + {}u]", part_, v); }
  std::string word(std::size_t w) const {
    const std::string place = w == 0 ? "at" : fmt::format("(at + {}u)", w);
    return cell_ == Cell::kVector ? fmt::format("{0}[{1} >> 2u][{1} & 3u]", part_, place)
                                  : fmt::format("{}[{}]", part_, place);
  }
  std::string get(std::size_t w) const {
    return cell_ == Cell::kAtomic ? fmt::format("atomicLoad(&{})", word(w)) : word(w);
  }
  std::string set(std::size_t w, const std::string& value) const {
    return cell_ == Cell::kAtomic ? fmt::format("atomicStore(&{}, {});", word(w), value)
                                  : fmt::format("{} = {};", word(w), value);
  }

  std::string part_;
  Cell cell_;
  std::size_t bytes_;
};

std::string part_name(std::size_t memory, std::size_t part) {
  return fmt::format("memory{}_{}", memory, part);
}

std::string access_functions(const Shader& shader, const Access& access, Cell cell,
                             const Abilities& abilities) {
  const std::size_t bytes = access.element_bytes;
  const std::size_t parts = abilities.bindings_for(shader.memories[access.memory]);
  const std::string word = bytes == 4   ? "u32(i)"
                           : bytes == 8 ? "(u32(i) << 1u)"
                                        : fmt::format("(u32(i) >> {}u)", 2 / bytes);
  std::string text;
  const auto define = [&](std::string_view verb, const std::string& rest_of_signature,
                          std::string (Statements::*statements)() const) {
    if (!shader.calls(access, verb)) return;
    const auto in_part = [&](std::size_t part) {
      return (Statements(part_name(access.memory, part), cell, bytes).*statements)();
    };
    const auto branch = [&](std::size_t part) {
      return fmt::format("    {}: {{ {} }}\n",
                         part == 0 ? "default" : fmt::format("case {}u", part), in_part(part));
    };
    text += fmt::format("fn {}_{}(i: i32{} {{\n", access.name, verb, rest_of_signature);
    text += parts == 1
                ? fmt::format("  let at = {};\n  {}\n}}\n", word, in_part(0))
                : fmt::format("  let at = {0} % {1}u;\n  switch ({0} / {1}u) {{\n{2}  }}\n}}\n",
                              word, abilities.most_binding_bytes / 4, joined(parts, "", branch));
  };
  const std::string_view raw = access.raw_type();
  define("load", fmt::format(") -> {}", raw), &Statements::load);
  define("load4", fmt::format(") -> array<{}, 4>", raw), &Statements::load4);
  define("store", fmt::format(", bits: {})", raw), &Statements::store);
  define("store4", fmt::format(", bits: array<{}, 4>)", raw), &Statements::store4);
  define("exchange", ", bits: u32) -> u32", &Statements::exchange);
  return text;
}

std::string without(std::string text, std::string_view word) {
  for (std::size_t at = 0; (at = text.find(word, at)) != std::string::npos;)
    text.erase(at, word.size());
  return text;
}

}  // namespace

std::string print_wgsl(const Shader& shader, const Abilities& abilities) {
  std::string text = "alias i64 = vec2<u32>;\nalias u64 = vec2<u32>;\n";
  for (const auto& [name, type] : shader.aliases)
    text += fmt::format("alias {} = {};\n", name, type);
  for (const auto& [name, value] : shader.constants)
    text += fmt::format("const {}: i32 = {};\n", name, value);

  // As a `const`, a size could make an error of a division or an overflow that is never reached.
  std::string copies;
  std::size_t uniforms = 1;
  for (const auto& [name, value, is_argument] : shader.numbers) {
    text += fmt::format("var<private> {}: i32{};\n", name,
                        is_argument ? "" : fmt::format(" = {}", value));
    if (!is_argument) continue;
    copies += fmt::format("  {} = uniforms[{}][{}];\n", name, uniforms / 4, uniforms % 4);
    ++uniforms;
  }
  for (const auto& [name, type, count] : shader.shared)
    text += fmt::format("var<workgroup> {}: array<{}, {}>;\n", name, type, count);

  text += fmt::format("@group(0) @binding(0) var<uniform> uniforms: array<vec4<i32>, {}>;\n",
                      ceil_div(uniforms, std::size_t{4}));
  std::vector<Cell> cells;
  for (std::size_t memory = 0, binding = 1; memory < shader.memories.size(); ++memory) {
    const Cell cell = cells.emplace_back(cell_of(shader, memory));
    for (std::size_t part = 0; part < abilities.bindings_for(shader.memories[memory]); ++part) {
      text +=
          fmt::format("@group(0) @binding({}) var<storage, read_write> {}: array<{}>;\n", binding++,
                      part_name(memory, part), kCellTypes[static_cast<std::size_t>(cell)]);
    }
  }

  text += "\nfn barrier() { workgroupBarrier(); }\n";
  for (const Access& access : shader.accesses)
    text += access_functions(shader, access, cells[access.memory], abilities);
  text += without(library_for(shader.text, Dialect::kWgsl) + "\n" + shader.text, "unroll ");
  return text + fmt::format(R"(
@compute @workgroup_size({})
fn entry(@builtin(workgroup_id) grid_place: vec3<u32>, @builtin(num_workgroups) grid_size: vec3<u32>,
         @builtin(local_invocation_index) thread: u32) {{
  let group = grid_place.y * grid_size.x + grid_place.x;
  if (group >= u32(uniforms[0][0])) {{ return; }}
{}  main(i32(group), i32(thread));
}}
)",
                            shader.threads, copies);
}

}  // namespace spool::gpu
