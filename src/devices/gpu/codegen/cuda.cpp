// The CUDA dialect. A kernel's functions become the members of one struct, whose fields are its
// memories and arguments, so they may come in any order and only their first lines change.
#include <algorithm>

#include "core/text.hpp"
#include "devices/gpu/codegen/dialects.hpp"

namespace spool::gpu {
namespace {

// The namespace hides CUDA's own `min` and `y0`. Everything after this is in a second one, so that
// a test can compile many kernels behind one prelude.
constexpr std::string_view kPrelude = R"(#define fn __device__ __forceinline__ auto
#define let const auto
#define var auto
#define unroll _Pragma("unroll")

namespace spool {
using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

template <class T, i32 N> struct array {
  T items[N];
  fn operator[](i32 i) -> T& { return items[i]; }
  fn operator[](i32 i) const -> const T& { return items[i]; }
};
template <class T> struct alignas(4 * sizeof(T)) Four { T x, y, z, w; };

template <class A, class B> fn select(A no, B yes, bool which) { return which ? yes : no; }
template <class A, class B> fn min(A a, B b) { return b < a ? b : a; }
template <class A, class B> fn max(A a, B b) { return a < b ? b : a; }
template <class T> fn abs(T a) -> T { return a < 0 ? -a : a; }
fn min(f32 a, f32 b) { return fminf(a, b); }
fn max(f32 a, f32 b) { return fmaxf(a, b); }
fn abs(f32 a) { return fabsf(a); }
fn abs(f64 a) { return fabs(a); }
fn fma(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }
fn fma(f64 a, f64 b, f64 c) { return ::fma(a, b, c); }
fn barrier() { __syncthreads(); }
template <class To, class From> fn bitcast(From from) {
  union { From from; To to; } both = {from};
  return both.to;
}

template <class Raw, class T> fn load_four(const T* first) -> array<Raw, 4> {
  let four = *(const Four<T>*)first;
  return {{four.x, four.y, four.z, four.w}};
}
template <class Raw, class T> fn store_four(T* first, array<Raw, 4> bits) {
  *(Four<T>*)first = {T(bits[0]), T(bits[1]), T(bits[2]), T(bits[3])};
}
}
)";

/// From "a: T, b: array<U, 4>" to "T a, array<U, 4> b".
std::string with_types_first(std::string_view parameters) {
  std::string result;
  while (!parameters.empty()) {
    const std::size_t colon = parameters.find(": ");
    const std::size_t next = parameters.find(':', colon + 1);
    const std::size_t end = next == parameters.npos ? next : parameters.rfind(", ", next);
    result += fmt::format("{}{} {}", result.empty() ? "" : ", ",
                          parameters.substr(0, end).substr(colon + 2), parameters.substr(0, colon));
    parameters.remove_prefix(end == parameters.npos ? parameters.size() : end + 2);
  }
  return result;
}

std::string as_members(std::string_view functions) {
  std::string members;
  while (!functions.empty()) {
    std::string_view line = functions.substr(0, functions.find('\n'));
    functions.remove_prefix(std::min(line.size() + 1, functions.size()));
    if (line.starts_with("fn ")) {
      const std::size_t open = line.find('(') + 1;
      const std::size_t close = line.find(')');
      members += fmt::format("{}{}){}", line.substr(0, open),
                             with_types_first(line.substr(open, close - open)),
                             line.substr(close).starts_with(") ->") ? "" : " -> void");
      line.remove_prefix(close + 1);
    }
    members.append(line) += '\n';
  }
  return members;
}

std::string functions_of(const Shader& shader, const Access& access) {
  // The name, the raw type, the element's type, and the place of element i.
  static constexpr std::pair<std::string_view, std::string_view> kFunctions[] = {
      {"load", "fn {0}_load(i32 i) -> {1} {{ return *(const {2}*){3}; }}\n"},
      {"store", "fn {0}_store(i32 i, {1} bits) -> void {{ *{3} = {2}(bits); }}\n"},
      {"load4", "fn {0}_load4(i32 i) -> array<{1}, 4> {{ return load_four<{1}>{3}; }}\n"},
      {"store4", "fn {0}_store4(i32 i, array<{1}, 4> bits) -> void {{ store_four({3}, bits); }}\n"},
      {"exchange", "fn {0}_exchange(i32 i, u32 bits) -> u32 {{ return atomicExch({3}, bits); }}\n"},
  };
  const std::string element = fmt::format("u{}", 8 * access.element_bytes);
  const std::string place = fmt::format("(({}*)memory{} + i)", element, access.memory);
  std::string functions;
  for (const auto& [verb, pattern] : kFunctions) {
    if (shader.calls(access, verb))
      functions +=
          fmt::format(fmt::runtime(pattern), access.name, access.raw_type(), element, place);
  }
  return functions;
}

}  // namespace

std::string print_cuda(const Shader& shader) {
  std::string source = std::string(kPrelude) + "\nnamespace spool::kernel {\n";
  for (const auto& [name, type] : shader.aliases)
    source += fmt::format("using {} = {};\n", name, type);
  for (const auto& [name, value] : shader.constants)
    source += fmt::format("constexpr i32 {} = {};\n", name, value);
  for (const auto& [name, value, is_argument] : shader.numbers) {
    if (!is_argument) source += fmt::format("constexpr i32 {} = {};\n", name, value);
  }
  for (const auto& [name, type, count] : shader.shared)
    source += fmt::format("__shared__ __align__(16) {} {}[{}];\n", type, name, count);

  struct Field {
    std::string type, name;
  };
  std::vector<Field> fields;
  for (std::size_t memory = 0; memory < shader.memories.size(); ++memory) {
    // Loads through a restricted pointer can be moved freely, and use the read-only cache. It is a
    // parameter of the entry point as well as a field, since that is where the compiler heeds it.
    fields.push_back({shader.writes(memory) ? "void*" : "const void* __restrict__",
                      fmt::format("memory{}", memory)});
  }
  for (const Number& number : shader.numbers) {
    if (number.is_argument) fields.push_back({"i32", number.name});
  }
  const auto declared = [](const Field& field) { return field.type + " " + field.name; };

  source += "\nstruct Thread {\n" + join(fields, declared, ";\n") + ";\n\n";
  for (const Access& access : shader.accesses) source += functions_of(shader, access);
  source += as_members(library_for(shader.text, Dialect::kCuda)) + as_members(shader.text);
  return source + fmt::format(R"(}};

extern "C" __global__ void __launch_bounds__({}) entry({}) {{
  Thread{{{}}}.main(blockIdx.x, threadIdx.x);
}}
}}
)",
                              shader.threads, join(fields, declared), join(fields, &Field::name));
}

}  // namespace spool::gpu
