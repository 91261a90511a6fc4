#pragma once

#include "compiler/codegen.hpp"
#include "compiler/schedule.hpp"
#include "compiler/size_codegen.hpp"
#include "compiler/store.hpp"

namespace spool {

/// Writes one function. Launches are held back until something needs their results on the host, so
/// that the integer arithmetic gets ahead of them and they form few runs.
class FunctionCodegen {
 public:
  FunctionCodegen(tape::Program& program, Store& store, const NamedGraph& source);

  tape::Function generate() &&;

 private:
  using Place = tape::Place;
  using Places = std::vector<Place>;

  /// A value, as a view of the tensor in a place.
  struct Located {
    Place place;
    Sizes whole;  ///< The sizes of that tensor.
    SymbolicView view;

    bool is_whole() const { return view == SymbolicView::dense(whole); }
  };

  // In function_codegen.cpp.
  Place new_register(const Value& value);
  void hold(const Value& value, Place place);
  /// Also lets the place's tensor settle those of the value's sizes that nothing has settled yet.
  void receive(const Value& value, Place place);
  /// Copies the value if it is a view, so that a place holds just it.
  const Located& dense(const Value& value);
  std::vector<tape::TensorOperand> dense(std::span<const Value> values);
  void visit(const Nodes& nodes, const Graph& graph);
  void visit(const Node& node);
  void define_size(const std::string& symbol, const Value& value);
  void check(const Node& node);
  void launch(Kernel kernel, const Values& inputs, const Sizes& arguments, const Values& results);
  void keep(const Node& node);
  /// Lets a register that has no name say which named view is a transposition of it.
  void name_after(const Node& transposition);
  void list_instruction(const Node& node);
  /// Appends the launches that were held back.
  void flush();
  /// Appends after those, and returns the instruction's index.
  std::uint32_t emit(tape::Instruction instruction);

  // In control_codegen.cpp.
  void branch(const Node& node);
  void loop(const Node& node);
  void row_of_step(const Node& node);
  void host_call(const Node& node);
  /// The index of the import, whose signature is widened to cover this call too.
  std::uint32_t import_for(tape::Signature call);
  Places result_registers(const Node& node);
  /// A body's first inputs are in `carried` and the rest are `captured`. It ends by moving its
  /// outputs to `results`.
  void body(const Graph& graph, const Places& carried, std::span<const Value> captured,
            const Places& results);
  /// Makes the jump or branch with this index lead to whatever comes next.
  void land(std::uint32_t jump);

  tape::Program& program_;
  Store& store_;
  const NamedGraph& source_;
  const NodeOrder schedule_;
  tape::Function function_;
  SizeCodegen integer_;
  tape::Int iteration_{};  ///< The number of that of the innermost loop.
  std::vector<tape::Instruction> launches_;
  std::unordered_map<Value, Located> located_;
};

}  // namespace spool
