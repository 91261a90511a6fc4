#include "inspect/disassemble.hpp"

#include "core/text.hpp"
#include "inspect/assembly/elements.hpp"
#include "inspect/assembly/kernels.hpp"
#include "inspect/assembly/listing.hpp"
#include "tape/place_name.hpp"
#include "vm/handles.hpp"

namespace spool {
namespace assembly {
namespace {

using Space = tape::Place::Space;

class TapePrinter {
 public:
  TapePrinter(const tape::File& file, const ListingOptions& options, const Write& write)
      : file_(file),
        program_(file.program()),
        declared_(Declared::needed_for(program_)),
        full_(options.full),
        paint_(options.paint),
        write_(write) {}

  void print() const {
    line("tape", std::to_string(file_.version()));
    for (const auto& [key, value] : program_.metadata)
      line("metadata", name(key) + " " + print_quoted(value));
    print_stored("constant", Space::kConstant, program_.constants);
    print_stored("global", Space::kGlobal, program_.globals);
    for (std::size_t index = 0; index < declared_.kernels; ++index) print_kernel(index);
    for (std::size_t index = 0; index < declared_.messages; ++index)
      line("message", label("m", index) + " = " + name(program_.messages[index]));
    for (const tape::Signature& import : program_.imports)
      line("import", print_signature(import, false, paint_));
    for (const tape::Function& function : program_.functions) print_function(function);
  }

 private:
  std::string name(std::string_view text) const { return paint_(kNameColour, print_quoted(text)); }

  std::string label(std::string_view letter, std::size_t index) const {
    return paint_(kLabelColour, fmt::format("@{}{}", letter, index));
  }

  void line(const char* keyword, const std::string& rest) const {
    write_(fmt::format("{} {}\n", paint_(kKeywordColour, keyword), rest));
  }

  void print_stored(const char* keyword, Space space, const std::vector<tape::Stored>& all) const {
    for (std::uint32_t index = 0; index < all.size(); ++index) {
      const tape::Stored& stored = all[index];
      const bool has_name = space == Space::kGlobal || !stored.name.empty();
      write_(fmt::format("{} {}{}: {} = ", paint_(kKeywordColour, keyword),
                         tape::place_name({space, index}), has_name ? " " + name(stored.name) : "",
                         paint_(kTypeColour, fmt::format("{}{}", stored.dtype(), stored.shape))));
      print_elements(stored, full_, write_);
      write_("\n");
    }
  }

  void print_kernel(std::size_t index) const {
    const Kernel& kernel = program_.kernels[index];
    const std::string settings = with_context(fmt::format("kernel {}", index), [&] {
      return print_settings(kernel, {paint_, full_, true});
    });
    line("kernel", label("k", index) + " = " +
                       paint_(Colour::kBold, std::string(kernel.primitive->name)) + settings);
  }

  void print_function(const tape::Function& function) const {
    write_("\n");
    line(function.exported ? "function" : "private function",
         print_signature(function.signature, true, paint_));
    const FunctionListing listing(program_, function, declared_, {paint_, full_});
    for (const std::string& text : listing.registers()) write_(fmt::format("{:7}{}\n", "", text));
    const std::set<std::size_t> targets = jump_targets(function);
    for (std::size_t at = 0; at < function.code.size(); ++at) {
      if (targets.contains(at)) write_(label("", at) + ":\n");
      write_(fmt::format("{}  {}\n", paint_(Colour::kFaint, fmt::format("{:5}", at)),
                         listing.instruction(at)));
    }
  }

  const tape::File& file_;
  const tape::Program& program_;
  Declared declared_;
  bool full_;
  Paint paint_;
  const Write& write_;
};

}  // namespace
}  // namespace assembly

void disassemble(const Tape& tape, const ListingOptions& options,
                 const std::function<void(std::string_view)>& write) {
  if (options.full) tape.verify();  // Or assembling would give damaged weights a good checksum.
  assembly::TapePrinter(tape.handle()->module->file(), options, write).print();
}

std::string disassemble(const Tape& tape, const ListingOptions& options) {
  std::string text;
  disassemble(tape, options, [&](std::string_view piece) { text += piece; });
  return text;
}

std::string print_instruction(const tape::Program& program, const tape::Function& function,
                              std::size_t offset, const Paint& paint) {
  return assembly::FunctionListing(program, function, {}, {paint}).instruction(offset);
}

}  // namespace spool
