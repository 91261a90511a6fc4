#include "cli/cli.hpp"

#include <malloc.h>
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <charconv>
#include <csignal>
#include <cstdio>
#include <system_error>

#include "cli/command.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "tape/file.hpp"

namespace spool::cli {
namespace {

enum Status { kDone = 0, kFailed = 1, kWrongUsage = 2 };

[[noreturn]] void refuse_value(std::string_view text, std::string_view wanted) {
  throw CLI::ValidationError(fmt::format("{} is not {}", quote(text), wanted));
}

template <class T>
T parse_number(std::string_view text, T least = std::numeric_limits<T>::lowest()) {
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool in_range = number >= least && number <= std::numeric_limits<T>::max();
  if (error == std::errc() && end == text.data() + text.size() && in_range) return number;
  const bool is_bounded = least > std::numeric_limits<T>::lowest();
  refuse_value(text, fmt::format("a {}number{}", std::is_integral_v<T> ? "whole " : "",
                                 is_bounded ? fmt::format(" of at least {}", least) : ""));
}

/// Adds the entry for "NAME=VALUE".
template <class Map, class ParseValue>
void parse_entry(const std::string& text, std::string_view form, Map& map, ParseValue parse_value) {
  const std::size_t equals = text.find('=');
  if (equals == 0 || equals == std::string::npos) refuse_value(text, form);
  const std::string name = text.substr(0, equals);
  if (!map.emplace(name, parse_value(text.substr(equals + 1))).second) {
    throw CLI::ValidationError(quote(name) + " is given twice");
  }
}

/// Stores one use of an option in its target.
struct Store {
  void operator()(bool* flag) const { *flag = true; }
  void operator()(std::string* value) const { *value = text; }
  void operator()(std::size_t* count) const { *count = parse_number<std::size_t>(text, 1); }
  void operator()(std::optional<std::size_t>* count) const {
    *count = text.empty() ? 0 : parse_number<std::size_t>(text, 1);
  }
  void operator()(std::optional<double>* value) const { *value = parse_number(text, 0.0); }
  void operator()(std::optional<std::int64_t>* value) const {
    *value = parse_number<std::int64_t>(text);
  }
  void operator()(Numbers* numbers) const {
    for (const std::string& part : CLI::detail::split(text, ','))
      numbers->push_back(parse_number<double>(CLI::detail::trim_copy(part)));
  }
  void operator()(std::vector<std::string>* values) const { values->push_back(text); }
  void operator()(NamedTexts* texts) const {
    parse_entry(text, option.value_name, *texts, std::identity());
  }
  void operator()(Dims* dims) const {
    parse_entry(text, option.value_name, *dims,
                [](std::string_view size) { return parse_number<std::int64_t>(size, 0); });
  }

  const Option& option;
  const std::string& text;
};

template <class... Targets>
bool targets(const Option& option) {
  return (std::holds_alternative<Targets*>(option.target) || ...);
}

/// `option` must outlive `app`.
void declare(CLI::App& app, const Option& option) {
  const auto store = [&option](const std::string& text = {}) {
    std::visit(Store{option, text}, option.target);
  };
  // The parser passes over a value that is left out, so that one is stored apart.
  const auto store_absent = [store](const CLI::results_t& values) {
    if (values == CLI::results_t{""}) store();
    return true;
  };
  const bool may_lack_value = targets<std::optional<std::size_t>>(option);
  CLI::Option* declared =
      targets<bool>(option)
          ? app.add_flag_callback(option.names, store, option.help)
          : app.add_option(option.names, may_lack_value ? store_absent : CLI::callback_t(),
                           option.help)
                ->each(store);
  declared->type_name(option.value_name)->required(option.required || declared->get_positional());
  if (targets<std::vector<std::string>, Dims, NamedTexts>(option)) declared->take_all();
  if (may_lack_value) declared->expected(0, 1);
  if (targets<Numbers>(option)) declared->expected(1, -1)->allow_extra_args()->take_all();
  if (!option.needs.empty()) declared->needs(option.needs);
  if (!option.choices.empty()) declared->check(CLI::IsMember(option.choices));
}

/// "64M" is 64 * 1024 * 1024.
std::uint64_t parse_amount(std::string_view text) {
  constexpr std::string_view kUnits = "KMGT";
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const std::string_view unit(end, text.data() + text.size());
  const std::size_t shift = unit.size() == 1 ? 10 * (kUnits.find(unit) + 1) : 0;
  if (error != std::errc() || number == 0 || (shift == 0 && !unit.empty()) ||
      number > UINT64_MAX >> shift)
    refuse_value(text, "a whole number from 1 to 2^64 - 1, which may end in K, M, G or T");
  return number << shift;
}

/// Each limit is set as it is parsed, and so before the command runs.
void declare_limits(CLI::App& app) {
  constexpr const char* kForm = "NAME=VALUE";
  auto set = [given = std::map<std::string, std::uint64_t>()](const std::string& text) mutable {
    parse_entry(text, kForm, given, parse_amount);
    try {
      for (const auto& [name, value] : given) set_limit(find_limit(name), value);
    } catch (const Error& error) {
      throw CLI::ValidationError(error.what());
    }
  };
  const std::string help = "Set one of " + join(limit_names(), std::identity());
  app.add_option("--limit", CLI::callback_t(), help)->each(set)->type_name(kForm)->take_all();
}

/// A message may have several lines, and may repeat what the user typed.
Status complain(Status status, const std::string& message) {
  const std::string text = join(CLI::detail::split(message, '\n'), printable, "\n");
  std::fputs(fmt::format("spool: {}\n", text).c_str(), stderr);
  return status;
}

Status parse_and_run(int argc, char** argv) {
  const std::array commands{
      compile_command(), run_command(),   train_command(), export_command(),  info_command(),
      verify_command(),  check_command(), bench_command(), profile_command(), dis_command(),
      asm_command(),     graph_command(), debug_command(), devices_command(), operators_command()};
  CLI::App app("Compiles models to tapes, and runs and trains them.", "spool");
  app.set_version_flag(
      "--version", fmt::format("spool {} (tape format {})", spool_version(), tape::kFormatVersion));
  app.require_subcommand(0, 1);
  for (const Command& command : commands) {
    CLI::App* parser = app.add_subcommand(command.name, command.summary)->callback(command.run);
    for (const Option& option : command.options) declare(*parser, option);
    declare_limits(*parser);
  }

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::Success& request) {
    app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::string used = "spool";
    for (const CLI::App* parser : app.get_subcommands()) used += " " + parser->get_name();
    return complain(kWrongUsage, fmt::format("{}\nSee '{} --help'.", error.what(), used));
  }
  if (std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", std::generic_category().message(errno));
  }
  return kDone;
}

}  // namespace

int main(int argc, char** argv) {
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));  // A write then fails, and says why.
#ifdef M_MXFAST
  ::mallopt(M_MXFAST, 0);  // The fast bins would scatter a large graph ever more, pass by pass.
#endif
  try {
    return parse_and_run(argc, argv);
  } catch (const std::bad_alloc&) {
    return complain(kFailed, "out of memory");
  } catch (const std::exception& error) {
    return complain(kFailed, error.what());
  }
}

}  // namespace spool::cli
