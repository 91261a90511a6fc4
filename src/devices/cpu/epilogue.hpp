#pragma once

#include "devices/cpu/tile_program.hpp"

namespace spool::cpu {

/// A product's epilogue in two parts. A leading bias, residual and clamp are applied in registers;
/// the rest runs over each block of the result while it is still in the cache.
class Epilogue {
 public:
  /// None for one that has several results, or one of another type.
  static std::optional<Epilogue> plan(const Planning& p);

  simd::Finish finish(const Buffers& buffers) const;

  bool has_rest() const { return rest_.has_value(); }
  /// On a finished rectangle of the result, whose columns are its last axis.
  void run_rest(const Buffers& buffers, const Tile& area) const;

 private:
  /// Takes a step into the registers' part, if it fits after those taken. `other` is the operand
  /// that is not the running value.
  bool absorb(const Planning& p, const Step& step, const Step* other);

  std::optional<std::size_t> bias_;
  std::optional<std::size_t> residual_;
  std::optional<float> low_;
  std::optional<float> high_;
  std::optional<TileProgram> rest_;
  std::int64_t width_ = 0;
};

}  // namespace spool::cpu
