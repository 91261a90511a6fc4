#include "inspect/picture.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/nearest.hpp"
#include "core/text.hpp"
#include "primitives/backward.hpp"

namespace spool {
namespace {

using Kind = Picture::Kind;

/// Whether each box has a node that matches, or the gradient of one.
std::vector<bool> choose(const Picture& picture, std::span<const std::string> patterns) {
  std::vector<bool> chosen(picture.boxes.size());
  for (const std::string& pattern : patterns) {
    std::set<std::string> others;
    bool is_used = false;
    for (std::size_t box = 0; box < chosen.size(); ++box) {
      for (const Picture::Node& node : picture.boxes[box].nodes) {
        if (matches(pattern, node.name) || matches(pattern, forward_source(node.name))) {
          chosen[box] = is_used = true;
        } else {
          others.insert(node.name);
        }
      }
    }
    if (is_used) continue;
    fail("no node matches {}; {}", quote(pattern),
         nearest_names(pattern, std::vector(others.begin(), others.end())));
  }
  return chosen;
}

}  // namespace

void Picture::Box::note(std::string text) {
  if (std::ranges::count(notes, text) == 0) notes.push_back(std::move(text));
}

std::size_t Picture::add(Box box) {
  boxes.push_back(std::move(box));
  return boxes.size() - 1;
}

Kind kind_of(const Primitive& primitive) {
  using namespace primitives;  // NOLINT(google-build-using-namespace)
  const auto is_among = [&](std::initializer_list<const Primitive*> some) {
    return std::ranges::count(some, &primitive) > 0;
  };
  if (is_among({&kMatmul, &kMatmulInteger, &kMatmulBlocks, &kConv, &kConvWeightGrad}))
    return Kind::kProduct;
  if (is_among({&kAttention, &kAttentionGrad})) return Kind::kAttention;
  if (is_among({&kMap, &kPhilox})) return Kind::kElementwise;
  if (is_among({&kCopy, &kConcat, &kPad, &kGather, &kScatter})) return Kind::kMovement;
  return is_among({&kAdam}) ? Kind::kUpdate : Kind::kReduction;
}

void add_absorbed_nodes(Picture& compiled, const Picture& imported) {
  std::map<std::string, std::size_t> box_of;
  for (std::size_t box = 0; box < imported.boxes.size(); ++box) {
    for (const Picture::Node& node : imported.boxes[box].nodes) box_of.emplace(node.name, box);
  }
  std::set<std::string> named;
  for (const Picture::Box& box : compiled.boxes) {
    for (const Picture::Node& node : box.nodes) named.insert(node.name);
  }
  // For each node, those just before it that no kernel names.
  std::vector<std::vector<std::size_t>> absorbs(imported.boxes.size());
  for (const Picture::Arrow& arrow : imported.arrows) {
    const Picture::Box& from = imported.boxes[arrow.from];
    if (arrow.role == Picture::Arrow::Role::kValue && from.kind != Kind::kControl &&
        !from.nodes.empty() && !named.contains(from.nodes[0].name))
      absorbs[arrow.to].push_back(arrow.from);
  }

  for (Picture::Box& box : compiled.boxes) {
    std::vector<std::size_t> waiting;
    std::erase_if(box.nodes, [&](const Picture::Node& node) {
      if (box_of.contains(node.name)) waiting.push_back(box_of.at(node.name));
      return box_of.contains(node.name);
    });
    std::set<std::size_t> all;
    while (!waiting.empty()) {
      const std::size_t next = waiting.back();
      waiting.pop_back();
      if (all.insert(next).second) std::ranges::copy(absorbs[next], std::back_inserter(waiting));
    }
    for (const std::size_t each : all) box.nodes.push_back(imported.boxes[each].nodes[0]);
  }
}

Picture part_of(const Picture& whole, std::span<const std::string> patterns) {
  const std::vector<bool> chosen = choose(whole, patterns);
  Picture part{.regions = whole.regions};
  std::map<std::size_t, std::size_t> kept;
  for (std::size_t box = 0; box < chosen.size(); ++box) {
    if (chosen[box]) kept[box] = part.add(whole.boxes[box]);
  }
  part.title = fmt::format("{}, only {}", whole.title, join(patterns, std::identity()));

  // One stub takes all that leaves a box, lest its many readers crowd the picture.
  std::map<std::size_t, std::size_t> exits;
  for (Picture::Arrow arrow : whole.arrows) {
    if (!chosen[arrow.from] && !chosen[arrow.to]) continue;
    const auto end = [&](std::size_t box, std::map<std::size_t, std::size_t>& stubs) {
      if (chosen[box]) return kept.at(box);
      const Picture::Box& other = whole.boxes[box];
      const bool is_port = other.kind == Kind::kPort;
      const auto [stub, is_new] = is_port ? kept.try_emplace(box) : stubs.try_emplace(arrow.from);
      if (is_new) stub->second = part.add(is_port ? other : Picture::Box{Kind::kElsewhere, "…"});
      return stub->second;
    };
    const std::size_t to = end(arrow.to, exits);
    arrow.from = end(arrow.from, kept);
    arrow.to = to;
    part.arrows.push_back(std::move(arrow));
  }
  return part;
}

}  // namespace spool
