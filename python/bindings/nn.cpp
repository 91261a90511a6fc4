// The initial weights of spool.nn, which are those of the C++ layers.
#include <nanobind/stl/vector.h>
#include <spool/nn/module.hpp>

#include "tensor.hpp"

namespace spool::python {

void bind_nn(nb::module_& module) {
  module.def("manual_seed", &nn::manual_seed, nb::arg("seed"),
             "Seeds the initial weights that this thread makes from now on, and what dropout drops "
             "outside a Trainer or a Session. The seed starts at 0.");
  module.def("initial_uniform", [](const Ints& shape, double bound) {
    return Held(nn::uniform(Shape(shape), bound), {});
  });
  module.def("initial_normal",
             [](const Ints& shape) { return Held(nn::normal(Shape(shape)), {}); });
}

}  // namespace spool::python
