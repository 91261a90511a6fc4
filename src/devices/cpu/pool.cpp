#include "primitives/pool.hpp"

#include "devices/cpu/simd/windows.hpp"
#include "devices/cpu/window_rows.hpp"

namespace spool::cpu {
namespace {

using primitives::Pooling;

struct Pool {
  Pool(Planning& p, const Shape& pooled)
      : pooling(primitives::pooling_of(p.attributes())),
        window(p.attributes(), p.arguments(), p.shape(0), Shape(p.attributes().integers("kernel"))),
        rows(window, p.shape(0), pooled),
        divisor(pooling == Pooling::kAverage ? static_cast<float>(element_count(window.kernel))
                                             : 0) {
    for (std::size_t input = 0; input < p.input_count(); ++input) p.make_dense(input);
  }

  Pooling pooling;
  primitives::Window window;
  WindowRows rows;
  float divisor;
};

}  // namespace

Body plan_pool(Planning& p) {
  const Shape pooled = p.result().shape;
  return [&engine = p.engine, pool = Pool(p, pooled)](const Buffers& buffers) {
    pool.rows.for_each_piece(engine.pool, [&](const simd::WindowRow& row, Range pixels) {
      float* y = buffers.result(0) + pixels.begin * row.channels;
      if (pool.pooling == Pooling::kMax) {
        engine.simd.pools.max_pool(row, buffers.input(0), y);
      } else {
        engine.simd.pools.average_pool(row, pool.divisor, buffers.input(0), y);
      }
    });
  };
}

Body plan_pool_grad(Planning& p) {
  const std::int64_t images = p.shape(0)[0];
  const std::int64_t image_size = element_count(p.shape(0)) / images;
  return
      [&engine = p.engine, pool = Pool(p, p.shape(1)), images, image_size](const Buffers& buffers) {
        // Windows overlap, so each image is one task's.
        const std::int64_t image_rows = pool.rows.count() / images;
        engine.pool.split(images, 3 * image_size, [&](Range range) {
          float* dx = buffers.result(0);
          for (std::int64_t row = range.begin * image_rows; row < range.end * image_rows; ++row) {
            if (row % image_rows == 0)
              std::fill_n(dx + row / image_rows * image_size, image_size, 0.0F);
            const float* dy = buffers.input(1) + row * pool.rows.length();
            if (pool.pooling == Pooling::kMax) {
              engine.simd.pools.max_pool_grad(pool.rows.row(row), buffers.input(0), dy, dx);
            } else {
              engine.simd.pools.average_pool_grad(pool.rows.row(row), pool.divisor, dy, dx);
            }
          }
        });
      };
}

}  // namespace spool::cpu
