#include "data/table_dataset.hpp"

#include <numeric>

#include "core/checked.hpp"
#include "core/limits.hpp"
#include "core/scalar.hpp"
#include "data/examples.hpp"
#include "data/gzip.hpp"
#include "data/scaling.hpp"
#include "data/spill.hpp"
#include "data/table_rows.hpp"

namespace spool::data {
namespace {

class TableDataset final : public Dataset {
 public:
  TableDataset(std::string file, const Layout& layout, Selection selection, Targets targets,
               const Preparation& preparation)
      : file_(std::move(file)),
        selection_(std::move(selection)),
        targets_(targets),
        preparation_(preparation) {
    resolve_columns();
    if (needs_moments(preparation)) standardize(layout, preparation);
    preparation_.standardize = preparation_.is_validation = false;

    RowParser parser(file_, layout, selection_, targets, preparation);
    Spill spill;
    stride_ = words_of(selection_);
    std::vector<Word> words(stride_);
    for (; parser.next(words.data()); ++size_)
      with_context(file_, [&] { spill.append(std::as_bytes(std::span(words))); });
    examples_ = std::move(spill).finish();
    are_whole_ = parser.are_targets_whole();
    resolve_classes(parser.names());
  }

  std::int64_t size() const override { return size_; }

  Batch take(std::span<const std::int64_t> examples) const override {
    check_limit(Limit::kMemory,
                byte_size(DType::kI64, {std::ssize(examples), static_cast<std::int64_t>(stride_)}),
                "the batch");
    Batch batch{{}, targets(examples)};
    std::size_t offset = 1 + selection_.targets.size();
    for (const TableInput& input : selection_.inputs) {
      Shape shape{std::ssize(examples)};
      for (const std::int64_t size : input.shape) shape.push_back(size);
      Tensor tensor = Tensor::uninitialized(input.port.dtype, shape);
      const std::size_t bytes = byte_size(input.port.dtype, input.shape);
      for (std::size_t i = 0; i < examples.size(); ++i) {
        std::memcpy(tensor.mutable_bytes() + i * bytes, words(examples[i]) + offset, bytes);
      }
      batch.inputs.push_back({input.port.name, std::move(tensor)});
      offset += words_of(input);
    }
    return batch;
  }

  Tensor targets(std::span<const std::int64_t> examples) const override {
    const std::int64_t count = std::ssize(selection_.targets);
    Shape shape{std::ssize(examples)};
    if (count != 1) shape.push_back(count);
    const DType dtype =
        targets_ == Targets::kLabels || !labels_.empty() ? DType::kI64 : DType::kF64;
    Tensor tensor = Tensor::uninitialized(dtype, shape);
    for (std::int64_t i = 0; i < tensor.count(); ++i) {
      const Word word = words(examples[i / count])[1 + i % count];
      store(dtype, tensor.mutable_bytes(), i,
            labels_.empty() ? Scalar::from_bits(word) : Scalar::of_integer(dtype, labels_[word]));
    }
    return are_whole_ ? convert(tensor, DType::kI64) : tensor;
  }

  std::string place(std::int64_t example) const override {
    const std::int64_t row = *words(example);
    if (selection_.targets.size() == 1) return place_of(file_, row, selection_.targets[0]);
    return fmt::format("{}, row {}, columns {}", file_, row, quote_names(selection_.targets));
  }

  Preparation preparation() const override { return preparation_; }

 private:
  const Word* words(std::int64_t example) const {
    check_examples({&example, 1}, size_);
    return reinterpret_cast<const Word*>(examples_.bytes.data()) + example * stride_;
  }

  void resolve_columns() {
    preparation_.target.clear();
    for (const Column& column : selection_.targets) preparation_.target.push_back(column.name);
    if (!preparation_.columns.empty()) return;
    std::map<std::size_t, std::string> in_file_order;
    for (const TableInput& input : selection_.inputs) {
      for (const Feature& feature : input.features)
        in_file_order[feature.column.cell] = feature.column.name;
    }
    for (auto& [cell, name] : in_file_order) preparation_.columns.push_back(std::move(name));
  }

