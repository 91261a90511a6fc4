// Tapes that are changed in their structure and written anew, so that most pass the verifier and
// reach the devices with launches that no compiler would make.
#include <algorithm>
#include <random>

#include "fuzz/fuzzing.hpp"
#include "tape/file.hpp"
#include "tape/verify.hpp"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace spool::testing {
namespace {

using tape::Instruction;
using tape::Int;
using tape::Place;
using tape::Program;

/// Each change may throw `Error`, where the program has nothing of the kind to change.
class Mutator {
 public:
  Mutator(Program& program, std::mt19937& random) : program_(program), random_(random) {}

  void change() {
    static constexpr std::array kChanges{
        &Mutator::change_integer,   &Mutator::change_size_everywhere,
        &Mutator::change_view,      &Mutator::change_size_everywhere,
        &Mutator::change_view,      &Mutator::change_dtype_everywhere,
        &Mutator::change_attribute, &Mutator::change_expression,
        &Mutator::change_primitive, &Mutator::change_place,
        &Mutator::change_order,     &Mutator::change_opcode,
        &Mutator::change_elements,  &Mutator::change_ports,
    };
    (this->*any(kChanges))();
  }

 private:
  std::size_t below(std::size_t count) {
    if (count == 0) fail("there is nothing to choose from");
    return random_() % count;
  }
  template <class List>
  auto any(List& list) -> decltype(list[0]) {
    return list[below(std::size(list))];
  }
  tape::Function& function() { return any(program_.functions); }
  DType dtype() { return static_cast<DType>(below(kDTypes.size())); }

  /// Near the old one, small, or at the edge of a tile or a type.
  std::int64_t number(std::int64_t old) {
    const auto bits = static_cast<std::uint64_t>(old);
    const std::array<std::uint64_t, 8> choices{0,
                                               1,
                                               below(20),
                                               bits + below(5) - 2,
                                               bits * 2,
                                               0 - bits,
                                               (std::uint64_t{1} << below(12)) + below(3) - 1,
                                               (std::uint64_t{1} << below(64)) + below(3) - 1};
    return static_cast<std::int64_t>(any(choices));
  }

  static std::vector<Int*> integers_of(Instruction& instruction) {
    std::vector<Int*> all;
    for_each_integer(instruction, [&](const Int& each) { all.push_back(const_cast<Int*>(&each)); });
    return all;
  }

  template <class Visit>
  void for_each_stored(Visit visit) {
    std::ranges::for_each(program_.constants, visit);
    std::ranges::for_each(program_.globals, visit);
  }

  template <class Visit>
  void for_each_port(Visit visit) {
    for (tape::Function& each : program_.functions) {
      std::ranges::for_each(each.signature.inputs, visit);
      std::ranges::for_each(each.signature.outputs, visit);
    }
  }

  /// Repeats the old bytes, or makes a splat of what would be large.
  static void refit(tape::Stored& stored, DType dtype) {
    const bool is_splat = stored.is_splat() || byte_size(dtype, stored.shape) > 1 << 14;
    const Tensor old =
        std::exchange(stored.elements, Tensor::zeros(dtype, is_splat ? Shape() : stored.shape));
    for (std::size_t i = 0; old.count() > 0 && i < stored.elements.byte_size(); ++i)
      stored.elements.mutable_bytes()[i] = old.bytes()[i % old.byte_size()];
  }

  void change_integer() {
    tape::Function& chosen = function();
    const std::vector<Int*> all = integers_of(any(chosen.code));
    Int& integer = *any(all);
    integer = below(8) == 0 ? Int{static_cast<std::int64_t>(below(chosen.integer_registers)), true}
                            : Int{number(integer.value)};
  }

  /// A size alone would seldom get past a shape rule.
  void change_size_everywhere() {
    std::vector<std::int64_t*> sizes;
    for (tape::Function& each : program_.functions) {
      for (Instruction& instruction : each.code) {
        for (Int* integer : integers_of(instruction)) {
          if (!integer->is_register) sizes.push_back(&integer->value);
        }
      }
    }
    for_each_stored([&](tape::Stored& stored) {
      for (std::int64_t& size : stored.shape) sizes.push_back(&size);
    });
    std::vector<Size*> declared;
    for_each_port([&](tape::Port& port) {
      for (Axis& axis : port.type.axes) declared.push_back(&axis.size);
    });
    const Size old = sizes.empty() || below(2) == 0 ? *any(declared) : *any(sizes);
    const std::int64_t size = number(old.is_constant() ? old.value() : 3);
    for (std::int64_t* each : sizes) *each = old == *each ? size : *each;
    for (Size* each : declared) *each = old == *each ? size : *each;
    for_each_stored([](tape::Stored& stored) { refit(stored, stored.dtype()); });
  }

