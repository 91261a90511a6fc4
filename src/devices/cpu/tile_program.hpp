// Runs a scalar expression step by step, each step a SIMD loop over a tile that stays in the first
// cache; or, if it is all f32, as a `Formula`. That is how fusion needs no code generation on the
// CPU.
#pragma once

#include "devices/cpu/formula.hpp"
#include "devices/cpu/simd/elements.hpp"

namespace spool::cpu {

/// The elements in a tile.
inline constexpr std::int64_t kTile = 512;

/// A rectangle of a program's domain. Its elements are held densely, row after row.
struct Tile {
  Range rows;
  Range columns;

  std::int64_t count() const { return rows.size() * columns.size(); }
};

/// An expression over a domain that is seen as a matrix: the last axis that is left after merging
/// gives the columns, and all the others the rows.
class TileProgram {
 public:
  /// `inputs` have the domain's sizes, and so has `layout`: axes merge only where that view allows
  /// it too. The domain's axes are visited in `order`, if given.
  TileProgram(const Engine& engine, const Expression& given, std::span<const View> inputs,
              std::span<const std::int64_t> arguments, const View& layout, const Ints& order = {});

  std::int64_t rows() const { return rows_; }
  std::int64_t columns() const { return layout().sizes.back(); }
  /// With its axes in order and merged; it has at least two.
  const View& layout() const { return views_.back(); }
  /// Of one element, in the units of `ThreadPool::tasks_for`.
  std::int64_t cost() const { return std::ssize(steps_); }
  bool has_formula() const { return formula_.has_value(); }

  /// Computes tiles, on one thread. A thread may have only one at a time.
  class Runner {
   public:
    /// Each input points to the first element of its view.
    Runner(const TileProgram& program, std::span<const void* const> inputs);

    /// Calls `visit(tile)` for the tiles that cover a rectangle.
    template <class Visit>
    void for_each_tile(const Tile& area, Visit visit) const {
      const std::int64_t width = std::min(area.columns.size(), kTile);
      const std::int64_t matrix_rows = program_.layout().sizes[program_.layout().rank() - 2];
      for (std::int64_t row = area.rows.begin; row < area.rows.end;) {
        const std::int64_t end =
            std::min({area.rows.end, row + kTile / width, (row / matrix_rows + 1) * matrix_rows});
        for (std::int64_t column = area.columns.begin; column < area.columns.end; column += width) {
          visit(Tile{{row, end}, {column, std::min(area.columns.end, column + width)}});
        }
        row = end;
      }
    }

    /// Leaves the results for `result`. The last step writes to `last`, if that is not null.
    void compute(const Tile& tile, void* last = nullptr);
    const void* result(std::size_t number) const { return values_[program_.results_[number]].data; }

    /// Computes a rectangle into results that are dense over the domain, or whose rows are `stride`
    /// apart.
    void store(const Tile& area, std::span<void* const> results, std::int64_t stride = 0);
    /// Adds each column of a rectangle to its total, which `totals(result)` points to for column 0.
    /// It needs a formula.
    void add_columns(const Tile& area, const std::function<float*(std::size_t)>& totals);

   private:
    /// A step's elements, and what its buffer was last filled from.
    struct Held {
      const void* data;
      std::int64_t pace;  ///< The bytes by which `data` moves for each column; -1 if it cannot.
      std::int64_t offset;
      std::int64_t rows;
      std::int64_t columns;
    };

    void take_buffers();
    void fetch(std::size_t number, const Tile& tile);
    /// `result(number, first row)` gives the matrix that each result goes to.
    template <class Result>
    void run_formula(const Tile& area, simd::Action ending, Result result);

    const TileProgram& program_;
    std::span<const void* const> inputs_;
    std::byte* buffers_ = nullptr;
    Held* values_ = nullptr;
    Tile previous_;
    Shape corner_;  ///< The position of its first element.
  };

 private:
  struct Compiled {
    ScalarOp op;
    DType dtype;
    DType operand_dtype;
    std::array<std::uint16_t, 3> operands;
    simd::ElementKernels::Step loop;  ///< Null for a leaf, and where there is no fast loop.
    std::size_t input;                ///< Of a kInput.
    std::size_t view;                 ///< Of a leaf.
    std::int64_t bits;                ///< A constant or an argument, as it is in memory.
    std::size_t buffer;               ///< An offset in bytes.
  };

  void assign_buffers(const Expression& expression);

  const Engine& engine_;
  std::vector<Compiled> steps_;
  std::optional<Formula> formula_;
  std::vector<std::uint16_t> results_;
  std::vector<View> views_;  ///< Of the leaves, and last the layout.
  std::int64_t rows_ = 0;
  std::size_t buffer_bytes_ = 0;
};

/// The views of a launch's inputs from `first` on, stretched to a domain.
std::vector<View> broadcast_inputs(const Planning& p, std::size_t first, const Shape& domain);

}  // namespace spool::cpu
