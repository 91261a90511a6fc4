#include <algorithm>
#include <cmath>
#include <fstream>

#include "cli/inputs.hpp"
#include "cli/report.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "devices/stopwatch.hpp"
#include "inspect/seeded_inputs.hpp"
#include "inspect/stand_ins.hpp"

namespace spool::cli {
namespace {

struct Percentile {
  const char* name;
  double fraction;
};

constexpr std::array<Percentile, 6> kPercentiles{
    {{"min", 0}, {"p5", 0.05}, {"p50", 0.5}, {"p95", 0.95}, {"p99", 0.99}, {"max", 1}}};

/// The most memory that the process has had resident. getrusage would count the parent's too.
std::optional<std::size_t> peak_memory() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (std::size_t kib = 0; word == "VmHWM:" && status >> kib) return kib * 1024;
  }
  return std::nullopt;
}

/// Times are in seconds.
struct Measurements {
  NamedTensors inputs;
  double load = 0;
  double first_call = 0;
  std::vector<double> sorted_calls;
  std::optional<std::size_t> peak_bytes;

  double latency(const Percentile& percentile) const {
    const auto last = static_cast<double>(sorted_calls.size() - 1);
    return sorted_calls[static_cast<std::size_t>(std::lround(percentile.fraction * last))];
  }
};

void print_measurements(const Measurements& measured) {
  Table rows;
  for (const auto& [name, tensor] : measured.inputs) {
    rows.push_back({"input", fmt::format("{} {}", name, tensor)});
  }
  rows.push_back({"load", format_duration(measured.load)});
  rows.push_back({"first call", format_duration(measured.first_call)});
  rows.push_back({"calls", std::to_string(measured.sorted_calls.size())});
  for (const Percentile& percentile : kPercentiles) {
    rows.push_back(
        {fmt::format("  {}", percentile.name), format_duration(measured.latency(percentile))});
  }
  if (measured.peak_bytes) rows.push_back({"peak memory", format_bytes(*measured.peak_bytes)});
  print_table(std::move(rows));
}

Json measurements_json(const Measurements& measured) {
  Json inputs = Json::array();
  for (const NamedTensor& input : measured.inputs) inputs.push_back(to_json(input));
  Json latency;
  for (const Percentile& at : kPercentiles) latency[at.name] = 1e3 * measured.latency(at);
  return {{"inputs", inputs},
          {"load_ms", 1e3 * measured.load},
          {"first_call_ms", 1e3 * measured.first_call},
          {"calls", measured.sorted_calls.size()},
          {"latency_ms", latency},
          {"peak_memory_bytes", or_null(measured.peak_bytes)}};
}

struct Bench {
  SeededCall call;
  std::size_t calls = 0;
  bool json = false;

  Options options() {
    return call.options() +
           Options{{"--calls", "N", &calls, "How many calls to time (default: two seconds' worth)"},
                   json_option(json)};
  }

  bool enough(std::size_t done, const Stopwatch& watch) const {
    return calls > 0 ? done >= calls : done >= 5 && watch.seconds() >= 2;
  }

  double time_call(ModelSession& session, const NamedTensors& inputs) const {
    const Stopwatch watch;
    session.call(call.function, inputs);
    return watch.seconds();
  }

  /// Each goes on from the state that the last has left.
  std::vector<double> time_later_calls(ModelSession& session, NamedTensors inputs) const {
    const Signature function = session.tape().function(call.function);
    const std::set<std::string> state = state_inputs(session.tape(), call.session.state);
    std::erase_if(inputs, [&](const NamedTensor& input) { return state.contains(input.name); });
    std::vector<double> times;
    const auto where = [&] { return fmt::format("call {}", times.size() + 2); };
    for (const Stopwatch watch; !enough(times.size(), watch);) {
      if (!state.empty()) extend_masks(function, inputs);
      times.push_back(with_context(where, [&] { return time_call(session, inputs); }));
    }
    return times;
  }

  Measurements measure() const {
    Measurements measured;
    const Stopwatch loading;
    ModelSession session = ModelFile(call.model).open(call.session);
    measured.load = loading.seconds();

    measured.inputs = call.inputs_for(session);
    const auto first = [&] { return time_call(session, measured.inputs); };
    measured.first_call =
        call.has_inputs() ? first() : with_context(call.on_seeded_inputs(), first);
    measured.sorted_calls = time_later_calls(session, measured.inputs);
    std::ranges::sort(measured.sorted_calls);
    measured.peak_bytes = peak_memory();
    return measured;
  }

  void run() const {
    if (json) return print_json(measurements_json(measure()));
    print_measurements(measure());
  }
};

}  // namespace

Command bench_command() {
  return make_command<Bench>("bench", "Measure a model's load time, latency and peak memory");
}

}  // namespace spool::cli
