// The picture of a tape's function. Its arrows come from what each read may see, along every path
// of the code, so they are right for a function that uses its registers again too.
#include <algorithm>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "inspect/picture.hpp"
#include "inspect/picture_types.hpp"
#include "inspect/profile_labels.hpp"
#include "primitives/fused.hpp"
#include "primitives/reach.hpp"
#include "vm/names.hpp"

namespace spool {
namespace {

using tape::Instruction;
using tape::Opcode;
using tape::Place;
using Kind = Picture::Kind;
using Role = Picture::Arrow::Role;

std::string operators_label(const Kernel& kernel) {
  const std::vector<std::string_view> names = operator_names(kernel);
  const bool is_after = primitives::has_epilogue(kernel) && !names.empty();
  return (is_after ? "+ " : "") + join(names, std::identity());
}

Picture::Box box_of(const Kernel& kernel) {
  Picture::Box box{kind_of(*kernel.primitive), std::string(kernel.primitive->name),
                   operators_label(kernel)};
  for (const char* attribute : {"fold", "pooling"}) {
    if (kernel.attributes.has(attribute)) box.title += " " + kernel.attributes.text(attribute);
  }
  for (std::string& node : vm::nodes_of(kernel)) box.nodes.push_back({std::move(node)});
  return box;
}

class TapeDrawing {
 public:
  TapeDrawing(const tape::Program& program, const tape::Function& function)
      : program_(program),
        function_(function),
        comes_from_(code_.size()),
        region_at_(code_.size()),
        box_at_(code_.size()) {
    for (std::size_t at = 0; at < code_.size(); ++at) {
      const tape::Layout& its = layout(code_[at].opcode);
      if (its.falls_through && at + 1 < code_.size()) comes_from_[at + 1].push_back(at);
      if (its.target == tape::Target::kInstruction) comes_from_[code_[at].target].push_back(at);
    }
    find_regions();
  }

  Picture draw() && {
    for (const auto& [name, type] : function_.signature.inputs)
      picture_.add({Kind::kPort, name, {}, {}, {to_string(type)}});
    for (std::size_t at = 0; at < code_.size(); ++at) {
      if (std::optional<Picture::Box> box = box_at(at)) {
        box->region = region_at_[at];
        box_at_[at] = picture_.add(*std::move(box));
      }
    }
    const std::size_t first_output = picture_.boxes.size();
    for (const auto& [name, type] : function_.signature.outputs)
      picture_.add({Kind::kPort, name, {}, {}, {to_string(type)}});

    for (std::size_t at = 0; at < code_.size(); ++at) {
      const Instruction& instruction = code_[at];
      for (std::size_t i = 0; i < instruction.tensors.size(); ++i) {
        if (instruction.opcode == Opcode::kReturn)
          connect(instruction.tensors[i].place, at, first_output + i, Role::kValue);
        if (box_at_[at]) connect(instruction.tensors[i].place, at, *box_at_[at], Role::kValue);
      }
      if (box_at_[at]) connect_integers(at);
      for (const Place place : instruction.tensor_results) {
        if (place.space == Place::Space::kGlobal && at + 1 < code_.size()) note_write(place, at);
      }
    }
    for (const auto& [branch, begin, end] : sides_) lead_into(branch, begin, end);
    return std::move(picture_);
  }

 private:
  struct Span {
    std::size_t jump;
    std::size_t begin;
    std::size_t end;
  };

  /// A jump back makes a loop, and a branch forward one side; or two, if the first ends by jumping
  /// over the second. A region that does not nest in the others is left out, as is one that would
  /// pass max_nesting.
  void find_regions() {
    std::vector<std::pair<Span, const char*>> found;
    for (std::size_t at = 0; at < code_.size(); ++at) {
      if (layout(code_[at].opcode).target != tape::Target::kInstruction) continue;
      const std::size_t target = code_[at].target;
      if (target <= at) found.push_back({{at, target, at + 1}, "loop"});
      if (target <= at || code_[at].opcode != Opcode::kBranch) continue;
      const Instruction& last = code_[target - 1];
      if (last.opcode == Opcode::kJump && last.target <= at) continue;  // It leaves a loop.
      found.push_back({sides_.emplace_back(Span{at, at + 1, target}), "then"});
      if (last.opcode == Opcode::kJump && last.target > target)
        found.push_back({sides_.emplace_back(Span{at, target, last.target}), "else"});
    }
    std::ranges::stable_sort(found, std::greater(),
                             [](const auto& each) { return each.first.end - each.first.begin; });
    std::vector<std::size_t> depths;
    for (const auto& [span, title] : found) {
      const std::span inside = std::span(region_at_).subspan(span.begin, span.end - span.begin);
      if (inside.empty()) continue;
      const std::size_t depth = inside[0] ? depths[*inside[0]] + 1 : 1;
      if (depth > limit_of(Limit::kNesting) ||
          std::ranges::count(inside, inside[0]) != std::ssize(inside))
        continue;
      depths.push_back(depth);
      picture_.regions.push_back({title, inside[0]});
      std::ranges::fill(inside, picture_.regions.size() - 1);
    }
  }

  std::optional<Picture::Box> box_at(std::size_t at) const {
    const Instruction& instruction = code_[at];
    const std::string name(layout(instruction.opcode).name);
    switch (instruction.opcode) {
      case Opcode::kLaunch: return box_of(program_.kernels[instruction.target]);
      case Opcode::kBranch: return {{Kind::kControl, instruction.target > at ? "if" : "again?"}};
      case Opcode::kCall:
        return {{Kind::kControl, name, program_.functions[instruction.target].signature.name}};
      case Opcode::kCallImport:
        return {{Kind::kControl, name, program_.imports[instruction.target].name}};
      case Opcode::kMove: return std::nullopt;
      default:
        if (instruction.tensor_results.empty()) return std::nullopt;
        return {{Kind::kMovement, name}};
    }
  }

