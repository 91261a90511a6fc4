#include "onnx/problems.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "graph/trace.hpp"

namespace spool::onnx {
namespace {

/// An input with more elements than this is data, and not a setting to compile for.
constexpr std::int64_t kMostBoundElements = 64;
constexpr std::size_t kNamesShown = 3;

}  // namespace

void Problems::record(const std::string& kind, const std::string& name, const std::string& why) {
  const auto [place, is_new] = places_.try_emplace({kind, why}, entries_.size());
  if (is_new) entries_.push_back({kind, why, {}});
  if (named_.emplace(place->second, name).second) entries_[place->second].names.push_back(name);
}

void Problems::add(const std::string& kind, const std::string& name, const std::string& why) {
  is_hopeless_ = true;
  record(kind, name, why);
}

void Problems::add_unsupported(const std::string& op_type, const std::string& name) {
  std::string why = "the operator is not supported";
  if (op_type.starts_with("ai.onnx.ml.")) why = "the domain ai.onnx.ml is not supported";
  if (op_type.starts_with("String") || op_type == "RegexFullMatch")
    why = "strings are not supported";
  if (op_type.starts_with("com.microsoft.nchwc.") || op_type == "com.microsoft.QLinearConv")
    why = "it is in ONNX Runtime's own layout; use the model from before ORT_ENABLE_ALL";
  add(op_type, name, why);
}

void Problems::add_unbound(const std::string& kind, const std::string& name,
                           const std::string& why) {
  record(kind, name, why);
}

void Problems::add_rankless(const std::string& input) {
  needs_.inputs.insert(input);
  record("input", input, "the model does not say how many axes it has");
}

void Problems::need(const Value& value) {
  need_all({value}, {},
           fmt::format("the elements of {} must be known when compiling", quote(value.name())));
}

void Problems::need(const Size& size, const std::string& why) {
  Symbols symbols;
  symbols.add(size);
  need_all({}, std::move(symbols), why);
}

void Problems::need_all(Values values, Symbols symbols, const std::string& why) {
  std::set<std::string> free;
  for (const Value& input : inputs_) {
    for (const Size& size : input.sizes()) free.insert(size.symbol_name().value_or(""));
  }
  const auto depends_on_data = [&] { fail("{}, and that depends on the model's data", why); };

  std::set<std::string> constants;
  std::set<std::string> followed;
  do {
    for (const Node* node : in_order(std::exchange(values, {}))) {
      const bool is_setting = std::ranges::count(inputs_, node->result()) > 0 &&
                              !surely_less(kMostBoundElements, node->types[0].count()) &&
                              (node->types[0].is_static() || node->types[0].rank() == 1);
      if (is_setting) constants.insert(node->names[0]);
      if (!is_setting && (node->is(kInput) || node->is(kGlobal))) depends_on_data();
      if (!is_setting) add_symbols(*node, symbols);
    }
    for (const std::string& symbol : symbols.names) {
      if (free.contains(symbol) || !followed.insert(symbol).second) continue;
      if (const Value definition = Trace::definition(symbol)) values.push_back(definition);
    }
  } while (!values.empty());

  std::vector<std::string> causes;
  for (const std::string& name : constants) causes.push_back("the input " + quote(name));
  for (const std::string& symbol : symbols.names) {
    if (!free.contains(symbol)) continue;
    needs_.dims.insert(symbol);
    causes.push_back("the free size " + quote(symbol));
  }
  if (causes.empty()) depends_on_data();
  needs_.constants.merge(constants);
  throw Unbound(fmt::format("{}, and that depends on {}", why, join(causes, std::identity())));
}

void Problems::refuse_any() const {
  if (entries_.empty()) return;
  std::string text = entries_.size() > 1 ? fmt::format("it has {} problems:", entries_.size()) : "";
  for (const auto& [kind, why, names] : entries_) {
    const std::size_t shown = std::min(names.size(), kNamesShown);
    text += fmt::format(
        "{}{} {}{}: {}", entries_.size() > 1 ? "\n  " : "", printable(kind),
        join(std::span(names).first(shown), quote),
        shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "", why);
  }
  if (is_hopeless_) throw Error(text);
  NeedsBinding refusal(text);
  refusal.constants = needs_.constants;
  refusal.dims = needs_.dims;
  refusal.inputs = needs_.inputs;
  throw refusal;
}

}  // namespace spool::onnx
