#include "data/array_column.hpp"

#include "data/classes.hpp"
#include "data/spill.hpp"

namespace spool::data {
namespace {

/// One string of an array of text, in UTF-8.
std::string to_utf8(const Tensor& text, std::int64_t index) {
  const std::int64_t length = text.shape().back();
  std::string result;
  for (std::int64_t i = index * length; i < (index + 1) * length; ++i) {
    const std::int64_t code = load(text.dtype(), text.bytes(), i).integer();
    const int trailing =
        text.dtype() == DType::kU8 ? 0 : (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    result += static_cast<char>((trailing > 0 ? 0xff80 >> trailing : 0) | code >> 6 * trailing);
    for (int left = trailing; left-- > 0;)
      result += static_cast<char>(0x80 | (code >> 6 * left & 63));
  }
  return result.erase(result.find_last_not_of('\0') + 1);
}

/// The labels of an array of names. Settles `classes`.
ArrayColumn label_text(const ArrayColumn& text, std::vector<std::string>& classes) {
  const auto visit_names = [&](auto visit) {
    in_chunks(text.size(), element_count(text.example_shape()), [&](auto examples) {
      const Tensor chunk = text.array().take(0, examples);
      const std::int64_t count = chunk.count() / chunk.shape().back();
      for (std::int64_t i = 0; i < count; ++i) {
        const auto place = [&] { return text.place(examples[i * std::ssize(examples) / count]); };
        with_context(place, [&] { visit(to_utf8(chunk, i)); });
      }
    });
  };
  std::set<std::string> found;
  visit_names([&](const std::string& name) {
    if (name.empty()) fail("the class is missing");
    found.insert(name);
  });
  const Classes known(found, classes);
  classes = known.names();
  Spill labels;
  visit_names([&](const std::string& name) {
    const std::int64_t label = known.label(name);
    labels.append(std::as_bytes(std::span(&label, 1)));
  });
  Shape shape = text.array().shape();
  shape.pop_back();
  return {{DType::kI64, shape, std::move(labels).finish(), std::endian::native}, text.place(), 0};
}

/// The labels of an array of numbers that are names, such as 1, 2 and 3.
ArrayColumn label_numbers(const ArrayColumn& numbers, const Classes& known) {
  Spill labels;
  const Shape shape = numbers.example_shape();
  in_chunks(numbers.size(), element_count(shape), [&](auto examples) {
    const Tensor chunk = numbers.take(examples, DType::kI64, shape);
    for (std::int64_t i = 0; const std::int64_t number : chunk.values<std::int64_t>()) {
      const std::int64_t example = examples[i++ / element_count(shape)];
      const std::int64_t label = with_context([&] { return numbers.place(example); },
                                              [&] { return known.label(std::to_string(number)); });
      labels.append(std::as_bytes(std::span(&label, 1)));
    }
  });
  return {{DType::kI64, numbers.array().shape(), std::move(labels).finish(), std::endian::native},
          numbers.place(),
          0};
}

}  // namespace

ArrayColumn open_target(const ListedArray& listed, const ArrayColumn& first,
                        std::vector<std::string>& classes) {
  ArrayColumn target(listed.open(), listed.place, 0);
  const auto is_number = [](const std::string& name) { return Classes::number(name).has_value(); };
  if (target.array().is_text) {
    target = label_text(target, classes);
  } else if (!classes.empty() && std::ranges::all_of(classes, is_number)) {
    target = label_numbers(target, Classes({}, classes));
  }
  const Shape& shape = target.array().shape();
  const bool follows = shape[0] != first.size() && first.axis() < shape.size() &&
                       shape[first.axis()] == first.size();
  return {target.array(), listed.place, follows ? first.axis() : 0};
}

}  // namespace spool::data
