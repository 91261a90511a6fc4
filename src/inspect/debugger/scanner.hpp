#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace spool::debugger {

/// Reads a command from left to right, and skips the spaces between its parts. What finds nothing
/// takes nothing.
class Scanner {
 public:
  /// Whether a name may end just before this text.
  using Ends = bool (*)(std::string_view rest);

  /// The text must outlive this.
  explicit Scanner(std::string_view text);

  std::string_view rest() const { return rest_; }
  bool done() const { return rest_.empty(); }
  /// What has been taken since `rest` was this.
  std::string_view since(std::string_view mark) const;

  bool take(std::string_view symbol);
  /// Letters, digits and underscores; possibly none.
  std::string_view word();
  /// Only if it is all of the next word.
  bool take_word(std::string_view wanted);
  std::optional<std::int64_t> integer();
  /// Also "inf". Not if it begins something longer, such as the name "3.weight" or "12[0]".
  std::optional<double> number();

  /// The longest of the names that comes next, bare or in quotes, and spelt as `printable` does. So
  /// a name may hold anything, and needs quotes only to tell it from a longer one.
  std::optional<std::string> known_name(std::span<const std::string> names, Ends ends);
  /// Or else the text in quotes, or up to the first place where it `ends`. Refuses an empty one,
  /// as not being what is `wanted`.
  std::string name(std::span<const std::string> names, Ends ends, std::string_view wanted);
  /// All that is left, as a name.
  std::string last_name(std::span<const std::string> names, std::string_view wanted);

  void expect(std::string_view symbol);
  void expect_end() const;
  [[noreturn]] void refuse(std::string_view wanted) const;

 private:
  void skip(std::size_t count);

  std::string_view rest_;
};

}  // namespace spool::debugger
