#include "vm/names.hpp"

#include <algorithm>
#include <charconv>

#include "core/nearest.hpp"
#include "primitives/fused.hpp"
#include "vm/holders.hpp"

namespace spool::vm {
namespace {

using tape::Opcode;
using tape::Place;
using Sites = std::set<Site>;
using SitesByName = std::map<std::string, Sites, std::less<>>;

SitesByName node_sites(const tape::Program& program) {
  SitesByName sites;
  for (std::size_t function = 0; function < program.functions.size(); ++function) {
    std::map<std::string, std::size_t> last;
    const std::vector<tape::Instruction>& code = program.functions[function].code;
    for (std::size_t offset = 0; offset < code.size(); ++offset) {
      if (code[offset].opcode != Opcode::kLaunch) continue;
      for (const std::string& node : nodes_of(program.kernels[code[offset].target]))
        last[node] = offset;
    }
    for (const auto& [node, offset] : last) sites[node].insert({function, offset, true});
  }
  return sites;
}

/// Where the values of one function are written. Of several ways to one value, only the best count:
/// the value as it is before a transposition of it, and a launch before the moves that lead to it.
void add_value_sites(const tape::Program& program, std::size_t function, SitesByName& sites) {
  const tape::Function& source = program.functions[function];
  const Writers writers(source);
  std::map<std::string_view, std::map<std::pair<bool, bool>, Sites>> ways;
  for (const Holder& holder : holders_in(program, source)) {
    if (!holder.order || holder.place.space != Place::Space::kRegister) continue;
    for (const std::size_t offset : writers.of(holder.place)) {
      const Opcode opcode = source.code[offset].opcode;
      // An observer hears nothing more of a `call` once the callee has begun.
      const Site site = opcode == Opcode::kCall ? Site{function, offset + 1, false}
                                                : Site{function, offset, true};
      ways[holder.name][{!holder.form.empty(), opcode != Opcode::kLaunch}].insert(site);
    }
  }
  for (const tape::Port& input : source.signature.inputs) ways.erase(input.name);
  for (auto& [name, ranked] : ways) sites[std::string(name)].merge(ranked.begin()->second);
}

SitesByName value_sites(const tape::Program& program) {
  SitesByName sites;
  for (std::size_t function = 0; function < program.functions.size(); ++function)
    add_value_sites(program, function, sites);
  return sites;
}

/// Before the first instruction of each function for which `is_chosen` holds.
template <class IsChosen>
Sites starts(const tape::Program& program, IsChosen is_chosen) {
  Sites sites;
  for (std::size_t function = 0; function < program.functions.size(); ++function) {
    if (is_chosen(program.functions[function].signature)) sites.insert({function, 0, false});
  }
  return sites;
}

Sites function_sites(const tape::Program& program, std::string_view name) {
  return starts(program, [&](const tape::Signature& each) { return each.name == name; });
}

/// Of "function:offset"; none for any other text.
Sites offset_sites(const tape::Program& program, std::string_view where) {
  const std::size_t colon = where.rfind(':');
  if (colon == std::string_view::npos) return {};
  const Sites start = function_sites(program, where.substr(0, colon));
  const char* const end = where.data() + where.size();
  std::size_t offset = 0;
  const auto [stop, error] = std::from_chars(where.data() + colon + 1, end, offset);
  if (start.empty() || error != std::errc() || stop != end) return {};
  const std::size_t function = start.begin()->function;
  const std::size_t count = program.functions[function].code.size();
  if (offset >= count) {
    fail("function {} has the offsets 0 to {}, and not {}", quote(where.substr(0, colon)),
         count - 1, offset);
  }
  return {{function, offset, false}};
}

std::vector<std::string> sorted(std::set<std::string> names) {
  names.erase("");
  return {names.begin(), names.end()};
}

}  // namespace

std::set<Site> find_sites(const tape::Program& program, std::string_view where) {
  const SitesByName nodes = node_sites(program);
  if (const auto node = nodes.find(where); node != nodes.end()) return node->second;

  const SitesByName values = value_sites(program);
  Sites sites = starts(program, [&](const tape::Signature& each) {
    return std::ranges::count(each.inputs, where, &tape::Port::name) > 0;
  });
  if (const auto value = values.find(where); value != values.end())
    sites.insert(value->second.begin(), value->second.end());
  if (sites.empty()) sites = function_sites(program, where);
  if (sites.empty()) sites = offset_sites(program, where);
  if (!sites.empty()) return sites;

  for (const SitesByName* named : {&nodes, &values}) {
    for (const auto& [name, own] : *named) {
      if (matches(where, name)) sites.insert(own.begin(), own.end());
    }
  }
  if (!sites.empty()) return sites;
  if (std::ranges::binary_search(tensor_names(program), where))
    fail("no instruction computes {}, which the tape holds from the start", quote(where));
  fail(
      "the tape has no node, value or function {}; {}. A node that only reshapes, or that was "
      "folded or merged, has no launch to stop at unless the model is compiled to keep its result",
      quote(where), nearest_names(where, site_names(program)));
}

std::vector<std::string> nodes_of(const Kernel& kernel) {
  std::vector<std::string> nodes;
  const auto add = [&](const std::string& node) {
    if (!node.empty() && std::ranges::find(nodes, node) == nodes.end()) nodes.push_back(node);
  };
  if (primitives::has_epilogue(kernel)) add(kernel.source);
  if (const Expression* expression = primitives::expression_of(kernel)) {
    for (const Step& step : expression->steps) add(step.source);
  }
  add(kernel.source);
  return nodes;
}

std::string_view loop_remark(const tape::Function& function, std::size_t offset, Place place) {
  if (place.space != Place::Space::kRegister) return {};
  const std::span code(function.code);
  const auto moves_to_it = [&](const tape::Instruction& each) {
    return each.opcode == Opcode::kMove && std::ranges::count(each.tensor_results, place) > 0;
  };
  for (std::size_t end = offset; end < code.size(); ++end) {
    const std::size_t start = code[end].target;
    if (code[end].opcode == Opcode::kBranch && start <= offset &&
        std::ranges::any_of(code.first(start), moves_to_it) &&
        std::ranges::any_of(code.subspan(start, end - start), moves_to_it))
      return " (so far)";
  }
  return {};
}

Tensor find_tensor(const Moment& now, std::string_view name, std::size_t out) {
  bool is_to_come = false;
  for (; out < now.depth(); ++out) {
    const tape::Function& function = now.function(out);
    const Writers writers(function);
    const std::vector<Holder> holders = find_holders(now.program(), function, name);
    // Of several registers, as those of two branches, the one that was written last.
    const auto written_at = [&](const Holder& holder) {
      const std::vector<std::size_t>& all = writers.of(holder.place);
      const auto next = std::ranges::upper_bound(all, now.offset(out));
      return next == all.begin() ? 0 : *std::prev(next);
    };
    std::multimap<std::size_t, const Holder*, std::greater<>> newest;
    for (const Holder& holder : holders) newest.emplace(written_at(holder), &holder);
    for (const auto& [offset, holder] : newest) {
      if (const std::optional<Tensor> held = now.read(holder->place, out))
        return holder->restored(*held);
    }
    const std::vector<tape::Port>& ports = function.signature.outputs;
    const auto port = std::ranges::find(ports, name, &tape::Port::name);
    if (port != ports.end() && now.instruction(out).opcode == Opcode::kReturn &&
        !is_stored(now.program(), name)) {
      const auto number = static_cast<std::size_t>(port - ports.begin());
      if (auto result = now.read(now.instruction(out).tensors[number].place, out)) return *result;
    }
    is_to_come = is_to_come || !holders.empty() || port != ports.end();
  }
  if (const std::optional<Tensor> stored = read_stored(now, name)) return *stored;
  if (is_to_come) fail("{} is not computed yet", quote(name));
  for (const tape::Function& function : now.program().functions) {
    if (find_holders(now.program(), function, name).empty()) continue;
    fail("{} is a value of function {}, which has no frame from here outward", quote(name),
         quote(function.signature.name));
  }
  fail("{}", why_not_held(now.program(), name, "value"));
}

std::vector<std::string> site_names(const tape::Program& program) {
  std::set<std::string> names;
  for (const SitesByName& named : {node_sites(program), value_sites(program)}) {
    for (const auto& [name, sites] : named) names.insert(name);
  }
  for (const tape::Function& function : program.functions) {
    names.insert(function.signature.name);
    for (const tape::Port& input : function.signature.inputs) names.insert(input.name);
  }
  return sorted(std::move(names));
}

std::vector<std::string> tensor_names(const tape::Program& program) {
  std::set<std::string> names;
  const auto add = [&](const std::vector<Holder>& holders) {
    for (const Holder& holder : holders) {
      if (holder.order) names.emplace(holder.name);
    }
  };
  add(constant_holders(program));
  for (const tape::Function& function : program.functions) {
    add(holders_in(program, function));
    for (const tape::Port& output : function.signature.outputs) names.insert(output.name);
  }
  for (const tape::Stored& global : program.globals) names.insert(global.name);
  return sorted(std::move(names));
}

}  // namespace spool::vm
