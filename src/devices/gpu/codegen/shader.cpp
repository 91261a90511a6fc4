#include "devices/gpu/codegen/shader.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "core/memory.hpp"
#include "devices/gpu/codegen/scalars.hpp"

namespace spool::gpu {
namespace {

std::string_view raw_type(DType dtype) { return byte_size(dtype) == 8 ? "u64" : "u32"; }

/// Whether each four elements from a multiple of 4 on are one aligned vector.
bool has_vectors(const View& merged) {
  if (merged.offset % 4 != 0 || merged.rank() == 0 || merged.strides.back() != 1) return false;
  const auto is_whole = [](std::int64_t number) { return number % 4 == 0; };
  return merged.rank() == 1 ||
         (is_whole(merged.sizes.back()) &&
          std::all_of(merged.strides.begin(), merged.strides.end() - 1, is_whole));
}

void reach_faults(Shader& shader) {
  if (std::ranges::count(shader.accesses, kFaultMemory, &Access::memory) == 0)
    shader.accesses.push_back({"fault", kFaultMemory, 4, true});
}

}  // namespace

std::int32_t narrowed(std::int64_t value) {
  if (!std::in_range<std::int32_t>(value))
    fail("a GPU takes tensors of fewer than 2^31 elements, and this needs {}", value);
  return static_cast<std::int32_t>(value);
}

Array Array::bits() const {
  return {memory, find_dtype(DTypeKind::kUnsigned, byte_size(dtype)).value(), view};
}

void Shader::size(const std::string& name, std::int64_t value) {
  numbers.push_back({name, narrowed(value)});
}

void Shader::argument(const std::string& name, std::int64_t value) {
  numbers.push_back({name, narrowed(value), true});
}

void Shader::type(const std::string& name, DType dtype) {
  aliases.emplace_back(name, register_type(dtype));
}

void Shader::share(const std::string& name, DType dtype, std::int64_t count) {
  shared.push_back({name, std::string(register_type(dtype)), count});
}

void Shader::places(const std::string& name, const View& view) {
  const View merged = view.merged();
  argument(name + "_offset", merged.offset);
  std::string terms;
  std::string outer = "u32(i)";
  for (std::size_t axis = merged.rank(); axis-- > 0;) {
    const std::string length = fmt::format("{}_size{}", name, axis);
    const std::int64_t stride = merged.sizes[axis] > 1 ? merged.strides[axis] : 1;
    if (axis > 0) size(length, std::max<std::int64_t>(merged.sizes[axis], 1));
    if (stride != 0)
      terms +=
          axis > 0 ? fmt::format(" + i32({} % u32({}))", outer, length) : " + i32(" + outer + ")";
    if (stride != 0 && stride != 1) {
      size(fmt::format("{}_stride{}", name, axis), stride);
      terms += fmt::format(" * {}_stride{}", name, axis);
    }
    outer += " / u32(" + length + ")";
  }
  define(fmt::format("fn {0}(i: i32) -> i32 {{ return {0}_offset{1}; }}", name, terms));
}

void Shader::read(const std::string& name, const Array& array) {
  accesses.push_back({name, array.memory, byte_size(array.dtype)});
  define(fmt::format("fn {0}(place: i32) -> {1} {{ return {2}; }}", name,
                     register_type(array.dtype), decoded(array.dtype, name + "_load(place)")));
}

void Shader::write(const std::string& name, const Array& array) {
  read(name, array);
  accesses.back().is_written = true;
  define(fmt::format("fn set_{0}(place: i32, value: {1}) {{ {0}_store(place, {2}); }}", name,
                     register_type(array.dtype), encoded(array.dtype, "value")));
}

void Shader::read_in_order(const std::string& name, const Array& array) {
  read(name, array);
  places(name + "_place", array.view);
  define(fmt::format("fn {0}_at(i: i32) -> {1} {{ return {0}({0}_place(i)); }}", name,
                     register_type(array.dtype)));
}

void Shader::write_in_order(const std::string& name, const Array& array) {
  write(name, array);
  places(name + "_place", array.view);
  define(fmt::format("fn set_{0}_at(i: i32, value: {1}) {{ set_{0}({0}_place(i), value); }}", name,
                     register_type(array.dtype)));
}

void Shader::read_quads(const std::string& name, const Array& array) {
  read_in_order(name, array);
  const View merged = array.view.merged();
  std::string before;
  std::string lane;
  if (has_vectors(merged)) {
    before = fmt::format("let bits = {0}_load4({0}_place(i));", name);
    lane = decoded(array.dtype, "bits[lane]");
  } else if (merged.rank() == 0 ||
             (merged.strides.back() == 0 && (merged.rank() == 1 || merged.sizes.back() % 4 == 0))) {
    before = fmt::format("let same = {}_at(i);", name);
    lane = "same";
  } else {
    size(name + "_count", array.count());
    before = fmt::format("let last = {}_count - 1;", name);
    lane = fmt::format("{}_at(min(i + lane, last))", name);
  }
  define(fmt::format(R"(
fn {0}_quad(i: i32) -> array<{1}, 4> {{
  {2}
  var values = array<{1}, 4>();
  unroll for (var lane = 0; lane < 4; lane += 1) {{ values[lane] = {3}; }}
  return values;
}})",
                     name, register_type(array.dtype), before, lane));
}

