// The operations that reach a tape. Every device runs every one.
//
// A launch gives a primitive its attributes, input tensors and integer arguments, and gets dense
// results. docs/primitives.md lists what each takes.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "primitives/infer.hpp"
#include "primitives/launch.hpp"

namespace spool {

using Types = std::vector<Type>;

/// Gives the types of the results, or refuses. The compiler calls it with symbolic sizes, and it
/// then refuses only what is surely wrong. The VM calls it again with numbers, and a kernel may
/// rely on all that it checked.
using ShapeRule = Types (*)(const Infer&);

struct Primitive {
  std::string_view name;        ///< As stored in a tape.
  std::string_view attributes;  ///< The names that it knows, with spaces between them.
  ShapeRule infer;
  /// Plain loops over any strides and element type, with floats summed as doubles. They do not
  /// walk the other axes of an empty tensor, which may be vast, and they can be cancelled.
  void (*reference)(const Launch&);
};

namespace primitives {

extern const Primitive kMap, kReduce;
extern const Primitive kCopy, kConcat, kPad;
extern const Primitive kGather, kScatter;
extern const Primitive kCumulate, kSort, kSuppress;
extern const Primitive kMatmul, kConv, kConvWeightGrad;
extern const Primitive kMatmulInteger, kMatmulBlocks;
extern const Primitive kPool, kPoolGrad;
extern const Primitive kSoftmax, kCrossEntropy, kNormalize, kAttention;
extern const Primitive kCrossEntropyGrad, kNormalizeGrad, kAttentionGrad;
extern const Primitive kAdam, kPhilox;

std::span<const Primitive* const> all();
/// Null if there is none.
const Primitive* find(std::string_view name);

}  // namespace primitives

/// A primitive with its attributes: what a tape's `launch` names.
struct Kernel {
  const Primitive* primitive = nullptr;
  Attributes attributes{};
  std::string source{};  ///< The node of the user's model that it came from; may be empty.
};

/// "matmul 'ffn.up'".
std::string describe(std::string_view operation, std::string_view source);

/// Refuses an attribute that the primitive does not know.
void check_attribute_names(const Kernel& kernel);

}  // namespace spool