  /// Reads the table once more, unscaled and unrounded. The columns of integer inputs stay as they
  /// are.
  void standardize(const Layout& layout, const Preparation& given) {
    Selection plain = selection_;
    std::erase_if(plain.inputs,
                  [](const TableInput& input) { return !is_float(input.port.dtype); });
    if (plain.inputs.empty()) fail("{} cannot be standardized: no input takes floats", file_);
    std::map<std::string, Moments> by_key;
    std::vector<Moments*> by_word;
    for (TableInput& input : plain.inputs) {
      input.port.dtype = DType::kF64;
      for (Feature& feature : input.features) {
        feature = {feature.column};
        by_word.push_back(&by_key[feature.column.key]);
      }
    }
    std::vector<Word> words(words_of(plain));
    const std::span features = std::span(words).last(by_word.size());
    for (RowParser parser(file_, layout, plain, targets_, given); parser.next(words.data());) {
      for (std::size_t i = 0; i < features.size(); ++i)
        by_word[i]->add(std::bit_cast<double>(features[i]));
    }
    std::vector<Moments> moments;
    for (const std::string& name : preparation_.columns)
      moments.push_back(by_key[column_key(name)]);
    fill_scale(moments, preparation_.mean, preparation_.std);
    std::vector<Port> ports;
    for (const TableInput& input : selection_.inputs) ports.push_back(input.port);
    selection_ = with_context(file_, [&] { return select_examples(layout, ports, preparation_); });
  }

  void resolve_classes(std::span<const std::string> names) {
    std::vector<std::string>& classes = preparation_.classes;
    labels_.resize(names.size());
    std::iota(labels_.begin(), labels_.end(), 0);
    if (!classes.empty()) return;
    classes.assign(names.begin(), names.end());
    std::ranges::sort(classes);
    for (std::size_t i = 0; i < names.size(); ++i) {
      labels_[i] = std::ranges::lower_bound(classes, names[i]) - classes.begin();
    }
  }

  std::string file_;  ///< Quoted.
  Selection selection_;
  Targets targets_;
  Preparation preparation_;
  /// Of the classes' numbers. Empty if the targets are not names.
  std::vector<std::int64_t> labels_;
  std::size_t stride_ = 0;  ///< In words.
  std::int64_t size_ = 0;
  bool are_whole_ = false;  ///< The targets.
  SharedBytes examples_;
};

/// Without `targets`, for the one input alone.
SharedDataset read_table(const std::filesystem::path& path, std::span<const Port> inputs,
                         std::optional<Targets> targets, Preparation preparation) {
  const std::string file = quote(path.string());
  const SharedBytes bytes = map_unzipped(path);
  const Text text = with_context(file, [&] { return decode_text(bytes); });
  Layout layout;
  Selection selection = with_context(file, [&] {
    std::int64_t needed = targets ? 1 : 0;
    for (const Port& input : inputs) needed = checked_add(needed, columns_needed(input));
    layout = find_layout(text.utf8, preparation, needed);
    for (std::vector<std::string>* names : {&preparation.target, &preparation.columns})
      *names = split_lists(*names, layout);
    if (!targets) preparation.standardize = false;
    return targets ? select_examples(layout, inputs, preparation)
                   : select_input(layout, inputs[0], preparation);
  });
  return std::make_shared<TableDataset>(file, layout, std::move(selection),
                                        targets.value_or(Targets::kNumbers), preparation);
}

}  // namespace

SharedDataset open_table(const std::filesystem::path& path, std::span<const Port> inputs,
                         Targets targets, const Preparation& preparation) {
  return read_table(path, inputs, targets, preparation);
}

Tensor read_table_input(const std::filesystem::path& path, const Port& input,
                        const Preparation& preparation) {
  const SharedDataset table = read_table(path, {&input, 1}, std::nullopt, preparation);
  return table->take(all_examples(table->size())).inputs[0].tensor;
}

}  // namespace spool::data
