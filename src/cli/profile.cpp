#include "inspect/profile.hpp"

#include <cmath>

#include "cli/inputs.hpp"
#include "cli/report.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/text.hpp"
#include "inspect/profile_files.hpp"
#include "inspect/profile_rows.hpp"

namespace spool::cli {
namespace {

std::string rate(double number) {
  return number > 0 ? fmt::format("{:.{}f}", number, number < 10 ? 2 : 1) : "-";
}

std::string percent(double share, int decimals = 1) {
  return std::isfinite(share) ? fmt::format("{:.{}f}%", 100 * share, decimals) : "-";
}

void print_overview(const Profile& profile, const ProfileTables& tables) {
  const ProfileOptions& options = profile.options;
  const ProfileRow& total = tables.total;
  const auto reached = [](double billions, double peak, std::string_view unit) {
    return fmt::format("{} of a peak of {} {}", rate(billions), rate(1e-9 * peak), unit);
  };
  Table rows{{"function", fmt::format("{} of {}", options.function, options.model)}};
  for (const auto& [name, tensor] : profile.inputs)
    rows.push_back({"input", fmt::format("{} {}", name, tensor)});
  rows.push_back({"device", fmt::format("{}: {}", options.session.device, profile.peaks.hardware)});
  rows.push_back({"call", fmt::format("{}, without the profiler, over {} call{}",
                                      format_duration(profile.plain_seconds), options.calls,
                                      options.calls == 1 ? "" : "s")});
  rows.push_back({"kernels", fmt::format("{} in {:.0f} launch{}: {} of the call",
                                         format_duration(total.seconds), total.launches,
                                         total.launches == 1 ? "" : "es",
                                         percent(total.seconds / profile.plain_seconds))});
  if (tables.backward_seconds > 0) {
    rows.push_back(
        {"backward", fmt::format("{}: {} of the kernels", format_duration(tables.backward_seconds),
                                 percent(tables.backward_seconds / total.seconds))});
  }
  rows.push_back({"compute", reached(total.gflops(), profile.peaks.flops, "GFLOP/s")});
  rows.push_back({"bandwidth", reached(total.gbps(), profile.peaks.bytes, "GB/s")});
  rows.push_back({"memory", fmt::format("{} of weights, and at most {} of other tensors",
                                        format_bytes(profile.weight_bytes),
                                        format_bytes(profile.example.peak_bytes))});
  print_table(std::move(rows));
}

std::string with_detail(const ProfileRow& row) {
  return row.detail.empty() ? row.name : row.name + "  " + row.detail;
}

/// With the names of as many as fit.
std::string with_fused(const ProfileRow& row) {
  constexpr std::size_t kWidth = 80;
  std::string text = row.name;
  auto next = row.nodes.begin();
  while (next != row.nodes.end() && text.size() + next->size() < kWidth) text += " + " + *next++;
  if (next != row.nodes.end()) text += fmt::format(" + {} more", row.nodes.end() - next);
  return text;
}

void print_tables(const Profile& profile, const ProfileTables& tables, std::size_t most) {
  const auto line = [](const auto&... cells) {
    fmt::print("{:>10} {:>6} {:>6} {:>8} {:>7} {:>13}  {}\n", cells...);
  };
  const auto share = [&](double seconds) { return percent(seconds / tables.total.seconds); };
  bool passes_peak = false;
  const auto print = [&](std::string_view title, std::span<const ProfileRow> rows, auto name) {
    fmt::print("\n");
    line("time", "share", "calls", "GFLOP/s", "GB/s", "of peak", title);
    const std::size_t shown = std::min(most, rows.size());
    for (const ProfileRow& row : rows.first(shown)) {
      const double of_peak = row.of_peak(profile.peaks);
      passes_peak = passes_peak || of_peak > 1;
      line(format_duration(row.seconds), share(row.seconds), std::round(10 * row.launches) / 10,
           rate(row.gflops()), rate(row.gbps()),
           percent(of_peak, 0) + (row.is_memory_bound(profile.peaks) ? " memory " : " compute"),
           printable(name(row)));
    }
    double rest = 0;
    for (const ProfileRow& row : rows.subspan(shown)) rest += row.seconds;
    if (shown < rows.size())
      line(format_duration(rest), share(rest), "", "", "", "",
           fmt::format("{} more", rows.size() - shown));
  };
  print("primitive", tables.primitives, with_detail);
  print("kernel", tables.kernels, with_detail);
  print("node + those fused with it", tables.nodes, with_fused);
  if (passes_peak) {
    fmt::print(
        "\nA kernel passes 100% where its data stays in a cache, or where it does less than the\n"
        "textbook's arithmetic, as Winograd's convolution does.\n");
  }
}

struct Profiler {
  SeededCall call;
  std::size_t calls = 0;
  std::size_t rows = 12;
  std::string trace;
  std::string html;
  bool json = false;

  Options options() {
    return call.options() +
           Options{
               {"--calls", "N", &calls, "How many calls to time (default: two seconds' worth)"},
               {"--rows", "N", &rows, "How many rows of each table to print (default: 12)"},
               {"--trace", "T.json", &trace, "Write one call as a trace that Perfetto opens"},
               {"--html", "R.html", &html, "Write a page with a timeline, a roofline and tables"},
               json_option(json)};
  }

  void check_output(const std::string& path) const {
    if (path.empty()) return;
    call.refuse_to_replace(path);
    check_writable(path);
  }

  Profile measure() const {
    NamedTensors inputs;
    const Tape tape = [&] {
      ModelSession session = ModelFile(call.model).open(call.session);
      inputs = call.inputs_for(session);
      return call.tape_for(session, inputs);
    }();
    const std::string model = std::filesystem::path(call.model).filename();
    const auto run = [&] {
      return profile(tape, inputs, {model, call.function, call.session, calls});
    };
    if (call.has_inputs() || inputs.empty()) return run();
    Profile found = with_context(call.on_seeded_inputs(), run);
    found.notes.emplace_back("No inputs were given, so these are seeded.");
    return found;
  }

  void run() const {
    check_output(trace);
    check_output(html);
    if (!html.empty() && html == trace)
      fail("the trace and the page cannot both be {}", quote(html));
    const Profile found = measure();
    const auto write = [](const std::string& path, const std::string& text) {
      write_file(path, std::as_bytes(std::span(text)));
    };
    if (!trace.empty()) write(trace, profile_trace(found));
    if (!html.empty()) write(html, profile_page(found));
    if (json) return print_json(profile_json(found));

    const ProfileTables tables(found);
    print_overview(found, tables);
    if (!tables.kernels.empty()) print_tables(found, tables, rows);
    for (const std::string& note : found.notes) fmt::print("\n{}\n", note);
  }
};

}  // namespace

Command profile_command() {
  return make_command<Profiler>("profile", "Show where a call's time goes, by kernel and by node");
}

}  // namespace spool::cli
