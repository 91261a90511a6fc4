// A file as a model's examples and as its input. A refusal ends only the one attempt.
#pragma once

#include <spool/dataset.hpp>

#include "data/examples.hpp"
#include "fuzz/fuzzing.hpp"

namespace spool::testing {

inline Port port_of(DType dtype, const Shape& shape, const std::string& name = "x") {
  const std::vector<std::string> nameless(shape.size());
  return {name, dtype, shape, nameless, nameless};
}

inline void require_fit(const Tensor& tensor, const Port& port) {
  const auto fits = [](std::int64_t size, std::int64_t to) { return to < 0 || size == to; };
  require(tensor.dtype() == port.dtype && std::ranges::equal(tensor.shape(), port.shape, fits),
          "an input does not fit its port");
  tensor.clone();  // The sanitizer sees whether all of it can be read.
}

inline void try_input(const std::filesystem::path& file, const Port& port,
                      const Preparation& preparation) {
  try {
    require_fit(read_input(file, port, preparation), port);
  } catch (const Error&) {
  }
}

inline void try_dataset(const std::filesystem::path& file, const std::vector<Port>& ports,
                        Targets targets, const Preparation& preparation) {
  try {
    const SharedDataset data = open_dataset(file, ports, targets, preparation);
    require(data->size() > 0, "a dataset has no examples");
    const Batch batch = data->take(std::vector<std::int64_t>{data->size() - 1, 0});
    for (const Port& port : ports) require_fit(batch.inputs.get(port.name), port);
    batch.target.clone();
    data->place(0);
    const auto metadata = data->preparation().to_metadata();
    require(Preparation::from_metadata(metadata).to_metadata() == metadata,
            "a preparation does not survive as metadata");
    if (targets == Targets::kLabels) check_labels(*data, count_classes(*data) / 2, -100);
  } catch (const Error&) {
  }
}

}  // namespace spool::testing
