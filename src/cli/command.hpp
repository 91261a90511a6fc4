// How a command describes itself. Only cli.cpp sees the parser, which is slow to compile.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace spool::cli {

/// From a repeated NAME=SIZE.
using Dims = std::map<std::string, std::int64_t>;
/// From a repeated NAME=FILE, or NAME and any other text.
using NamedTexts = std::map<std::string, std::string>;
/// From numbers with commas between them.
using Numbers = std::vector<double>;

struct Option {
  /// "-o,--output" for an option, "MODEL" for a positional argument, which is always required.
  std::string names;
  /// What the help calls the value. Empty for flags and positional arguments.
  std::string value_name;
  /// Where the value goes. A `bool` is a flag; a `size_t` is a count of at least 1, and an optional
  /// one is 0 if the option has no value; a container may be given many times. What the target
  /// holds beforehand is the default.
  std::variant<bool*, std::string*, std::size_t*, std::optional<std::size_t>*,
               std::optional<std::int64_t>*, std::optional<double>*, Numbers*,
               std::vector<std::string>*, Dims*, NamedTexts*>
      target;
  std::string help;
  bool required = false;
  /// An earlier option, without which this one is wrong usage.
  std::string needs{};
  /// If there are any, every other value is wrong usage.
  std::vector<std::string> choices{};
};

using Options = std::vector<Option>;

inline Options operator+(Options first, const Options& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct Command {
  std::string name;
  std::string summary;
  Options options;
  /// Called once the options' targets, which it keeps alive, are filled. Throws to refuse.
  std::function<void()> run;
};

/// A command from a type that holds its arguments, and has `options()` and `run()`.
template <class Arguments>
Command make_command(std::string name, std::string summary) {
  const auto arguments = std::make_shared<Arguments>();
  return {std::move(name), std::move(summary), arguments->options(),
          [arguments] { arguments->run(); }};
}

Command asm_command();
Command bench_command();
Command check_command();
Command compile_command();
Command debug_command();
Command devices_command();
Command dis_command();
Command export_command();
Command graph_command();
Command info_command();
Command operators_command();
Command profile_command();
Command run_command();
Command train_command();
Command verify_command();

}  // namespace spool::cli
