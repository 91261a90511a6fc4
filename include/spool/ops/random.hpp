// Random numbers.
//
// They have no state: each is Philox4x32 of a key and a counter, and so is the same on any device
// and for any threads. Element n, in row-major order, is word n % 4 of the block whose counter is
// counter_hi × 2⁶⁴ + counter_lo + n / 4. A key or half a counter is a number of up to 64 bits, or
// an integer tensor of rank 0.
#pragma once

#include <spool/arguments.hpp>

namespace spool {

/// From 0 up to 1: the low bits of the word, as many as the type's mantissa has, so f64 has
/// only 32 random bits. `rounds` is 7 or 10.
SPOOL_API Value random_uniform(const Dims& shape, const Operand& key, const Operand& counter_lo = 0,
                               const Operand& counter_hi = 0, std::int64_t rounds = 10,
                               DType dtype = DType::kF32);
/// Of mean 0 and variance 1, by Box and Muller's method.
SPOOL_API Value random_normal(const Dims& shape, const Operand& key, const Operand& counter_lo = 0,
                              const Operand& counter_hi = 0, DType dtype = DType::kF32);
/// The words themselves, as u32.
SPOOL_API Value random_bits(const Dims& shape, const Operand& key, const Operand& counter_lo = 0,
                            const Operand& counter_hi = 0, std::int64_t rounds = 10);
/// A position along `axis`, drawn with the chances softmax(logits). The axis goes.
SPOOL_API Value random_categorical(const Value& logits, const Operand& key,
                                   const Operand& counter_lo = 0, const Operand& counter_hi = 0,
                                   const AxisRef& axis = -1);

}  // namespace spool
