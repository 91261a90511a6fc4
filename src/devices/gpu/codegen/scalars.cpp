#include "devices/gpu/codegen/scalars.hpp"

#include <cmath>
#include "core/text.hpp"

namespace spool::gpu {
namespace {

/// Whether its register holds values that it does not.
bool is_narrow(DType dtype) { return register_type(dtype) != to_string(dtype); }

bool is_signed(DType dtype) { return info(dtype).kind == DTypeKind::kSigned; }
std::size_t spare_bits(DType dtype) { return 32 - info(dtype).bits; }

std::string cast(DType from, DType to, const std::string& value) {
  if (from == to) return value;
  const std::string_view source = register_type(from);
  const std::string_view target = register_type(to);
  if (is_narrow(to) && is_signed(to) && is_float(from))
    return fmt::format("narrow_i32_of_{}({}, {}u)", source, value, spare_bits(to));
  if (source == target) return rounded(to, value);
  const bool rounds_twice = is_float(to) && is_narrow(to) && info(from).bits > 16;
  return rounded(to,
                 fmt::format("{}{}_of_{}({})", rounds_twice ? "odd_" : "", target, source, value));
}

}  // namespace

std::string_view register_type(DType dtype) {
  if (dtype == DType::kBool || info(dtype).bits >= 32) return to_string(dtype);
  if (is_float(dtype)) return "f32";
  return is_signed(dtype) ? "i32" : "u32";
}

std::string literal(Scalar value, DType dtype) {
  const auto bits = static_cast<std::uint64_t>(value.integer());
  if (dtype == DType::kBool) return to_string(value, dtype);
  if (byte_size(dtype) == 8) {
    if (dtype == DType::kF64 && std::isnormal(value.real()))
      return fmt::format("f64({:#})", value.real());
    return fmt::format("{}_of_halves({}u, {}u)", to_string(dtype), bits & UINT32_MAX, bits >> 32);
  }
  if (!is_float(dtype))
    return fmt::format(fmt::runtime(is_signed(dtype) ? "i32({})" : "{}u"), value.integer());
  const auto real = static_cast<float>(value.real());
  if (std::isnormal(real) || bits == 0) return fmt::format("{:#}f", real);
  return fmt::format("decode_f32({:#x}u)", std::bit_cast<std::uint32_t>(real));
}

std::string decoded(DType dtype, const std::string& bits) {
  if (is_float(dtype)) return fmt::format("decode_{}({})", to_string(dtype), bits);
  if (byte_size(dtype) == 8) return cast(DType::kU64, dtype, bits);
  return cast(DType::kU32, dtype, bits);
}

std::string encoded(DType dtype, const std::string& value) {
  if (is_float(dtype)) return fmt::format("encode_{}({})", to_string(dtype), value);
  if (byte_size(dtype) == 8) return cast(dtype, DType::kU64, value);
  if (!is_narrow(dtype)) return fmt::format("u32({})", value);
  return fmt::format("wrap_u32(u32({}), {}u)", value, spare_bits(dtype));
}

std::string rounded(DType dtype, const std::string& value) {
  if (!is_narrow(dtype)) return value;
  if (is_float(dtype)) return decoded(dtype, encoded(dtype, value));
  return fmt::format("wrap_{}({}, {}u)", register_type(dtype), value, spare_bits(dtype));
}

std::string applied(ScalarOp op, DType operand, DType result,
                    std::span<const std::string> operands) {
  if (op == ScalarOp::kCast) return cast(operand, result, operands[0]);
  const std::string call = fmt::format("{}_{}({})", info(op).name, register_type(operand),
                                       join(operands, std::identity()));
  return op == ScalarOp::kSelect ? call : rounded(result, call);
}

}  // namespace spool::gpu
