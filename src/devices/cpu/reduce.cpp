// The domain is visited as [outer, folded, inner]. A long fold is cut into chunks, by its shape
// alone, whose totals are combined in order; so no sum depends on the number of threads.
#include "core/memory.hpp"
#include "devices/cpu/tile_program.hpp"

namespace spool::cpu {
namespace {

constexpr std::int64_t kMaxChunks = 64;
constexpr std::int64_t kSmallestChunk = 8192;

/// Kept axes, then folded ones, then the last axis that is longer than 1, if that is kept.
Ints visiting_order(const Shape& domain, const Shape& kept) {
  std::size_t inner = domain.size();
  while (domain[inner - 1] == 1) --inner;
  if (kept[inner - 1] != 1) --inner;
  Ints order;
  for (const bool folded : {false, true}) {
    for (std::size_t axis = 0; axis < inner; ++axis) {
      if ((kept[axis] != domain[axis]) == folded) order.push_back(static_cast<std::int64_t>(axis));
    }
  }
  while (order.size() < domain.size()) order.push_back(std::ssize(order));
  return order;
}

class Reduction {
 public:
  Reduction(const Planning& p, const Shape& domain)
      : engine_(p.engine),
        fold_(primitives::fold_of(p.attributes())),
        program_(p.engine, p.attributes().expression("body"), broadcast_inputs(p, 0, domain),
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
  }

  /// For each result: a total for each chunk.
  std::int64_t partials() const { return chunks_ > 1 ? chunks_ * count_ : 0; }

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
    for (std::size_t number = 0; chunks_ > 1 && number < buffers.results.size(); ++number) {
      std::fill_n(buffers.result(number), count_, identity());
      engine_.simd.elements.fold_columns(fold_, buffers.result(number), totals(buffers, number, 0),
                                         chunks_, count_);
    }
  }

 private:
  float identity() const {
    return static_cast<float>(primitives::identity(fold_, DType::kF32).real());
  }

  float* totals(const Buffers& buffers, std::size_t number, std::int64_t chunk) const {
    if (chunks_ == 1) return buffers.result(number);
    return static_cast<float*>(buffers.scratch) + static_cast<std::int64_t>(number) * partials() +
           chunk * count_;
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
      float* first = totals(buffers, number, chunk) + outers.begin * inner_ + kept.begin;
      std::fill_n(first, outers.size() * kept.size(), identity());
    }

    const simd::ElementKernels& kernels = engine_.simd.elements;
    runner.for_each_tile(area, [&](const Tile& tile) {
      runner.compute(tile);
      const std::int64_t width = tile.columns.size();
      for (std::size_t number = 0; number < buffers.results.size(); ++number) {
        const auto* values = static_cast<const float*>(runner.result(number));
        float* sums = totals(buffers, number, chunk);
        if (inner_ > 1) {  // The rows of a tile then have one outer position.
          kernels.fold_columns(fold_, sums + tile.rows.begin / depth_ * inner_ + tile.columns.begin,
                               values, tile.rows.size(), width);
          continue;
        }
        for (std::int64_t row = tile.rows.begin; row < tile.rows.end; ++row, values += width) {
          sums[row / depth_] = kernels.fold_row(fold_, sums[row / depth_], values, width);
        }
      }
    });
  }

  const Engine& engine_;
  primitives::Fold fold_;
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
  for (std::size_t number = 0; number < results; ++number) {
    if (p.result(number).dtype != DType::kF32) return {};
  }
  if (element_count(domain) == 0) return {};
  if (domain == p.result().shape) return plan_map(p);  // Nothing is folded.
  const Reduction reduction(p, domain);
  p.step.scratch_bytes = results * static_cast<std::size_t>(reduction.partials()) * sizeof(float);
  return reduction;
}

}  // namespace spool::cpu
