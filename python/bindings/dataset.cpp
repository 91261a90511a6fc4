#include "dataset.hpp"

#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "core/text.hpp"

namespace spool::python {
namespace {

/// A file's or a folder's name need not be UTF-8, so these go both ways as `os.fsdecode` has them.
constexpr const char* kRawBytes = "surrogateescape";

std::vector<std::string> read_raw_names(nb::handle from, const char* attribute) {
  std::vector<std::string> names;
  for (const nb::handle name : from.attr(attribute)) {
    if (!nb::isinstance<nb::str>(name))
      fail("{} must be names, not {}", attribute, printable(nb::repr(name).c_str()));
    const auto bytes = nb::cast<nb::bytes>(name.attr("encode")("utf-8", kRawBytes));
    names.emplace_back(bytes.c_str(), bytes.size());
  }
  return names;
}

template <auto kMember>
nb::list raw_names(const BoundDataset& self) {
  const Preparation preparation = self.data->preparation();
  nb::list names;
  for (const std::string& name : preparation.*kMember)
    names.append(nb::bytes(name.data(), name.size()).attr("decode")("utf-8", kRawBytes));
  return names;
}

template <auto kMember>
nb::object prepared(const BoundDataset& self) {
  return nb::cast(self.data->preparation().*kMember);
}

nb::tuple take_examples(const BoundDataset& self, const std::vector<std::int64_t>& examples) {
  for (const std::int64_t example : examples) {
    if (example < 0 || example >= self.data->size())
      fail("there is no example {} among {}", example, self.data->size());
  }
  const Batch batch = without_gil([&] { return self.data->take(examples); });
  return nb::make_tuple(to_dict(batch.inputs), to_array(batch.target));
}

}  // namespace

Preparation to_preparation(nb::handle given) {
  Preparation preparation;
  preparation.target = read_raw_names(given, "target");
  preparation.columns = read_raw_names(given, "columns");
  preparation.classes = read_raw_names(given, "classes");
  read_attribute(given, "image_size", preparation.image_size, "a whole number, or two");
  read_attribute(given, "mean", preparation.mean, "a number, or several");
  read_attribute(given, "std", preparation.std, "a number, or several");
  read_attribute(given, "standardize", preparation.standardize, "True or False");
  return preparation;
}

void bind_dataset(nb::module_& module) {
  nb::class_<BoundDataset>(module, "Dataset", "Examples in files, from Trainer.open.")
      .def("__len__", [](const BoundDataset& self) { return self.data->size(); })
      .def("take", &take_examples, nb::arg("examples"),
           "The inputs by name, and the target, of these examples.")
      .def_prop_ro("target", &raw_names<&Preparation::target>)
      .def_prop_ro("columns", &raw_names<&Preparation::columns>)
      .def_prop_ro("classes", &raw_names<&Preparation::classes>)
      .def_prop_ro("image_size", &prepared<&Preparation::image_size>)
      .def_prop_ro("mean", &prepared<&Preparation::mean>)
      .def_prop_ro("std", &prepared<&Preparation::std>);
}

}  // namespace spool::python
