#include "inspect/assembly/reader.hpp"

#include <algorithm>

#include "compiler/store.hpp"
#include "core/limits.hpp"
#include "inspect/assembly/elements.hpp"
#include "inspect/assembly/numbers.hpp"
#include "inspect/assembly/types.hpp"
#include "tape/file.hpp"

namespace spool::assembly {
namespace {

using Space = tape::Place::Space;

class Reader {
 public:
  explicit Reader(std::string_view text) : scanner_(text) {}

  WrittenTape read() && {
    skip_empty_lines();
    if (!scanner_.accept("tape"))
      scanner_.peek().refuse_for(fmt::format("'tape {}' first", tape::kFormatVersion));
    const Token version = scanner_.take();
    if (read_integer(version) != tape::kFormatVersion)
      version.refuse("this version of Spool writes format {}", tape::kFormatVersion);
    for (end_line(); !scanner_.peek().is(Kind::kEnd); end_line()) read_line();
    return std::move(tape_);
  }

 private:
  void skip_empty_lines() {
    while (scanner_.peek().is(Kind::kNewline)) scanner_.take();
  }

  void end_line() {
    if (!scanner_.peek().ends_line()) scanner_.peek().refuse_for("the end of the line");
    skip_empty_lines();
  }

  void read_line() {
    using Keyword = std::pair<std::string_view, void (Reader::*)(const Token&)>;
    constexpr Keyword kKeywords[] = {
        {"metadata", &Reader::read_metadata}, {"constant", &Reader::read_stored},
        {"global", &Reader::read_stored},     {"kernel", &Reader::read_kernel},
        {"message", &Reader::read_message},   {"import", &Reader::read_import},
        {"function", &Reader::read_function}, {"private", &Reader::read_function},
        {"register", &Reader::read_register},
    };
    const Token first = scanner_.peek();
    if (!first.is(Kind::kWord) || begins_instruction(scanner_)) return read_code();
    std::vector<std::string> known = instruction_names();
    for (const auto& [keyword, read_rest] : kKeywords) {
      if (first.is(keyword)) return (this->*read_rest)(scanner_.take());
      known.emplace_back(keyword);
    }
    refuse_unknown(first, "keyword or instruction", known);
  }

  std::string read_text() { return scanner_.expect(Kind::kQuoted, "a text in quotes").name(); }

  void read_metadata(const Token& /*keyword*/) {
    const Token key = scanner_.expect_name("a key");
    if (!tape_.program.metadata.emplace(key.name(), read_text()).second)
      key.refuse("the key {} is given twice", quote(key.name()));
  }

  void read_stored(const Token& keyword) {
    const bool is_global = keyword.is("global");
    const Token word = scanner_.expect(Kind::kWord, "a word to call it by");
    const bool is_named = scanner_.peek().is(Kind::kQuoted);
    const Token name = is_named ? scanner_.take() : word;
    const bool is_nameless = !is_named && !is_global && number_after('c', word.text);
    scanner_.expect(":");
    const DType dtype = read_dtype(scanner_);
    const Shape shape = read_shape(scanner_);
    scanner_.expect("=");
    const std::uint32_t index =
        add_to(is_global ? tape_.program.globals : tape_.program.constants,
               {is_nameless ? "" : name.name(), shape, read_elements(scanner_, dtype, shape)});
    tape_.stored.add(word, {is_global ? Space::kGlobal : Space::kConstant, index});
    if (is_global) global_names_.add(name, index);
  }

  void read_kernel(const Token& /*keyword*/) {
    const Token name = read_label(scanner_);
    scanner_.expect("=");
    WrittenKernel written = read_primitive(scanner_);
    read_settings(scanner_, written);
    tape_.kernels.add(name, add_to(tape_.program.kernels, written.build()));
  }

  void read_message(const Token& /*keyword*/) {
    const Token name = read_label(scanner_);
    scanner_.expect("=");
    tape_.messages.add(name, add_to(tape_.program.messages, read_text()));
  }

  /// With `words`, these are a function's inputs, which get them: "t0 'x'", "x" or "'x'".
  std::vector<tape::Port> read_ports(std::vector<Token>* words = nullptr) {
    std::vector<tape::Port> ports;
    Names<bool> names("input");
    scanner_.expect("(");
    scanner_.read_list(")", [&] {
      Token name = scanner_.expect_name("a name");
      if (words != nullptr) {
        words->push_back(name);
        if (name.is(Kind::kWord) && scanner_.peek().is(Kind::kQuoted)) name = scanner_.take();
        names.add(name, true);
      }
      scanner_.expect(":");
      ports.push_back({name.name(), read_type(scanner_)});
    });
    return ports;
  }

  tape::Signature read_signature(const Token& name, std::vector<Token>* input_words = nullptr) {
    tape::Signature signature{name.name(), read_ports(input_words)};
    if (scanner_.accept("->")) signature.outputs = read_ports();
    return signature;
  }

  void read_import(const Token& /*keyword*/) {
    const Token name = scanner_.expect_name("a name");
    tape_.imports.add(name, add_to(tape_.program.imports, read_signature(name)));
  }

  void read_function(const Token& keyword) {
    const bool is_private = keyword.is("private");
    if (is_private) scanner_.expect("function");
    WrittenFunction& body = tape_.bodies.emplace_back();
    body.name = scanner_.expect_name("a name");
    tape_.functions.add(body.name, add_to(tape_.program.functions,
                                          {read_signature(body.name, &body.inputs), !is_private}));
  }

  WrittenFunction& body_at(const Token& where) {
    if (tape_.bodies.empty()) where.refuse_for("a declaration, since no function has begun");
    return tape_.bodies.back();
  }

  void read_register(const Token& keyword) {
    body_at(keyword).registers.push_back(read_declaration(scanner_));
  }

  /// A label, an instruction, or both. An offset before the instruction is only for the eye.
  void read_code() {
    WrittenFunction& body = body_at(scanner_.peek());
    if (scanner_.peek().is("@")) {
      body.open_label = read_label(scanner_);
      body.labels.add(*body.open_label, static_cast<std::uint32_t>(body.statements.size()));
      scanner_.expect(":");
      if (scanner_.peek().ends_line()) return;
    }
    if (scanner_.peek().is(Kind::kNumber)) read_size(scanner_.take());
    scanner_.peek().blame([&] { check_limit(Limit::kNodes, ++instructions_, "the code"); });
    body.statements.push_back(read_statement(scanner_));
    body.open_label.reset();
  }

  Scanner scanner_;
  WrittenTape tape_;
  Names<std::uint32_t> global_names_{"global"};
  std::size_t instructions_ = 0;
};

}  // namespace

WrittenTape read_tape(std::string_view text) { return Reader(text).read(); }

}  // namespace spool::assembly
