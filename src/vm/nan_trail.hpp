// What the NaN trap keeps of the launches that left a NaN or an infinity, and the way from one
// element back through them to where it began.
#pragma once

#include "vm/observer.hpp"

namespace spool::vm {

enum class Oddity : std::uint8_t { kNan, kInfinity };

bool is(Oddity oddity, Scalar value, DType dtype);

/// Which of the two a tensor has. It is read once, at the speed of memory.
struct Oddities {
  explicit Oddities(const Tensor& tensor);

  bool has(Oddity oddity) const { return oddity == Oddity::kNan ? nan : infinity; }
  bool any() const { return nan || infinity; }

  bool nan = false;
  bool infinity = false;
};

struct Launched;

/// Where a NaN or an infinity began.
struct Origin {
  enum class Kind : std::uint8_t {
    kMade,    ///< From operands without one.
    kRead,    ///< From a tensor that no launch of this call made.
    kWritten  ///< In the kernel itself, as a number.
  };
  /// Of a fused kernel.
  enum class Part : std::uint8_t { kWhole, kProduct, kEpilogue, kBody, kFold };

  Kind kind = Kind::kMade;
  std::shared_ptr<const Launched> launch{};
  Part part = Part::kWhole;
  std::string node{};  ///< That made it, or that read it.
  Shape position{};    ///< In the launch's domain; or in `result`, if it has no expression.
  std::size_t result = 0;

  /// The step that made it, if one did, and the value of each step there.
  std::optional<std::size_t> step{};
  std::vector<Scalar> values{};
  /// For kRead: which of the launch's inputs, and which element of the whole of it.
  std::size_t input = 0;
  std::int64_t index = 0;

  /// The first node that did arithmetic with it since, rather than choose or move it.
  std::optional<std::string> computed_with_by{};
  /// For a NaN that was made of infinities: theirs.
  std::vector<Origin> infinities{};

  /// Whether the model wrote it down, as a number or as a constant that holds nothing else.
  bool is_filler() const;
};

/// Who made a tensor: one result of a launch, or nobody if `launch` is null.
struct Maker {
  std::shared_ptr<const Launched> launch{};
  std::size_t result = 0;
  const tape::Port* argument = nullptr;  ///< If the host gave it to the call.
  /// In the place of a long history: where the first element of each `Oddity` began.
  std::array<std::shared_ptr<const Origin>, 2> settled{};

  /// A maker that keeps nothing of the launches between the origins and `tensor`, its result.
  Maker without_history(const Tensor& tensor) const;
};

/// A launch that has run, with its inputs in host memory. It must not outlive the call.
struct Launched {
  struct Input {
    tape::Place place;
    Tensor whole;
    View view;
    Oddities oddities;
    Maker maker;

    TensorRef ref() const { return {whole.dtype(), view, whole.bytes()}; }
  };

  /// `maker_of` is asked about each input's buffer.
  Launched(const Moment& moment, std::size_t serial,
           const std::function<Maker(const Buffer&)>& maker_of);

  /// The inputs of the primitive itself.
  std::span<const Input> own_inputs() const;
  /// What the epilogue reads. The device computes it again, the first time.
  const Tensor& product() const;
  /// One step of its expression, over the whole domain, which the device computes again.
  Tensor step(std::uint16_t which) const;

  std::size_t number;  ///< From 1. It tells the turns of a loop apart.
  const tape::Program& program;
  const tape::Function& function;
  std::size_t offset;
  const Kernel& kernel;
  std::vector<Input> inputs;
  Ints arguments;
  std::vector<Shape> result_shapes;
  Shape domain;  ///< Over which its expression runs: the first of those, unless it is a reduction.
  /// Its body or epilogue, if it has one.
  const Expression* expression = nullptr;
  std::size_t history = 0;  ///< The longest chain of launches that it keeps alive.

 private:
  /// The one result of another kernel, on those of this launch's inputs.
  Tensor run(const Kernel& other, std::span<const Input> read, Ints integers, DType dtype) const;

  Device& device_;
  mutable std::optional<Tensor> product_;
};

/// Follows one element of a maker's result, which is such an oddity, back to where it began.
Origin trace(const Maker& maker, std::int64_t index, Oddity oddity);
/// Likewise, a NaN of `launch->step(step)`, with which the step `reader` computed.
Origin trace_step(std::shared_ptr<const Launched> launch, std::size_t step, std::size_t reader,
                  std::int64_t index);

/// The trap's message about a NaN that got as far as the launch `last`.
std::string nan_message(const Origin& origin, const Launched& last);

}  // namespace spool::vm
