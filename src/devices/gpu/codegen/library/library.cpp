// The library is text, in which a function is one line or ends at a `}` that starts a line. After a
// line such as `@ f32 f64`, each function stands for one with each of those words in place of `$`.
// A function of the dialect's own takes the place of the common one with its name.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <sstream>

#include "core/narrow_float.hpp"
#include "devices/gpu/codegen/library/floats.hpp"
#include "devices/gpu/codegen/library/integers.hpp"
#include "devices/gpu/codegen/library/wgsl_floats.hpp"
#include "devices/gpu/codegen/library/wgsl_integers.hpp"
#include "devices/gpu/codegen/scalars.hpp"

namespace spool::gpu {
namespace {

/// Each function's text, by its name.
using Functions = std::map<std::string, std::string, std::less<>>;

/// Leaves alone any that is there already.
void add_function(Functions& library, std::string function, std::string_view word) {
  for (std::size_t at = 0; (at = function.find('$', at)) != std::string::npos;)
    function.replace(at, 1, word);
  library.try_emplace(function.substr(3, function.find('(') - 3), function);
}

void add_functions(Functions& library, std::string_view text) {
  std::istringstream lines{std::string(text)};
  std::string words;
  std::string function;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with('@')) words = line.substr(1);
    if (function.empty() && !line.starts_with("fn ")) continue;
    function += line + '\n';
    if (line.starts_with(' ') || !line.ends_with('}')) continue;
    if (function.find('$') == std::string::npos) add_function(library, function, "");
    std::istringstream each(words);
    for (std::string word; each >> word;) add_function(library, function, word);
    function.clear();
  }
}

/// A few of a float's codes give its layout away.
std::string codec_of(DType dtype) {
  const auto code = [&](double value) -> unsigned { return encode_float(dtype, value); };
  const int point = std::countr_zero(code(2) - code(1));
  return fmt::format(kNarrowFloat, fmt::arg("name", to_string(dtype)), fmt::arg("point", point),
                     fmt::arg("sign", code(-1) - code(1)), fmt::arg("bias", code(1) >> point),
                     fmt::arg("largest", code(largest_float(dtype))),
                     fmt::arg("minus_zero", code(-0.0)),
                     fmt::arg("infinity", code(std::numeric_limits<double>::infinity())),
                     fmt::arg("nan", code(std::nan(""))));
}

Functions library_of(std::initializer_list<std::string_view> own) {
  Functions library;
  for (const std::string_view text : own) add_functions(library, text);
  for (const std::string_view text : {kIntegers, kFloats, kConversions})
    add_functions(library, text);
  for (std::size_t i = 0; i < kDTypes.size(); ++i) {
    const auto dtype = static_cast<DType>(i);
    const bool is_narrow = is_float(dtype) && info(dtype).bits <= 16;
    if (is_narrow && !library.contains(fmt::format("encode_{}", to_string(dtype))))
      add_functions(library, codec_of(dtype));
  }
  return library;
}

bool is_in_name(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

/// Each comes after those that it calls.
void append_called(std::string_view text, const Functions& library,
                   std::set<std::string_view>& seen, std::string& functions) {
  for (std::size_t end = 0; (end = text.find('(', end)) != std::string_view::npos; ++end) {
    std::size_t start = end;
    while (start > 0 && is_in_name(text[start - 1])) --start;
    const auto found = library.find(text.substr(start, end - start));
    if (found == library.end() || !seen.insert(found->first).second) continue;
    append_called(found->second, library, seen, functions);
    functions += found->second;
  }
}

}  // namespace

std::string library_for(std::string_view text, Dialect dialect) {
  static const Functions kForWgsl = library_of({kWgslIntegers, kWgslFloats});
  static const Functions kForCuda = library_of({kCudaIntegers, kCudaFloats});
  std::set<std::string_view> seen;
  std::string functions;
  append_called(text, dialect == Dialect::kCuda ? kForCuda : kForWgsl, seen, functions);
  return functions;
}

}  // namespace spool::gpu