  /// Calls `visit(instruction, place, is_carried)` for each write, other than by a `move`, whose
  /// tensor the place may hold before `at`; with no instruction for what it held at the start.
  template <class Visit>
  void for_each_writer(Place wanted, std::size_t at, const Visit& visit) const {
    // Paths that do not go round a loop come first, so a write is carried only if it must be.
    std::set<std::tuple<bool, std::size_t, Place>> waiting{{false, at, wanted}};
    std::set<std::pair<std::size_t, Place>> seen;
    while (!waiting.empty()) {
      const auto [is_carried, before, place] = waiting.extract(waiting.begin()).value();
      if (!seen.emplace(before, place).second) continue;
      const bool is_constant = place.space == Place::Space::kConstant;
      if (before == 0 || is_constant) visit(std::nullopt, place, is_carried);
      if (is_constant) continue;
      for (const std::size_t earlier : comes_from_[before]) {
        const bool goes_round = is_carried || earlier >= before;
        const std::vector<Place>& results = code_[earlier].tensor_results;
        const auto result = std::ranges::find(results, place);
        if (result == results.end()) {
          waiting.emplace(goes_round, earlier, place);
        } else if (code_[earlier].opcode == Opcode::kMove) {
          waiting.emplace(goes_round, earlier,
                          code_[earlier].tensors.begin()[result - results.begin()].place);
        } else {
          visit(earlier, place, goes_round);
        }
      }
    }
  }

  /// Of a constant or a global. Weights in panels have the sizes that they had before.
  std::string stored_text(Place place, const Instruction& reader) const {
    const bool is_constant = place.space == Place::Space::kConstant;
    const tape::Stored& stored = (is_constant ? program_.constants : program_.globals)[place.index];
    Shape shape = stored.shape;
    if (reader.opcode == Opcode::kLaunch && reader.tensors.size() > 1 &&
        reader.tensors[1] == tape::TensorOperand{place})
      shape = primitives::unpacked_sizes(program_.kernels[reader.target], shape);
    return fmt::format("{}: {}{}", stored.name.empty() ? "constant" : stored.name, stored.dtype(),
                       shape);
  }

  void connect(Place read, std::size_t at, std::size_t box, Role role) {
    for_each_writer(read, at, [&](std::optional<std::size_t> writer, Place place, bool is_carried) {
      const bool is_register = place.space == Place::Space::kRegister;
      if (!writer && !is_register) return picture_.boxes[box].note(stored_text(place, code_[at]));
      // Such a path is not there at run time: the verifier has seen to that.
      if (!writer && place.index >= function_.signature.inputs.size()) return;
      const std::size_t from = writer ? box_at_[*writer].value_or(0) : place.index;
      const bool goes_back = is_carried && writer && *writer >= at && role == Role::kValue;
      picture_.arrows.push_back({from, box, program_.declared(function_, place).name,
                                 is_register ? to_string(types_[place.index]) : "",
                                 goes_back ? Role::kCarried : role});
    });
  }

  /// An integer that is read from a tensor leads to the first box that needs it, and to each
  /// branch.
  void connect_integers(std::size_t at) {
    const bool is_branch = code_[at].opcode == Opcode::kBranch;
    std::set<std::int64_t> needed;
    const auto need_those_of = [&](const Instruction& instruction) {
      for_each_integer(instruction, [&](const tape::Int& integer) {
        if (integer.is_register) needed.insert(integer.value);
      });
    };
    need_those_of(code_[at]);
    for (std::size_t earlier = at; earlier-- > 0 && !needed.empty();) {
      const Instruction& instruction = code_[earlier];
      std::size_t written = 0;
      for (const std::uint32_t index : instruction.integer_results) written += needed.erase(index);
      if (written == 0) continue;
      need_those_of(instruction);
      if (instruction.opcode == Opcode::kRead && (drawn_reads_.insert(earlier).second || is_branch))
        connect(instruction.tensors[0].place, earlier, box_at_[at].value_or(0), Role::kControl);
    }
  }

  void note_write(Place global, std::size_t at) {
    const std::string note = "writes " + program_.globals[global.index].name;
    for_each_writer(global, at + 1, [&](std::optional<std::size_t> writer, Place, bool) {
      if (writer) picture_.boxes[box_at_[*writer].value_or(0)].note(note);
    });
  }

  void lead_into(std::size_t branch, std::size_t begin, std::size_t end) {
    for (const std::optional<std::size_t>& box : std::span(box_at_).subspan(begin, end - begin)) {
      if (box)
        return picture_.arrows.push_back(
            {box_at_[branch].value_or(0), *box, "", "", Role::kControl});
    }
  }

  const tape::Program& program_;
  const tape::Function& function_;
  const std::vector<Instruction>& code_ = function_.code;
  const std::vector<Type> types_ = register_types(program_, function_);
  // For each instruction.
  std::vector<std::vector<std::size_t>> comes_from_;
  std::vector<std::optional<std::size_t>> region_at_;
  std::vector<std::optional<std::size_t>> box_at_;

  std::vector<Span> sides_;  ///< Of the branches.
  std::set<std::size_t> drawn_reads_;
  Picture picture_;
};

}  // namespace

Picture picture_of(const tape::Program& program, std::size_t function) {
  return TapeDrawing(program, program.functions[function]).draw();
}

}  // namespace spool
