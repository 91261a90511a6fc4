#pragma once

#include <spool/spool.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace spool {

struct Polynomial;

/// An integer that may not be known until run time: a constant, or an expression of named symbols,
/// each of which stands for a number that is not negative. Expressions are kept in one canonical
/// form, so `(batch * 12) * 32 == 384 * batch`. Overflow is an `Error`.
class SPOOL_API Size {
 public:
  Size(std::int64_t value = 0) : value_(value) {}  // NOLINT(google-explicit-constructor)
  /// For Spool's own use, as is `polynomial`.
  explicit Size(std::shared_ptr<const Polynomial> polynomial)
      : polynomial_(std::move(polynomial)) {}
  static Size symbol(std::string name);

  bool is_constant() const { return polynomial_ == nullptr; }
  /// Refuses a size that is not constant.
  std::int64_t value() const { return is_constant() ? value_ : refuse_value(); }
  /// The symbol's name, if this is a lone symbol.
  std::optional<std::string> symbol_name() const;
  /// Null for a constant.
  const Polynomial* polynomial() const { return polynomial_.get(); }

 private:
  std::int64_t refuse_value() const;

  std::int64_t value_ = 0;
  std::shared_ptr<const Polynomial> polynomial_;
};

using Sizes = std::vector<Size>;

/// True if the two are the same expression. False says nothing about their values at run time.
SPOOL_API bool operator==(const Size& a, const Size& b);
SPOOL_API Size operator+(const Size& a, const Size& b);
SPOOL_API Size operator-(const Size& a, const Size& b);
SPOOL_API Size operator*(const Size& a, const Size& b);
/// Rounds toward minus infinity.
SPOOL_API Size operator/(const Size& a, const Size& b);
SPOOL_API Size min(const Size& a, const Size& b);
SPOOL_API Size max(const Size& a, const Size& b);
SPOOL_API std::string to_string(const Size& size);

}  // namespace spool
