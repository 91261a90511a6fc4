#include "vm/nan_trail.hpp"

#include <algorithm>
#include <cmath>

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

Launched::Launched(const Moment& moment, const std::function<Maker(const Buffer&)>& maker_of)
    : program(moment.program()),
      function(moment.function()),
      offset(moment.offset()),
      kernel(*moment.kernel()),
      result_shape(moment.held(moment.instruction().tensor_results[0]).shape),
      domain(result_shape),
      device_(moment.device()) {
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
  if (kernel.attributes.has("epilogue")) expression = &kernel.attributes.expression("epilogue");
  if (kernel.attributes.has("body")) {
    expression = &kernel.attributes.expression("body");
    domain = primitives::domain_of(kernel.attributes, arguments);
  }
}

std::span<const Launched::Input> Launched::own_inputs() const {
  const bool has_epilogue = kernel.attributes.has("epilogue");
  return std::span(inputs).first(has_epilogue ? primitives::factor_count(kernel) : inputs.size());
}

const Tensor& Launched::product() const {
  if (product_) return *product_;
  Kernel bare{kernel.primitive, {}, kernel.source};
  for (const auto& [name, data] : kernel.attributes.all()) {
    if (name != "epilogue") bare.attributes.set(name, data);
  }
  Run run{{}, {{&bare, {}, arguments, {own_inputs().size()}}}};
  std::vector<Buffer> buffers;
  for (const Input& input : own_inputs()) {
    run.launches[0].inputs.push_back({buffers.size(), input.view});
    run.slots.push_back(
        {Slot::Role::kInput, input.whole.dtype(), input.whole.shape(), nullptr, buffers.size()});
    buffers.push_back(device_.upload(input.whole).buffer);
  }
  const DType dtype =
      kernel.primitive == &primitives::kMatmulInteger ? DType::kI32 : inputs[0].whole.dtype();
  run.slots.push_back({Slot::Role::kOutput, dtype, result_shape, nullptr, buffers.size()});
  buffers.push_back(device_.allocate(byte_size(dtype, result_shape)));

  std::vector<const void*> ports(buffers.size());
  std::ranges::transform(buffers, ports.begin(), &Buffer::get);
  const std::unique_ptr<Plan> plan = device_.plan(std::move(run));
  plan->execute(ports, device_.allocate(plan->workspace_bytes()).get());
  return product_.emplace(device_.download({dtype, result_shape, buffers.back()}));
}

}  // namespace spool::vm
