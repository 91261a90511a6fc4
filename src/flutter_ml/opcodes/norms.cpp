// Normalisation and dropout.
#include "flutter_ml/call.hpp"

namespace spool::flutter_ml {
namespace {

/// x as a matrix, with a vector for each of its rows or columns.
struct Matrix {
  Value whole(Call::Label label) const { return c.as(label, shape); }
  Value by_row(Call::Label label) const { return c.as(label, {shape[0], 1}); }
  Value by_column(Call::Label label) const { return c.as(label, {shape[1]}); }

  Call& c;
  Shape shape;
};

Value row_means(const Value& x) { return mean(x, 1, true); }

/// A row for each channel of an image, or for each feature of one sample.
Matrix channels(Call& c, bool is_image) {
  if (!is_image) return {c, {c.count("x"), 1}};
  const Shape image = c.shape("x", 3);
  return {c, {image[0], image[1] * image[2]}};
}

/// One sample has no variance, so in training the running one only decays; and it is normalised by
/// the running statistics, where an image is by its own.
void batch_norm_forward(Call& c, bool is_image) {
  const Matrix m = channels(c, is_image);
  const Value x = m.whole("x");
  Value centre = m.by_row("run_mean");
  Value variance = m.by_row("run_var");
  if (c.flag("training")) {
    const Value old = c.argument("momentum");
    const Value own_centre = row_means(x);
    const Value own_variance = row_means(square(x - own_centre));
    centre = old * centre + (1 - old) * own_centre;
    variance = is_image ? old * variance + (1 - old) * own_variance : old * variance;
    c.set("run_mean", centre);
    c.set("run_var", variance);
    if (is_image) std::tie(centre, variance) = std::pair(own_centre, own_variance);
  }
  const Value rstd = rsqrt(variance + c.argument("eps"));
  c.set("y", (x - centre) * rstd * m.by_row("gamma") + m.by_row("beta"));
  c.set("mean", centre);
  c.set("rstd", rstd);
}

/// The statistics count as constants, so this is not the true gradient in training.
void batch_norm_backward(Call& c, bool is_image) {
  const Matrix m = channels(c, is_image);
  const Value dy = m.whole("dy");
  c.add("dx", dy * m.by_row("gamma") * m.by_row("rstd"));
  c.add("dgamma", sum(dy * ((m.whole("x") - m.by_row("mean")) * m.by_row("rstd")), 1));
  c.add("dbeta", sum(dy, 1));
}

void layer_norm_forward(Call& c) {
  const Matrix m{c, c.shape("x", 2)};
  const Value centre = row_means(m.whole("x"));
  const Value centred = m.whole("x") - centre;
  const Value rstd = rsqrt(row_means(square(centred)) + c.argument("eps"));
  c.set("y", centred * rstd * m.by_column("gamma") + m.by_column("beta"));
  c.set("mean", centre);
  c.set("rstd", rstd);
}

void layer_norm_backward(Call& c) {
  const Matrix m{c, c.shape("x", 2)};
  const Value dy = m.whole("dy");
  const Value z = (m.whole("x") - m.by_row("mean")) * m.by_row("rstd");
  const Value dz = dy * m.by_column("gamma");
  c.add("dx", m.by_row("rstd") * (dz - row_means(dz) - z * row_means(dz * z)));
  c.add("dgamma", sum(dy * z, 0));
  c.add("dbeta", sum(dy, 0));
}

Value times_gain(const Matrix& m, const Value& x) {
  if (!m.c.has("w")) return x;
  return x * (m.c.flag("plus_one") ? 1 + m.by_column("w") : m.by_column("w"));
}

void rms_norm_forward(Call& c) {
  const Matrix m{c, c.shape("x", 2)};
  const Value rstd = rsqrt(row_means(square(m.whole("x"))) + c.argument("eps"));
  c.set("y", times_gain(m, m.whole("x") * rstd));
  c.set("rstd", rstd);
}

void rms_norm_backward(Call& c) {
  const Matrix m{c, c.shape("x", 2)};
  const Value z = m.whole("x") * m.by_row("rstd");
  const Value dz = times_gain(m, m.whole("dy"));
  c.add("dx", m.by_row("rstd") * (dz - z * row_means(dz * z)));
  c.add("dw", sum(m.whole("dy") * z, 0));
}

/// The mask is a hash of the seed and the position, which has to be upstream's.
void dropout_forward(Call& c) {
  const auto stirred = [](const Value& bits, int shift) {
    return bitwise_xor(bits, right_shift(bits, shift));
  };
  const Value start =
      cast(c.argument("seed"), DType::kU32) + iota({c.count("x")}, 0, DType::kU32) * 0x853C49E6U;
  const Value bits = bitwise_and(stirred(stirred(start, 13) * 0x00815451U, 11), 0xFFFFFFU);
  const Value rate = c.argument("rate", 0, 1);
  const Value mask = where(less(cast(bits, DType::kF32) * 0x1p-24, rate), 0, 1 / (1 - rate));
  c.set("y", where(equal(mask, 0), 0, c("x") * mask));
  c.set("mask", mask);
}

constexpr std::string_view kBatchNormForward =
    "x gamma beta >run_mean >run_var >y >mean >rstd $momentum:f32 $eps:f32 training:bool";
constexpr std::string_view kNormBackward = "dy x gamma mean rstd >dx >dgamma >dbeta";

constexpr Opcode kNormOpcodes[] = {
    {820, "BATCH_NORM_1D_FORWARD", kBatchNormForward,
     [](Call& c) { batch_norm_forward(c, false); }},
    {821, "BATCH_NORM_1D_BACKWARD", kNormBackward, [](Call& c) { batch_norm_backward(c, false); }},
    {822, "BATCH_NORM_2D_FORWARD", kBatchNormForward, [](Call& c) { batch_norm_forward(c, true); }},
    {823, "BATCH_NORM_2D_BACKWARD", kNormBackward, [](Call& c) { batch_norm_backward(c, true); }},
    {824, "LAYER_NORM_FORWARD", "x gamma beta >y >mean >rstd $eps:f32", layer_norm_forward},
    {825, "LAYER_NORM_BACKWARD", kNormBackward, layer_norm_backward},
    {826, "DROPOUT_FORWARD", "x >y >mask $rate:f32 $seed:i32", dropout_forward},
    {827, "DROPOUT_BACKWARD", "dy mask >dx", [](Call& c) { c.add("dx", c("dy") * c("mask")); }},
    {2000, "RMS_NORM_FORWARD", "x w? >y >rstd $eps:f32 plus_one:bool", rms_norm_forward},
    {2001, "RMS_NORM_BACKWARD", "dy x w? rstd >dx >dw? plus_one:bool", rms_norm_backward},
};

}  // namespace

std::span<const Opcode> norm_opcodes() { return kNormOpcodes; }

}  // namespace spool::flutter_ml