void Shader::write_quads(const std::string& name, const Array& array) {
  write_in_order(name, array);
  size(name + "_count", array.count());
  const std::string whole =
      fmt::format(R"(
  if (i + 4 <= {0}_count) {{
    var bits = array<{1}, 4>();
    unroll for (var lane = 0; lane < 4; lane += 1) {{ bits[lane] = {2}; }}
    {0}_store4({0}_place(i), bits);
    return;
  }})",
                  name, raw_type(array.dtype), encoded(array.dtype, "values[lane]"));
  define(fmt::format(R"(
fn set_{0}_quad(i: i32, values: array<{1}, 4>) {{{2}
  unroll for (var lane = 0; lane < 4; lane += 1) {{
    if (i + lane < {0}_count) {{ set_{0}_at(i + lane, values[lane]); }}
  }}
}})",
                     name, register_type(array.dtype),
                     has_vectors(array.view.merged()) ? whole : ""));
}

void Shader::may_refuse(decltype(refuse) refusal) {
  refuse = std::move(refusal);
  reach_faults(*this);
  argument(std::string(kDispatchNumber), 0);
  define(R"(
fn claim_fault() -> bool { return fault_exchange(4, 1u) == 0u; }
fn report(position: i32, value: i64) {
  fault_store(0, u32(dispatch_number));
  fault_store(1, u32(position));
  fault_store(2, low_half_i64(value));
  fault_store(3, high_half_i64(value));
})");
}

void Shader::stop_after_fault() {
  reach_faults(*this);
  text.replace(text.find("fn main("), 8, "fn unless_failed(");
  define(R"(
fn main(group: i32, thread: i32) {
  if (fault_load(4) == 0u) { unless_failed(group, thread); }
})");
}

bool Shader::calls(const Access& access, std::string_view verb) const {
  const std::string call = fmt::format("{}_{}(", access.name, verb);
  for (std::size_t at = 0; (at = text.find(call, at + 1)) != std::string::npos;) {
    if (std::isalnum(text[at - 1]) == 0 && text[at - 1] != '_') return true;
  }
  return false;
}

bool Shader::writes(std::size_t memory) const {
  return std::ranges::any_of(
      accesses, [&](const Access& access) { return access.memory == memory && access.is_written; });
}

void Shader::define(std::string_view functions) {
  text.append(functions.substr(functions.starts_with('\n') ? 1 : 0)) += '\n';
}

void Shader::for_each(std::int64_t count, std::string_view statements) {
  argument("item_count", count);  // It is often rounded, and may change long after a size has.
  groups = ceil_div(count, threads);
  define(fmt::format(R"(
fn main(group: i32, thread: i32) {{
  let i = group * {} + thread;
  if (i >= item_count) {{ return; }}{}
}})",
                     threads, statements));
}

}  // namespace spool::gpu
