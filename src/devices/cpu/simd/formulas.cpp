#include "devices/cpu/simd/formulas.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/simd/formulas.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::simd::HWY_NAMESPACE {
namespace {

/// Enough to pay for choosing each instruction.
constexpr std::int64_t kVectors = 8;
static_assert(kVectors * kLanes <= Instruction::kHeld);

template <class Mask>
HWY_INLINE Vec truth(Mask mask) {
  return hn::VecFromMask(kFloats, mask);
}

/// The accumulator, whose vectors lie side by side in one row, or one below another.
template <std::int64_t kCount, bool kIsAcross, class Lanes>
class Machine {
 public:
  HWY_INLINE Machine(std::int64_t row, std::int64_t column, Lanes lanes)
      : row_(row), column_(column), lanes_(lanes) {}

  HWY_INLINE void run(std::span<const Instruction> code) {
    each([](Vec& x, std::int64_t) HWY_ATTR { x = hn::Zero(kFloats); });
    for (const Instruction* now = code.data(); now != code.data() + code.size(); ++now) {
      switch (now->action) {
        case Action::kLoad: with(*now, [](Vec, Vec y) HWY_ATTR { return y; }); break;
        case Action::kStore: store(*now); break;
        case Action::kAddTo: add_to(*now); break;
        case Action::kOperate: operate(*now); break;
        case Action::kSelect: select(now[0], now[1]); break;
        case Action::kOtherwise: break;
        case Action::kCall: call(*now); break;
      }
    }
  }

 private:
  template <class Visit>
  HWY_INLINE void each(Visit visit) {
#pragma GCC unroll 16
    for (std::int64_t i = 0; i < kCount; ++i) visit(x_[i], i);
  }

  HWY_INLINE float* first(const Instruction::Operand& y) const {
    return y.data + row_ * y.row + column_ * y.column;
  }
  HWY_INLINE static std::int64_t pace(const Instruction& now) {
    return now.is_held || kIsAcross ? kLanes : now.operand.row;
  }

  /// x = function(x, y).
  template <class Function>
  HWY_INLINE void with(const Instruction& now, Function function) {
    const float* y = first(now.operand);
    if (now.is_held || now.operand.column != 0) {
      const std::int64_t step = pace(now);
      each([&](Vec& x, std::int64_t i) HWY_ATTR { x = function(x, lanes_.load(y + i * step)); });
    } else if (kIsAcross || now.operand.row == 0) {
      const Vec same = splat(*y);
      each([&](Vec& x, std::int64_t) HWY_ATTR { x = function(x, same); });
    } else {
      each([&](Vec& x, std::int64_t i)
               HWY_ATTR { x = function(x, splat(y[i * now.operand.row])); });
    }
  }

  template <class Function>
  HWY_INLINE void either_way(const Instruction& now, Function function) {
    if (!now.is_reversed) return with(now, function);
    with(now, [&](Vec x, Vec y) HWY_ATTR { return function(y, x); });
  }

  template <class Function>
  HWY_INLINE void alone(Function function) {
    each([&](Vec& x, std::int64_t) HWY_ATTR { x = function(x); });
  }

  HWY_INLINE void operate(const Instruction& now) {
    using enum ScalarOp;
#define SPOOL_OF(...) [](Vec x, [[maybe_unused]] Vec y = Vec()) HWY_ATTR { return __VA_ARGS__; }
    switch (now.op) {
      case kAdd: return with(now, SPOOL_OF(hn::Add(x, y)));
      case kMul: return with(now, SPOOL_OF(hn::Mul(x, y)));
      case kSub: return either_way(now, SPOOL_OF(hn::Sub(x, y)));
      case kDiv: return either_way(now, SPOOL_OF(hn::Div(x, y)));
      case kMax: return either_way(now, SPOOL_OF(maximum(x, y)));
      case kMin: return either_way(now, SPOOL_OF(minimum(x, y)));
      case kEqual: return with(now, SPOOL_OF(truth(hn::Eq(x, y))));
      case kLess: return either_way(now, SPOOL_OF(truth(hn::Lt(x, y))));
      case kLessEqual: return either_way(now, SPOOL_OF(truth(hn::Le(x, y))));
      case kAnd: return with(now, SPOOL_OF(hn::And(x, y)));
      case kOr: return with(now, SPOOL_OF(hn::Or(x, y)));
      case kXor: return with(now, SPOOL_OF(hn::Xor(x, y)));
      case kNot: return alone(SPOOL_OF(hn::Not(x)));
      case kNeg: return alone(SPOOL_OF(hn::Neg(x)));
      case kAbs: return alone(SPOOL_OF(hn::Abs(x)));
      default: return alone(SPOOL_OF(at_least(x, hn::Zero(kFloats))));
    }
#undef SPOOL_OF
  }

  HWY_INLINE void select(const Instruction& yes, const Instruction& no) {
    Machine other = *this;
    with(yes, [](Vec x, Vec y) HWY_ATTR { return hn::And(x, y); });
    other.with(no, [](Vec x, Vec y) HWY_ATTR { return hn::AndNot(x, y); });
    each([&](Vec& x, std::int64_t i) HWY_ATTR { x = hn::Or(x, other.x_[i]); });
  }

