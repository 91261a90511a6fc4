// npy, npz, safetensors, IDX and gzip, and what lies around the pixels of an image. A file's own
// first bytes choose the reader, so any such file is a seed.
#include <spool/data.hpp>
#include <spool/dataset.hpp>

#include "data/image_structure.hpp"
#include "data/npy.hpp"
#include "fuzz/examples.hpp"

namespace spool::testing {
namespace {

/// One array may be the inputs, the targets, or both. Those of the tests have 6 examples.
void try_as_examples(const std::filesystem::path& file, bool is_archive) {
  static const std::filesystem::path six =
      scratch_file("six.npy", data::encode_npy(Tensor::zeros(DType::kF32, {6})));
  static const Port ports[] = {
      port_of(DType::kI64, {-1, -1}),
      port_of(DType::kF32, {-1, -1, -1}),
      port_of(DType::kF16, {-1, 3, 8, 8}),
  };
  Preparation paired;
  if (!is_archive) paired.target = {six.string()};
  Preparation standardized = paired;
  standardized.standardize = true;
  for (const Port& port : ports) {
    try_input(file, port, {});
    try_dataset(file, {port}, Targets::kLabels, paired);
    try_dataset(file, {port}, Targets::kNumbers, standardized);
  }
  if (is_archive) return;
  const Port flat = port_of(DType::kF32, {-1});
  try_dataset(six, {flat}, Targets::kNumbers, {.target = {file.string()}});
  try_dataset(six, {flat}, Targets::kLabels, {.target = {file.string()}, .classes = {"1", "0"}});
}

}  // namespace

void fuzz(std::span<const std::byte> bytes) {
  if (data::is_image(bytes)) {  // The decoder is not ours.
    data::check_image(bytes, data::Reach::kHeader);
    data::check_image(bytes, data::Reach::kWhole);
    return;
  }
  const std::string_view text = text_of(bytes);
  const bool is_zip = text.starts_with("PK"), is_npy = data::is_npy(bytes);
  const bool is_archive = is_zip || (text.size() > 8 && text[8] == '{');
  // As examples, a file of IDX's name may also be an npy file, and either may be gzipped.
  const std::filesystem::path file = scratch_file(is_zip       ? "a.npz"
                                                  : is_archive ? "a.safetensors"
                                                               : "a.idx",
                                                  bytes);
  try {
    if (is_archive) {
      for (const NamedTensor& array : is_zip ? read_npz(file) : read_safetensors(file))
        array.tensor.clone();
    } else {
      (is_npy ? read_npy(file) : read_idx(file)).clone();
    }
  } catch (const Error&) {
  }
  try_as_examples(file, is_archive);
}

}  // namespace spool::testing
