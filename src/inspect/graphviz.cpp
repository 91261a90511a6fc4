#include "inspect/graphviz.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <memory>
#include <system_error>

#include "core/error.hpp"

namespace spool {
namespace {

struct Close {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, Close>;

std::string reason(int error = errno) { return std::generic_category().message(error); }

/// A file without a name. Unlike with pipes, neither process then waits for the other.
File temporary_with(std::string_view text) {
  File file(std::tmpfile());
  if (!file || std::fwrite(text.data(), 1, text.size(), file.get()) != text.size() ||
      std::fseek(file.get(), 0, SEEK_SET) != 0)
    fail("cannot write a temporary file for Graphviz: {}", reason());
  return file;
}

pid_t start(std::string_view format, const File& input, const File& output) {
  std::string program = "dot";
  std::string option = fmt::format("-T{}", format);
  const std::array<char*, 3> arguments{program.data(), option.data(), nullptr};
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, ::fileno(input.get()), STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, ::fileno(output.get()), STDOUT_FILENO);
  pid_t child = 0;
  const int error =
      ::posix_spawnp(&child, program.c_str(), &actions, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error == ENOENT) {
    fail(
        "Graphviz's program 'dot' is not on the PATH; install the package graphviz, or write a "
        ".dot file");
  }
  if (error != 0) fail("cannot start Graphviz's program 'dot': {}", reason(error));
  return child;
}

}  // namespace

std::string run_graphviz(std::string_view dot, std::string_view format) {
  const File input = temporary_with(dot);
  const File output = temporary_with("");
  const pid_t child = start(format, input, output);
  int status = 0;
  while (::waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail("cannot wait for Graphviz: {}", reason());
  }
  if (WIFSIGNALED(status))
    fail("Graphviz's program 'dot' was ended by signal {}", WTERMSIG(status));
  if (status != 0) fail("Graphviz's program 'dot' failed with status {}", WEXITSTATUS(status));

  const long size = std::fseek(output.get(), 0, SEEK_END) == 0 ? std::ftell(output.get()) : -1;
  std::string made(static_cast<std::size_t>(std::max(size, 0L)), '\0');
  if (size < 0 || std::fseek(output.get(), 0, SEEK_SET) != 0 ||
      std::fread(made.data(), 1, made.size(), output.get()) != made.size())
    fail("cannot read what Graphviz has made: {}", reason());
  return made;
}

}  // namespace spool
