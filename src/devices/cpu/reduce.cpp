// The domain is visited as [outer, folded, inner]. A long fold is cut into chunks, by its shape
// alone, whose totals are combined in order; so no sum depends on the number of threads.
#include <numeric>

#include "core/memory.hpp"
#include "devices/cpu/simd/copies.hpp"
#include "devices/cpu/simd/elements.hpp"
#include "devices/cpu/tile_program.hpp"

namespace spool::cpu {
namespace {

constexpr std::int64_t kMaxChunks = 64;
constexpr std::int64_t kSmallestChunk = 8192;
constexpr std::int64_t kShort = 24;

/// Kept axes, then folded ones, then the kept axis along which vectors run, if there is one: the
/// last, unless enough folded elements follow it to fill vectors themselves.
Ints visiting_order(const Shape& domain, const Shape& kept) {
  std::size_t end = domain.size();
  std::int64_t following = 1;
  for (; end > 0 && kept[end - 1] == 1; --end) following *= domain[end - 1];
  const bool has_inner =
      end > 0 && (following == 1 || (following < kShort && kept[end - 1] >= kShort));
  const auto place = [&](std::int64_t number) {
    const auto axis = static_cast<std::size_t>(number);
    return has_inner && axis + 1 == end ? 2 : (kept[axis] != domain[axis] ? 1 : 0);
  };
  Ints order(domain.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, place);
  return order;
}

/// The type in which elements are folded.
DType total_dtype(DType dtype) {
  if (is_float(dtype)) return simd::working_dtype(dtype);
  return byte_size(dtype) < 4 || dtype == DType::kI32 ? DType::kI32 : DType::kI64;
}

Expression with_results_in(Expression body, DType dtype) {
  for (std::uint16_t& result : body.results) {
    if (body.steps[result].dtype == dtype) continue;
    result = body.add({.op = ScalarOp::kCast, .dtype = dtype, .operands = {result}});
  }
  return body;
}

class Reduction {
 public:
  Reduction(const Planning& p, const Shape& domain)
      : engine_(p.engine),
        dtype_(total_dtype(p.result().dtype)),
        element_(static_cast<std::int64_t>(byte_size(dtype_))),
        program_(p.engine, with_results_in(p.attributes().expression("body"), dtype_),
                 broadcast_inputs(p, 0, domain),
                 primitives::body_arguments(*p.step.launch.kernel, p.arguments()),
                 View::dense(p.result().shape).broadcast_to(domain),
                 visiting_order(domain, p.result().shape)),
        count_(element_count(p.result().shape)),
        inner_(program_.layout().strides.back() != 0 ? program_.columns() : 1),
        outer_(count_ / inner_),
        depth_(program_.rows() / outer_),
        blocks_(ceil_div(inner_, kTile)) {
    const std::int64_t units = depth_ > 1 ? depth_ : ceil_div(program_.columns() / inner_, kTile);
    const std::int64_t worthwhile = depth_ * program_.columns() / blocks_ / kSmallestChunk;
    chunks_ =
        std::max<std::int64_t>(1, std::min({units, worthwhile, kMaxChunks / (outer_ * blocks_)}));

    const primitives::Fold fold = primitives::fold_of(p.attributes());
    is_sum_ = fold == primitives::Fold::kSum;
    fold_ = dtype_ == DType::kF32 ? engine_.simd.elements.find_fold(fold)
                                  : engine_.simd.scalars.find_fold(fold, dtype_);
    store(dtype_, &identity_, 0,
          convert(primitives::identity(fold, p.result().dtype), p.result().dtype, dtype_));
    if (dtype_ != p.result().dtype)
      narrow_ = engine_.simd.casts.find_cast(dtype_, p.result().dtype);
  }

  /// For each result: the totals of each chunk, unless those are the result itself.
  std::int64_t scratch_bytes() const {
    return chunks_ > 1 || narrow_ != nullptr ? chunks_ * count_ * element_ : 0;
  }

  void operator()(const Buffers& buffers) const {
    const std::int64_t pieces = outer_ * chunks_ * blocks_;
    engine_.pool.split(pieces,
                       program_.rows() * program_.columns() / pieces * (program_.cost() + 1),
                       [&](Range range) {
                         TileProgram::Runner runner(program_, buffers.inputs);
                         if (chunks_ * blocks_ == 1)
                           return fold_piece(runner, buffers, range, 0, 0);
                         for (std::int64_t piece = range.begin; piece < range.end; ++piece) {
                           const std::int64_t outer = piece / blocks_ / chunks_;
                           fold_piece(runner, buffers, {outer, outer + 1},
                                      piece / blocks_ % chunks_, piece % blocks_);
                         }
                       });
    for (std::size_t number = 0; scratch_bytes() > 0 && number < buffers.results.size(); ++number) {
      std::byte* const first = totals(buffers, number, 0);
      if (chunks_ > 1) fold_.columns(first, first + count_ * element_, chunks_ - 1, count_);
      if (narrow_ != nullptr) {
        narrow_(buffers.results[number], first, nullptr, nullptr, count_);
      } else {
        std::copy_n(first, count_ * element_, buffers.result<std::byte>(number));
      }
    }
  }

