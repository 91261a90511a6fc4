#pragma once

#include "devices/cpu/tile_program.hpp"

namespace spool::cpu {

/// A product's epilogue in two parts. A leading bias, residual and clamp are applied in registers;
/// the rest runs over each block of the result while it is still in the cache.
class Epilogue {
 public:
  /// For a product of f32 that takes the first `operands` inputs. None for an epilogue that cannot
  /// overwrite it: one with several results, or one of another width.
  static std::optional<Epilogue> plan(const Planning& p, std::size_t operands = 2);
  /// For a product of any type, whose kernel applies nothing in registers.
  static std::optional<Epilogue> plan_after(const Planning& p, DType product,
                                            std::size_t operands = 2);

  simd::Finish finish(const Buffers& buffers) const;

  bool is_empty() const { return !(bias_ || residual_ || low_ || high_ || rest_); }
  bool has_rest() const { return rest_.has_value(); }
  /// On a finished rectangle of the result, whose columns are its last axis.
  void run_rest(const Buffers& buffers, const Tile& area) const;

 private:
  void plan_rest(const Planning& p, const Expression& rest);

  /// Takes a step into the registers' part, if it fits after those taken. `other` is the operand
  /// that is not the running value.
  bool absorb(const Planning& p, const Step& step, const Step* other);

  std::size_t operands_ = 2;
  std::optional<std::size_t> bias_;
  std::optional<std::size_t> residual_;
  std::optional<float> low_;
  std::optional<float> high_;
  std::optional<TileProgram> rest_;
  std::int64_t width_ = 0;
  std::int64_t stride_ = 0;  ///< Between the rows of the result.
};

}  // namespace spool::cpu
