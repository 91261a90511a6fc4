// A model or a tape's function as boxes and arrows. docs/graph.md shows one.
#pragma once

#include <spool/graph.hpp>

#include <optional>
#include <span>

#include "onnx/model.hpp"
#include "tape/program.hpp"

namespace spool {

/// Plain data. Its texts are as the model has them, and nothing is escaped until it is printed.
struct Picture {
  /// What decides a box's colour and shape.
  enum class Kind : std::uint8_t {
    kProduct,
    kAttention,
    kElementwise,
    kReduction,
    kMovement,
    kUpdate,
    kControl,
    kPort,
    kElsewhere,  ///< Stands for a box that is left out.
  };

  struct Node {
    std::string name;
    std::string op_type{};  ///< ONNX's, where that is known.
  };

  struct Box {
    Kind kind;
    std::string title;
    std::string detail{};              ///< Follows the title: the operators of an expression.
    std::vector<Node> nodes{};         ///< Those of the model that it computes.
    std::vector<std::string> notes{};  ///< The weights that it reads or writes, or a port's type.
    std::optional<std::size_t> region{};

    /// Adds a note, unless it is there.
    void note(std::string text);
  };

  struct Arrow {
    enum class Role : std::uint8_t {
      kValue,
      kCarried,  ///< To a loop's next iteration.
      kControl,  ///< A condition, a count or a size.
    };

    std::size_t from;
    std::size_t to;
    std::string name{};
    std::string type{};
    Role role = Role::kValue;

    auto operator<=>(const Arrow&) const = default;
  };

  /// The body of a loop, or one side of a branch.
  struct Region {
    std::string title;
    std::optional<std::size_t> parent{};  ///< An earlier one.
  };

  std::size_t add(Box box);

  std::string title{};
  std::vector<Box> boxes{};
  std::vector<Arrow> arrows{};
  std::vector<Region> regions{};
};

/// The kind of a box that runs this primitive.
Picture::Kind kind_of(const Primitive& primitive);

/// A box for each node of the model, from which `graph` was imported, that computes a tensor at run
/// time. What depends only on weights is folded into its readers, and arithmetic on shapes into the
/// types.
Picture picture_of(const Graph& graph, const onnx::Model& model);

/// A box for each launch, call, branch and list instruction of the function.
Picture picture_of(const tape::Program& program, std::size_t function);

/// A tape names only the last node of a pattern that became one primitive, and none that became a
/// view. This gives each of those, which `imported` has, to the kernels that it leads to.
void add_absorbed_nodes(Picture& compiled, const Picture& imported);

/// The boxes with a node that matches any of the patterns, and stubs for their neighbours. Refuses
/// a pattern that matches none, with the nearest names.
Picture part_of(const Picture& whole, std::span<const std::string> patterns);

/// In Graphviz's language.
std::string to_dot(const Picture& picture);

}  // namespace spool
