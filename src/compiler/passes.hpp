// The passes. Each is a pure function from graph to graph, with one idea, in a file of passes/.
// pipeline.cpp has their order, and runs each on every body of a branch or a loop too.
#pragma once

#include <map>

#include "graph/rewrite.hpp"

namespace spool::passes {

/// Gives free sizes their values. Refuses a name that no input has.
[[nodiscard]] Graph fix_sizes(const Graph& graph, const std::map<std::string, std::int64_t>& sizes);
/// Puts any sizes, other symbols too, in the place of free ones. Passes over a name that is not
/// there.
[[nodiscard]] Graph substitute_sizes(const Graph& graph, const std::map<std::string, Size>& sizes);

/// Names have been checked by now, and no pass should have to keep them consistent.
[[nodiscard]] Graph drop_axis_names(const Graph& graph);

/// Drops operations that change nothing, and makes one node of equal ones.
[[nodiscard]] Graph simplify(const Graph& graph);

/// Computes what depends only on constants, unless the result would be far larger than they are.
/// These three run under the process's max_memory and max_steps, and refuse what passes those.
[[nodiscard]] Graph fold_constants(const Graph& graph);
/// Only the constants of a few elements, so that patterns can see them and no weight is copied.
[[nodiscard]] Graph fold_small_constants(const Graph& graph);
/// Only the constants that are computed in f64 to be rounded, which would otherwise keep the tape
/// from devices that have no f64.
[[nodiscard]] Graph fold_rounded_tables(const Graph& graph);

/// While one lives, this thread folds each constant once, however many graphs have it.
class SharedFolding {
 public:
  SharedFolding();
  SharedFolding(const SharedFolding&) = delete;
  SharedFolding& operator=(const SharedFolding&) = delete;
  ~SharedFolding();
};

/// Each finds the forms in which exporters spell out one operation.
[[nodiscard]] Graph recognize_layer_norm(const Graph& graph);
[[nodiscard]] Graph recognize_gelu(const Graph& graph);
[[nodiscard]] Graph recognize_silu(const Graph& graph);
[[nodiscard]] Graph recognize_attention(const Graph& graph);
/// These two come after autodiff, so what they make needs no gradient.
[[nodiscard]] Graph recognize_rms_norm(const Graph& graph);
[[nodiscard]] Graph recognize_rotary(const Graph& graph);

/// Moves transpositions toward the outputs, where they cancel. Images then stay channels last.
[[nodiscard]] Graph sink_transposes(const Graph& graph);

/// Puts a batch norm into the constant weights and bias of the product before it. Likewise any
/// constant factor for each channel, such as a frozen batch norm or a layer scale.
[[nodiscard]] Graph fold_batch_norm(const Graph& graph);

/// Computes before a loop what is the same in all its iterations. If the loop may not run at all,
/// only what cannot fail.
[[nodiscard]] Graph hoist_invariants(const Graph& graph);

/// Lets a loop collect its values as they are, and a later loop read them from that list.
[[nodiscard]] Graph spare_row_copies(const Graph& graph);

/// Where a max pool follows a ReLU, takes the ReLU's gradient on the pooled tensor.
[[nodiscard]] Graph mask_before_unpooling(const Graph& graph);

/// Replaces composite operations by their expansions: all, or those that have no gradient rule.
[[nodiscard]] Graph expand(const Graph& graph);
[[nodiscard]] Graph expand_for_autodiff(const Graph& graph);

/// Computes products, pools, softmax and the like on narrow floats in f32. The arithmetic that
/// follows stays in f32 too, up to a value that is stored, compared or cast.
[[nodiscard]] Graph widen_floats(const Graph& graph);

/// Multiplies in integers where both operands are dequantised bytes, and the second is constant.
[[nodiscard]] Graph recognize_integer_products(const Graph& graph);

/// Stores the constant weights of products, and tables of embeddings, in one of `kSmallFormats`.
/// It alone changes results by more than rounding, and runs only when asked.
[[nodiscard]] Graph shrink_weights(const Graph& graph, std::string_view format);

/// Stores the constant weights of products as panels. Any others that a loop multiplies by are
/// packed once, before it.
[[nodiscard]] Graph pack_weights(const Graph& graph);

/// Turns each scalar operator into a `map`, with constants of one element inside it.
[[nodiscard]] Graph lower_elementwise(const Graph& graph);

/// Computes maps inside the maps and reductions that read them.
[[nodiscard]] Graph fuse_maps(const Graph& graph);

/// Makes a map the epilogue of a product that only it reads, unless it updates a global.
[[nodiscard]] Graph fuse_epilogues(const Graph& graph);

/// In a loop's body, makes one launch with several results of small maps that read one another.
[[nodiscard]] Graph merge_step_maps(const Graph& graph);

}  // namespace spool::passes