 private:
  std::byte* totals(const Buffers& buffers, std::size_t number, std::int64_t chunk) const {
    if (scratch_bytes() == 0) return buffers.result<std::byte>(number);
    return static_cast<std::byte*>(buffers.scratch) +
           static_cast<std::int64_t>(number) * scratch_bytes() + chunk * count_ * element_;
  }

  void fold_piece(TileProgram::Runner& runner, const Buffers& buffers, Range outers,
                  std::int64_t chunk, std::int64_t block) const {
    const Range kept = Range{0, inner_}.part(block, blocks_, kTile);
    Tile area{{outers.begin * depth_, outers.end * depth_},
              inner_ > 1 ? kept : Range{0, program_.columns()}};
    if (depth_ > 1) {
      area.rows = area.rows.part(chunk, chunks_);
    } else if (inner_ == 1) {
      area.columns = area.columns.part(chunk, chunks_, kTile);
    }
    for (std::size_t number = 0; number < buffers.results.size(); ++number) {
      std::byte* first =
          totals(buffers, number, chunk) + (outers.begin * inner_ + kept.begin) * element_;
      engine_.simd.copies.copy({first, 0, 1}, {&identity_, 0, 0}, 1, outers.size() * kept.size(),
                               byte_size(dtype_));
    }

    if (inner_ > 1 && is_sum_ && program_.has_formula()) {
      for (std::int64_t outer = outers.begin; outer < outers.end; ++outer) {
        const Range rows = depth_ > 1
                               ? Range{outer * depth_, (outer + 1) * depth_}.part(chunk, chunks_)
                               : Range{outer, outer + 1};
        runner.add_columns({rows, kept}, [&](std::size_t number) {
          return reinterpret_cast<float*>(totals(buffers, number, chunk)) + outer * inner_;
        });
      }
      return;
    }
    std::uint32_t tiles = 0;
    runner.for_each_tile(area, [&](const Tile& tile) {
      if (++tiles % 1024 == 0) poll_cancel();  // There are few chunks, however long the fold.
      runner.compute(tile);
      const std::int64_t width = tile.columns.size();
      for (std::size_t number = 0; number < buffers.results.size(); ++number) {
        const auto* values = static_cast<const std::byte*>(runner.result(number));
        std::byte* sums = totals(buffers, number, chunk);
        if (inner_ > 1) {  // The rows of a tile then have one outer position.
          fold_.columns(sums + (tile.rows.begin / depth_ * inner_ + tile.columns.begin) * element_,
                        values, tile.rows.size(), width);
          continue;
        }
        for (std::int64_t row = tile.rows.begin; row < tile.rows.end;
             ++row, values += width * element_) {
          fold_.row(sums + row / depth_ * element_, values, width);
        }
      }
    });
  }

  const Engine& engine_;
  DType dtype_;  ///< Of the totals.
  std::int64_t element_;
  bool is_sum_ = false;
  simd::FoldLoops fold_{};
  std::int64_t identity_ = 0;                    ///< As it is in memory.
  simd::ElementKernels::Step narrow_ = nullptr;  ///< From the totals to the result, if they differ.
  TileProgram program_;
  std::int64_t count_;  ///< Of one result.
  std::int64_t inner_;
  std::int64_t outer_;
  std::int64_t depth_;   ///< The program's rows for one outer position.
  std::int64_t blocks_;  ///< Of the inner positions.
  std::int64_t chunks_ = 1;
};

}  // namespace

Body plan_reduce(Planning& p) {
  const Shape domain = primitives::domain_of(p.attributes(), p.arguments());
  const std::size_t results = p.step.launch.results.size();
  const DType dtype = p.result().dtype;
  for (std::size_t number = 1; number < results; ++number) {
    if (p.result(number).dtype != dtype) return {};
  }
  // No total holds u64 in order, and there is no loop from one to the smallest types.
  if (dtype == DType::kU64 || p.engine.simd.casts.find_cast(total_dtype(dtype), dtype) == nullptr)
    return {};
  if (element_count(domain) == 0) return {};
  if (domain == p.result().shape) return plan_map(p);  // Nothing is folded.
  const Reduction reduction(p, domain);
  p.step.scratch_bytes = results * static_cast<std::size_t>(reduction.scratch_bytes());
  return reduction;
}

}  // namespace spool::cpu