  HWY_INLINE void store(const Instruction& now) {
    float* y = first(now.operand);
    const std::int64_t step = pace(now);
    each([&](Vec& x, std::int64_t i) HWY_ATTR { lanes_.store(x, y + i * step); });
  }

  HWY_INLINE void add_to(const Instruction& now) {
    if constexpr (!kIsAcross) {
      Vec sum = hn::Zero(kFloats);
      each([&](Vec& x, std::int64_t i) HWY_ATTR { sum = i == 0 ? x : hn::Add(sum, x); });
      float* y = first(now.operand);
      lanes_.store(hn::Add(lanes_.load(y), sum), y);
    }
  }

  HWY_INLINE void call(const Instruction& now) {
    HWY_ALIGN float held[kCount * kLanes];
    each([&](Vec& x, std::int64_t i) HWY_ATTR { Whole::store(x, held + i * kLanes); });
    now.call(held, held, nullptr, nullptr, kCount * kLanes);
    each([&](Vec& x, std::int64_t i) HWY_ATTR { x = Whole::load(held + i * kLanes); });
  }

  std::int64_t row_;
  std::int64_t column_;
  Lanes lanes_;
  Vec x_[kCount];
};

/// The operands that differ from row to row. An accumulator that runs down reads them in an order
/// that the processor does not foresee.
class Streams {
 public:
  Streams(std::span<const Instruction> code, std::int64_t columns)
      : rows_ahead_(std::max(kVectors, kAhead / columns)) {
    for (const Instruction& instruction : code) {
      const Instruction::Operand& operand = instruction.operand;
      const auto known = std::span(all_).first(count_);
      if (operand.row != 0 && operand.column != 0 && count_ < all_.size() &&
          std::ranges::count(known, operand.data, &Instruction::Operand::data) == 0) {
        all_[count_++] = operand;
      }
    }
  }

  HWY_INLINE void fetch_below(std::int64_t row, std::int64_t column) const {
    if (column % kLine != 0) return;
    for (const Instruction::Operand& stream : std::span(all_).first(count_)) {
      const float* first = stream.data + (row + rows_ahead_) * stream.row + column;
#pragma GCC unroll 8
      for (std::int64_t i = 0; i < kVectors; ++i) __builtin_prefetch(first + i * stream.row);
    }
  }

 private:
  static constexpr std::int64_t kLine = 16;
  static constexpr std::int64_t kAhead = 1024;

  std::int64_t rows_ahead_;
  std::array<Instruction::Operand, 8> all_;
  std::size_t count_ = 0;
};

struct Job {
  std::span<const Instruction> code;
  Streams streams;
};

/// The whole accumulators that fit in a row.
HWY_NOINLINE HWY_FLATTEN void run_across(const Job& job, std::int64_t row, std::int64_t columns) {
  for (std::int64_t column = 0; column < columns; column += kVectors * kLanes)
    Machine<kVectors, true, Whole>(row, column, {}).run(job.code);
}

template <std::int64_t kRows, class Lanes>
HWY_NOINLINE HWY_FLATTEN void run_down(const Job& job, std::int64_t row, std::int64_t column,
                                       std::int64_t end, Lanes lanes) {
  for (; column < end; column += kLanes) {
    if constexpr (kRows == kVectors) job.streams.fetch_below(row, column);
    Machine<kRows, false, Lanes>(row, column, lanes).run(job.code);
  }
}

template <std::int64_t kRows>
void run_rows(const Job& job, std::int64_t row, std::int64_t across, std::int64_t columns) {
  const std::int64_t whole = columns - columns % kLanes;
  for (std::int64_t r = 0; r < kRows && across > 0; ++r) run_across(job, row + r, across);
  if (across < whole) run_down<kRows>(job, row, across, whole, Whole());
  if (whole < columns) run_down<kRows>(job, row, whole, columns, Ragged{columns - whole});
}

void run(std::span<const Instruction> code, std::int64_t rows, std::int64_t columns) {
  const Job job{code, {code, columns}};
  const bool sums = std::ranges::count(code, Action::kAddTo, &Instruction::action) > 0;
  const std::int64_t across = sums ? 0 : columns - columns % (kVectors * kLanes);
  std::int64_t row = 0;
  for (; row + kVectors <= rows; row += kVectors) run_rows<kVectors>(job, row, across, columns);
  for (; row + 3 <= rows; row += 3) run_rows<3>(job, row, across, columns);
  for (; row < rows; ++row) run_rows<1>(job, row, across, columns);
}

}  // namespace

const FormulaKernels& formula_table() {
  static constexpr FormulaKernels kTable{run};
  return kTable;
}

}  // namespace spool::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu::simd {

HWY_EXPORT(formula_table);
const FormulaKernels& formula_kernels() { return HWY_DYNAMIC_DISPATCH(formula_table)(); }

}  // namespace spool::cpu::simd
#endif
