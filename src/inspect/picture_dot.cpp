// A picture in Graphviz's language. Every text goes through `text`, into a label like HTML.
#include <algorithm>
#include <map>
#include <set>

#include "core/markup.hpp"
#include "inspect/picture.hpp"

namespace spool {
namespace {

using Kind = Picture::Kind;
using Role = Picture::Arrow::Role;

constexpr std::size_t kLineWidth = 56;
constexpr const char* kFaint = "#667085";

struct Colours {
  const char* fill;
  const char* line;
};

/// In the order of the kinds.
constexpr std::array<Colours, 9> kColours{{{"#cfe3ff", "#3b73c4"},
                                           {"#e6d7ff", "#7f56c9"},
                                           {"#d3f2d9", "#3d9354"},
                                           {"#ffe5c2", "#c97a16"},
                                           {"#e8eaee", "#7b8494"},
                                           {"#ffd6dc", "#c5455a"},
                                           {"#fff3b0", "#a58a00"},
                                           {"#ffffff", "#344054"},
                                           {"#ffffff", "#98a2b3"}}};

/// Without its middle, if it is far too long to read. It is cut between characters.
std::string shortened(std::string_view name) {
  constexpr std::size_t kKept = 50;
  if (name.size() <= 2 * kKept + 3) return std::string(name);
  const auto character_at = [&](std::size_t at) {
    for (const std::size_t least = at - 3; at > least && (name[at] & 0xc0) == 0x80;) --at;
    return at;
  };
  return fmt::format("{}…{}", name.substr(0, character_at(kKept)),
                     name.substr(character_at(name.size() - kKept)));
}

/// Graphviz refuses an empty element, and gives a meaning to what follows a backslash.
std::string text(std::string_view plain) {
  std::string escaped = plain.empty() ? " " : "";
  for (const char letter : escape_markup(shortened(plain)))
    escaped.append(letter == '\\' ? 2 : 1, letter);
  return escaped;
}

std::string faint(std::string_view plain) {
  return fmt::format(R"(<font color="{}" point-size="9">{}</font>)", kFaint, text(plain));
}

std::string row(const std::string& cell) {
  return fmt::format("\n    <tr><td align=\"left\">{}</td></tr>", cell);
}

std::string plain_table(const std::string& rows) {
  return fmt::format(R"(<table border="0" cellspacing="0" cellpadding="2">{}</table>)", rows);
}

/// The path that all the nodes' names begin with, if it is worth a line of its own.
std::string_view shared_path(const Picture::Box& box) {
  if (box.nodes.empty()) return {};
  std::string_view path = box.nodes[0].name;
  for (const Picture::Node& node : box.nodes) {
    const auto differs = std::ranges::mismatch(path, node.name).in1;
    path = path.substr(0, static_cast<std::size_t>(differs - path.begin()));
  }
  path = path.substr(0, path.rfind('/') + 1);
  return path.size() > 1 ? path : std::string_view();
}

/// The names, several to a line. Exporters put the operator in a name, and others get it added.
std::vector<std::string> node_lines(const Picture::Box& box) {
  const std::size_t skipped = shared_path(box).size();
  std::vector<std::string> lines;
  for (const auto& [name, op_type] : box.nodes) {
    std::string item = name.substr(skipped);
    if (op_type != box.title && item.find(op_type) == std::string::npos)
      item += fmt::format(" ({})", op_type);
    if (!lines.empty()) lines.back() += ",";
    if (lines.empty() || lines.back().size() + item.size() >= kLineWidth) {
      lines.push_back(item);
    } else {
      lines.back() += " " + item;
    }
  }
  return lines;
}

std::string table_of(const Picture::Box& box) {
  const Colours colours = kColours[static_cast<std::size_t>(box.kind)];
  std::string rows = fmt::format(
      R"(<tr><td align="left" cellpadding="4" bgcolor="{}"><font point-size="12"><b>{}</b></font>{}</td></tr>)",
      colours.fill, text(box.title), box.detail.empty() ? "" : "&#160;&#160;" + text(box.detail));
  if (!shared_path(box).empty()) rows += row(faint(shared_path(box)));
  for (const std::string& line : node_lines(box)) rows += row(text(line));
  if (!box.notes.empty() && !box.nodes.empty()) rows += "<hr/>";
  for (const std::string& note : box.notes) rows += row(faint(note));
  return fmt::format(
      R"(<table border="1" cellborder="0" cellspacing="0" cellpadding="3" color="{}" bgcolor="white">{}</table>)",
      colours.line, rows);
}

/// The nodes' whole names, to hover over and to search for. Graphviz escapes a tooltip less surely
/// than a label, so it has only those that need no escaping.
std::string tooltip_of(const Picture::Box& box) {
  constexpr std::size_t kLongest = 8000;  // Graphviz refuses a string of twice that.
  std::string names;
  for (const Picture::Node& node : box.nodes) {
    if (text(node.name) == node.name && names.size() < kLongest)
      names += (names.empty() ? "" : "\\n") + node.name;
  }
  return names.empty() ? " " : names;
}

std::string attributes_of(const Picture::Box& box) {
  if (box.kind != Kind::kPort && box.kind != Kind::kElsewhere)
    return fmt::format(R"(tooltip="{}", label=<{}>)", tooltip_of(box), table_of(box));
  std::string rows = row(fmt::format("<b>{}</b>", text(box.title)));
  for (const std::string& note : box.notes) rows += row(faint(note));
  return fmt::format(
      R"(shape=box, style="rounded{}", margin="0.1,0.03", height=0.3, color="{}", label=<{}>)",
      box.kind == Kind::kPort ? "" : ",dashed", kColours[static_cast<std::size_t>(box.kind)].line,
      plain_table(rows));
}

/// The boxes and regions that are directly in a region. One with no box at any depth is left out.
std::string contents_of(const Picture& picture, std::optional<std::size_t> region) {
  std::string dot;
  for (std::size_t i = 0; i < picture.boxes.size(); ++i) {
    if (picture.boxes[i].region == region)
      dot += fmt::format("  box{} [{}];\n", i, attributes_of(picture.boxes[i]));
  }
  for (std::size_t i = 0; i < picture.regions.size(); ++i) {
    const std::string inside = picture.regions[i].parent == region ? contents_of(picture, i) : "";
    if (inside.empty()) continue;
    const Colours colours = kColours[static_cast<std::size_t>(Kind::kControl)];
    dot += fmt::format(
        "  subgraph cluster{} {{\n"
        "  graph [label=<<b>{}</b>>, fontsize=12, labeljust=l, style=\"rounded,dashed\", "
        "color=\"{}\", bgcolor=\"#fffdf2\"];\n{}  }}\n",
        i, text(picture.regions[i].title), colours.line, inside);
  }
  return dot;
}

/// A port says already what leaves or enters it, and a box the path that its values' names share.
std::string label_of(const Picture& picture, const Picture::Arrow& arrow) {
  std::string_view name = arrow.name;
  const std::string_view path = shared_path(picture.boxes[arrow.from]);
  if (name.starts_with(path)) name.remove_prefix(path.size());
  std::string rows;
  for (const std::string& line : {name.empty() ? "" : text(name), faint(arrow.type)}) {
    if (!line.empty()) rows += row(line);
  }
  return plain_table(rows);
}

std::string arrows_of(const Picture& picture) {
  std::string dot;
  std::set<Picture::Arrow> drawn;
  // A value is told of once, on the arrow to its first reader.
  std::set<std::tuple<std::size_t, std::string, std::string>> told;
  for (const Picture::Arrow& arrow : picture.arrows) {
    if (!drawn.insert(arrow).second) continue;
    std::vector<std::string> attributes;
    const bool has_port = picture.boxes[arrow.from].kind == Kind::kPort ||
                          picture.boxes[arrow.to].kind == Kind::kPort;
    if (arrow.role == Role::kCarried) {
      attributes.emplace_back(
          R"(constraint=false, color="#a58a00", fontcolor="#a58a00", label=" next iteration")");
    } else if (!has_port && !(arrow.name + arrow.type).empty() &&
               told.emplace(arrow.from, arrow.name, arrow.type).second) {
      attributes.push_back(fmt::format("label=<{}>", label_of(picture, arrow)));
    }
    if (arrow.role == Role::kControl) attributes.emplace_back("style=dashed");
    dot += fmt::format("  box{} -> box{} [{}];\n", arrow.from, arrow.to,
                       join(attributes, std::identity()));
  }
  return dot;
}

}  // namespace

/// The fonts of boxes are whole pixels at 96 dpi. Graphviz measures others too narrow for a
/// browser.
std::string to_dot(const Picture& picture) {
  // To place and route a large one well would take Graphviz minutes.
  constexpr std::size_t kLarge = 300;
  const char* effort =
      picture.boxes.size() > kLarge ? ", splines=line, nslimit=1, nslimit1=1, mclimit=0.1" : "";
  return fmt::format(
      "digraph spool {{\n"
      "  graph [fontname=\"{0}\", fontsize=14, labelloc=t, label=<{1}<br/> >, pad=0.2, "
      "ranksep=0.25, nodesep=0.3{2}];\n"
      "  node [fontname=\"{0}\", fontsize=10.5, shape=plain];\n"
      "  edge [fontname=\"{0}\", fontsize=9, color=\"#475467\", arrowsize=0.7];\n"
      "{3}{4}}}\n",
      "Helvetica", text(picture.title), effort, contents_of(picture, std::nullopt),
      arrows_of(picture));
}

}  // namespace spool
