// CSV and its kin. A first line that begins with '[' is instead what a tape keeps of a preparation.
#include "fuzz/examples.hpp"

namespace spool::testing {

void fuzz(std::span<const std::byte> bytes) {
  const std::string_view text = text_of(bytes);
  const std::size_t line = text.starts_with('[') ? std::min(text.find('\n'), text.size()) : 0;
  const std::filesystem::path file = scratch_file("a.csv", bytes.subspan(line));
  const Port any = port_of(DType::kF32, {-1, -1});

  if (line == 0) {
    try_dataset(file, {any}, Targets::kLabels, {});
    try_dataset(file, {port_of(DType::kF16, {-1, 2})}, Targets::kNumbers, {.standardize = true});
    try_dataset(file, {port_of(DType::kF64, {-1, -1}, "a"), port_of(DType::kI8, {-1}, "b")},
                Targets::kLabels, {.standardize = true});
    return try_input(file, port_of(DType::kI64, {-1, -1}), {});
  }
  for (const std::string key : {"target", "columns", "classes", "image_size", "mean", "std"}) {
    try {
      const Preparation kept =
          Preparation::from_metadata({{"spool.data." + key, std::string(text.substr(0, line))}});
      require(Preparation::from_metadata(kept.to_metadata()) == kept,
              "a preparation does not survive as metadata");
      try_dataset(file, {any}, Targets::kLabels, kept);
      try_input(file, any, kept);
    } catch (const Error&) {
    }
  }
}

}  // namespace spool::testing
