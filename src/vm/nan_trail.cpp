#include "vm/nan_trail.hpp"

#include <algorithm>
#include <cmath>

#include "primitives/fused.hpp"
#include "primitives/map.hpp"
#include "primitives/reach.hpp"

namespace spool::vm {
namespace {

/// For floats whose infinity has these bits, and whose NaNs have greater ones. It has no branch,
/// so that the compiler makes a SIMD loop of it.
template <class Bits>
void scan(const Tensor& tensor, Bits infinity, Oddities& found) {
  Bits nans = 0;
  Bits infinities = 0;
  const std::byte* const end = tensor.bytes() + tensor.byte_size();
  for (const std::byte* at = tensor.bytes(); at != end; at += sizeof(Bits)) {
    Bits magnitude = 0;
    std::memcpy(&magnitude, at, sizeof(Bits));
    magnitude &= std::numeric_limits<Bits>::max();
    nans |= static_cast<Bits>(magnitude > infinity);
    infinities |= static_cast<Bits>(magnitude == infinity);
  }
  found.nan = nans != 0;
  found.infinity = infinities != 0;
}

/// The origin, with launches that lead to no earlier one, and share no memory with the call.
Origin detached(Origin origin) {
  const auto alone = std::make_shared<Launched>(*origin.launch);
  for (Launched::Input& input : alone->inputs) {
    input.maker = {.argument = input.maker.argument};
    if (input.place.space != tape::Place::Space::kConstant) input.whole = input.whole.clone();
  }
  origin.launch = alone;
  for (Origin& infinity : origin.infinities) infinity = detached(std::move(infinity));
  return origin;
}

Kernel without_epilogue(const Kernel& kernel) {
  Kernel bare{kernel.primitive, {}, kernel.source};
  for (const auto& [name, data] : kernel.attributes.all()) {
    if (name != "epilogue") bare.attributes.set(name, data);
  }
  return bare;
}

}  // namespace

bool is(Oddity oddity, Scalar value, DType dtype) {
  if (!is_float(dtype)) return false;
  return oddity == Oddity::kNan ? std::isnan(value.real()) : std::isinf(value.real());
}

Oddities::Oddities(const Tensor& tensor) {
  switch (const DType dtype = tensor.dtype()) {
    case DType::kF16: scan<std::int16_t>(tensor, 0x7c00, *this); break;
    case DType::kBF16: scan<std::int16_t>(tensor, 0x7f80, *this); break;
    case DType::kF32: scan<std::int32_t>(tensor, 0x7f80'0000, *this); break;
    case DType::kF64: scan<std::int64_t>(tensor, 0x7ff0'0000'0000'0000, *this); break;
    default:
      for (std::int64_t i = 0; is_float(dtype) && i < tensor.count(); ++i) {
        const Scalar value = load(dtype, tensor.bytes(), i);
        nan = nan || is(Oddity::kNan, value, dtype);
        infinity = infinity || is(Oddity::kInfinity, value, dtype);
      }
  }
}

bool Origin::is_filler() const {
  if (kind != Kind::kRead) return kind == Kind::kWritten;
  const tape::Place place = launch->inputs[input].place;
  return place.space == tape::Place::Space::kConstant &&
         launch->program.constants[place.index].elements.count() == 1;
}

Maker Maker::without_history(const Tensor& tensor) const {
  Maker brief;
  for (const Oddity oddity : {Oddity::kNan, Oddity::kInfinity}) {
    for (std::int64_t i = 0; i < tensor.count(); ++i) {
      if (!is(oddity, load(tensor.dtype(), tensor.bytes(), i), tensor.dtype())) continue;
      brief.settled[static_cast<std::size_t>(oddity)] =
          std::make_shared<Origin>(detached(trace(*this, i, oddity)));
      break;
    }
  }
  return brief;
}

Launched::Launched(const Moment& moment, std::size_t serial,
                   const std::function<Maker(const Buffer&)>& maker_of)
    : number(serial),
      program(moment.program()),
      function(moment.function()),
      offset(moment.offset()),
      kernel(*moment.kernel()),
      expression(primitives::expression_of(kernel)),
      device_(moment.device()) {
  for (const tape::Place& result : moment.instruction().tensor_results)
    result_shapes.push_back(moment.held(result).shape);
  domain = result_shapes[0];
  for (const auto& [place, view] : moment.instruction().tensors) {
    const DeviceTensor& held = moment.operand(inputs.size());
    const Tensor whole = place.space == tape::Place::Space::kConstant
                             ? program.constants[place.index].tensor()
                             : device_.download(held);
    inputs.push_back(
        {place, whole,
         view ? bounded(moment.frame()[*view], whole.count()) : View::dense(whole.shape()),
         Oddities(whole), maker_of(held.buffer)});
    if (const auto& earlier = inputs.back().maker.launch)
      history = std::max(history, earlier->history + 1);
  }
  for (const tape::Int& integer : moment.instruction().integers)
    arguments.push_back(moment.frame()[integer]);
  if (expression != nullptr && !primitives::has_epilogue(kernel))
    domain = primitives::domain_of(kernel.attributes, arguments);
}

std::span<const Launched::Input> Launched::own_inputs() const {
  return std::span(inputs).first(primitives::has_epilogue(kernel) ? primitives::factor_count(kernel)
                                                                  : inputs.size());
}

const Tensor& Launched::product() const {
  if (product_) return *product_;
  const DType dtype =
      kernel.primitive == &primitives::kMatmulInteger ? DType::kI32 : inputs[0].whole.dtype();
  return product_.emplace(run(without_epilogue(kernel), own_inputs(), arguments, dtype));
}

Tensor Launched::step(std::uint16_t which) const {
  const std::vector<Step>& steps = expression->steps;
  const Expression so_far{{steps.begin(), steps.begin() + which + 1}, {which}};
  if (primitives::has_epilogue(kernel)) {
    Kernel shorter = without_epilogue(kernel);
    shorter.attributes.set("epilogue", so_far);
    return run(shorter, inputs, arguments, steps[which].dtype);
  }
  Kernel map{&primitives::kMap, {}, kernel.source};
  map.attributes.set("body", so_far);
  map.attributes.set("rank", kernel.attributes.integer("rank"));
  Ints integers(domain.begin(), domain.end());
  std::ranges::copy(primitives::body_arguments(kernel, arguments), std::back_inserter(integers));
  return run(map, inputs, std::move(integers), steps[which].dtype);
}

Tensor Launched::run(const Kernel& other, std::span<const Input> read, Ints integers,
                     DType dtype) const {
  Run work{{}, {{&other, {}, std::move(integers), {read.size()}}}};
  std::vector<Buffer> buffers;
  for (const Input& input : read) {
    work.launches[0].inputs.push_back({buffers.size(), input.view});
    work.slots.push_back(
        {Slot::Role::kInput, input.whole.dtype(), input.whole.shape(), nullptr, buffers.size()});
    buffers.push_back(device_.upload(input.whole).buffer);
  }
  work.slots.push_back({Slot::Role::kOutput, dtype, domain, nullptr, buffers.size()});
  buffers.push_back(device_.allocate(byte_size(dtype, domain)));

  std::vector<const void*> ports(buffers.size());
  std::ranges::transform(buffers, ports.begin(), &Buffer::get);
  const std::unique_ptr<Plan> plan = device_.plan(std::move(work));
  plan->execute(ports, device_.allocate(plan->workspace_bytes()).get());
  return device_.download({dtype, domain, buffers.back()});
}

}  // namespace spool::vm