  /// Has a launch read an operand through other strides.
  void change_view() {
    tape::Function& chosen = function();
    const std::size_t at = below(chosen.code.size());
    tape::TensorOperand& operand = any(chosen.code[at].tensors);
    std::vector<Instruction> queries;
    if (!operand.view) {
      operand.view = tape::ViewOperand{};
      const std::size_t rank = program_.declared(chosen, operand.place).rank;
      for (std::int64_t axis = 0; std::cmp_less(axis, rank); ++axis) {
        operand.view->sizes.push_back({chosen.integer_registers, true});
        operand.view->strides.push_back({static_cast<std::int64_t>(below(3))});
        queries.push_back({tape::Opcode::kSize,
                           0,
                           {{operand.place}},
                           {{axis}},
                           {},
                           {chosen.integer_registers++}});
      }
    }
    auto& [offset, sizes, strides] = *operand.view;
    switch (below(5)) {
      case 0: std::ranges::shuffle(strides, random_); break;
      case 1: std::ranges::fill(strides, Int{0}); break;
      case 2: any(sizes) = {number(3)}; [[fallthrough]];
      case 3: any(strides) = {0}; break;
      default: any(strides) = {-1}; offset = {static_cast<std::int64_t>(below(40))};
    }
    for (const Instruction& query : queries) insert(chosen, at, query);
  }

  /// Keeps the jumps as they were.
  static void insert(tape::Function& into, std::size_t at, Instruction instruction) {
    into.code.insert(into.code.begin() + static_cast<std::ptrdiff_t>(at), std::move(instruction));
    for (Instruction& each : into.code) {
      if (layout(each.opcode).target == tape::Target::kInstruction && each.target > at)
        ++each.target;
    }
  }

  template <class Change>
  static void change_expressions(Kernel& kernel, Change change) {
    for (auto [name, data] : std::vector(kernel.attributes.all())) {
      if (auto* expression = std::get_if<Expression>(&data)) change(*expression);
      kernel.attributes.set(name, data);
    }
  }

  void change_dtype_everywhere() {
    const DType old = any(function().registers).dtype;
    const DType fresh = dtype();
    const auto changed = [&](DType each) { return each == old ? fresh : each; };
    for_each_stored([&](tape::Stored& stored) { refit(stored, changed(stored.dtype())); });
    for_each_port([&](tape::Port& port) { port.type.dtype = changed(port.type.dtype); });
    for (tape::Function& each : program_.functions) {
      for (tape::Register& held : each.registers) held.dtype = changed(held.dtype);
    }
    for (Kernel& kernel : program_.kernels) {
      change_expressions(kernel, [&](Expression& expression) {
        for (Step& step : expression.steps) {
          if (step.op == ScalarOp::kConstant && step.dtype == old)
            step.immediate = convert(step.immediate, old, fresh);
          step.dtype = changed(step.dtype);
        }
      });
    }
  }

  /// Gives a kernel the attribute of any kernel, a flag that it knows, or another value.
  void change_attribute() {
    static constexpr std::array kTexts{"sum",     "product",        "max",    "min", "replace",
                                       "average", "average_inside", "refuse", "skip"};
    static constexpr std::array kReals{0.0, -1.0, 0.5, 1e300,
                                       std::numeric_limits<double>::quiet_NaN()};
    Kernel& kernel = any(program_.kernels);
    if (below(4) == 0) {
      const std::string known = fmt::format(" {} ", kernel.primitive->attributes);
      const std::size_t start = known.rfind(' ', below(known.size() - 1)) + 1;
      return kernel.attributes.set(known.substr(start, known.find(' ', start) - start), number(1));
    }
    auto [name, data] = any((below(8) == 0 ? any(program_.kernels) : kernel).attributes.all());
    if (auto* integer = std::get_if<std::int64_t>(&data)) *integer = number(*integer);
    if (auto* real = std::get_if<double>(&data)) *real = any(kReals);
    if (auto* text = std::get_if<std::string>(&data))
      *text = find_dtype(*text) ? to_string(dtype()) : any(kTexts);
    if (auto* integers = std::get_if<Ints>(&data)) {
      std::int64_t& integer = any(*integers);
      integer = number(integer);
    }
    kernel.attributes.set(name, data);
  }

  void change_expression() {
    change_expressions(any(program_.kernels), [&](Expression& expression) {
      const auto earlier = [&](std::size_t end) { return static_cast<std::uint16_t>(below(end)); };
      const std::span<const ScalarOpInfo> ops = scalar_ops();
      const std::size_t count = expression.steps.size();
      if (below(2) == 0) {  // A further step, whose value is given in the type of the old result.
        const std::uint16_t step =
            expression.add({any(ops).op,
                            below(2) == 0 ? dtype() : any(expression.steps).dtype,
                            {earlier(count), earlier(count), earlier(count)}});
        std::uint16_t& result = any(expression.results);
        result = expression.add({ScalarOp::kCast, expression.steps.at(result).dtype, {step}});
        return;
      }
      const std::size_t at = below(count);
      Step& step = expression.steps[at];
      if (step.used().empty()) step.immediate = Scalar::from_bits(number(step.immediate.integer()));
      if (!step.used().empty()) step.op = any(ops).op;
      if (below(2) == 0) any(step.operands) = earlier(at);
    });
  }

