#include "cli/model_file.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/text.hpp"
#include "inspect/assemble.hpp"
#include "tape/file.hpp"
#include "train/replacing.hpp"

namespace spool::cli {
namespace {

struct Asm {
  std::string source;
  std::string output;

  Options options() {
    return {{"TEXT", "", &source, "A tape's text form, as `spool dis --full` prints it"},
            {"-o,--output", "M.tape", &output, "The tape to write", true}};
  }

  void run() const {
    check_differs(output, source, "the text");
    train::check_is_no_run(output);
    const SharedBytes file = map_file(source);
    if (tape::looks_like_tape(file.bytes))
      fail("{} is a tape already; `spool dis --full` prints its text", quote(source));
    assemble({reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size()}, source)
        .save(output);
  }
};

}  // namespace

Command asm_command() { return make_command<Asm>("asm", "Assemble a tape from its text form"); }

}  // namespace spool::cli