  void change_primitive() {
    const std::span<const Primitive* const> all = primitives::all();
    any(program_.kernels).primitive = any(all);
  }

  /// This makes operands alias, and results overwrite inputs and globals.
  void change_place() {
    tape::Function& chosen = function();
    Instruction& instruction = any(chosen.code);
    const std::array counts{chosen.registers.size(), program_.constants.size(),
                            program_.globals.size()};
    const std::size_t space = below(2) == 0 ? 0 : below(counts.size());
    (below(2) == 0 ? any(instruction.tensors).place : any(instruction.tensor_results)) = {
        static_cast<Place::Space>(space), static_cast<std::uint32_t>(below(counts[space]))};
  }

  void change_order() {
    tape::Function& chosen = function();
    const std::size_t at = below(chosen.code.size());
    const auto target = static_cast<std::uint32_t>(below(chosen.code.size()));
    switch (below(4)) {
      case 0: return std::swap(chosen.code[at], chosen.code[target]);
      case 1: return insert(chosen, at, chosen.code[target]);
      case 2: return insert(chosen, at, {tape::Opcode::kBranch, target, {}, {{number(0) % 2}}});
      default: chosen.code[at] = {tape::Opcode::kMove};
    }
  }

  void change_opcode() {
    Instruction& instruction = any(function().code);
    if (below(2) == 0) {
      instruction.target = static_cast<std::uint32_t>(below(instruction.target + 3));
    } else {
      instruction.opcode =
          static_cast<tape::Opcode>(below(static_cast<std::size_t>(tape::Opcode::kJoin) + 1));
    }
  }

  void change_elements() {
    Tensor& elements = any(below(4) == 0 ? program_.globals : program_.constants).elements;
    if (elements.count() == 0) return;
    elements = elements.clone();
    LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(elements.mutable_bytes()),
                     elements.byte_size(), elements.byte_size());
  }

  /// Makes an input a constant, whose elements can then be changed; or frees the results' sizes.
  void change_ports() {
    tape::Function& chosen = function();
    if (below(2) == 0) {
      for (tape::Port& port : chosen.signature.outputs) {
        for (Axis& axis : port.type.axes) axis.size = Size::symbol(std::to_string(random_()));
      }
      return;
    }
    const auto input = static_cast<std::uint32_t>(below(chosen.signature.inputs.size()));
    const Type& type = chosen.signature.inputs[input].type;
    const Place constant{Place::Space::kConstant,
                         static_cast<std::uint32_t>(program_.constants.size())};
    program_.constants.push_back(
        {"", type.shape(), Tensor::zeros(type.dtype, Shape::filled(type.rank(), 1))});
    refit(program_.constants.back(), type.dtype);
    for (Instruction& instruction : chosen.code) {
      for (tape::TensorOperand& operand : instruction.tensors) {
        if (operand.place == Place{Place::Space::kRegister, input}) operand.place = constant;
      }
    }
  }

  Program& program_;
  std::mt19937& random_;
};

}  // namespace

void fuzz(std::span<const std::byte> bytes) { exercise(Tape::from_bytes(bytes)); }

}  // namespace spool::testing

/// Now and then it gives a program that the verifier must refuse.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) try {
  using namespace spool;  // NOLINT(google-build-using-namespace)
  const tape::File file(copy_bytes(std::as_bytes(std::span(data, size))));
  std::mt19937 random(seed);
  tape::Program program = file.program();
  const bool may_be_wrong = random() % 16 == 0;
  for (unsigned wanted = 1 + random() % 3, tries = 0; wanted > 0 && tries < 20; ++tries) {
    try {
      tape::Program changed = program;
      testing::Mutator(changed, random).change();
      // This refuses an instruction without the operands of its opcode, which no file can hold.
      for (const tape::Function& function : changed.functions) tape::encode(function.code);
      if (may_be_wrong) {
        wanted = 1;
      } else {
        tape::verify(changed);
      }
      program = std::move(changed);
      --wanted;
    } catch (const Error&) {
    }
  }
  const SharedBytes written = tape::serialize(program);
  if (written.bytes.size() > most) return size;
  std::ranges::copy(written.bytes, reinterpret_cast<std::byte*>(data));
  return written.bytes.size();
} catch (const spool::Error&) {
  return size;
}
