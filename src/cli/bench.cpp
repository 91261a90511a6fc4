#include <spool/model_session.hpp>

#include <algorithm>
#include <chrono>
#include <fstream>

#include "cli/inputs.hpp"
#include "cli/report.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace spool::cli {
namespace {

using Clock = std::chrono::steady_clock;

struct Percentile {
  const char* name;
  double fraction;
};

constexpr std::array<Percentile, 6> kPercentiles{
    {{"min", 0}, {"p5", 0.05}, {"p50", 0.5}, {"p95", 0.95}, {"p99", 0.99}, {"max", 1}}};

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// The most memory that the process has had resident. getrusage would count the parent's too.
std::optional<std::size_t> peak_memory() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (std::size_t kib = 0; word == "VmHWM:" && status >> kib) return kib * 1024;
  }
  return std::nullopt;
}

/// Times are in milliseconds.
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

void print_text(const Measurements& measured) {
  const auto duration = [](double ms) {
    return ms < 1 ? fmt::format("{:.1f} us", ms * 1000) : fmt::format("{:.2f} ms", ms);
  };
  Table rows;
  for (const auto& [name, tensor] : measured.inputs) {
    rows.push_back({"input", fmt::format("{} {}", name, tensor)});
  }
  rows.push_back({"load", duration(measured.load)});
  rows.push_back({"first call", duration(measured.first_call)});
  rows.push_back({"calls", std::to_string(measured.sorted_calls.size())});
  for (const Percentile& percentile : kPercentiles) {
    rows.push_back({fmt::format("  {}", percentile.name), duration(measured.latency(percentile))});
  }
  if (measured.peak_bytes) rows.push_back({"peak memory", format_bytes(*measured.peak_bytes)});
  print_table(std::move(rows));
}

Json measurements_json(const Measurements& measured) {
  Json inputs = Json::array();
  for (const NamedTensor& input : measured.inputs) inputs.push_back(to_json(input));
  Json latency;
  for (const Percentile& at : kPercentiles) latency[at.name] = measured.latency(at);
  return {{"inputs", inputs},
          {"load_ms", measured.load},
          {"first_call_ms", measured.first_call},
          {"calls", measured.sorted_calls.size()},
          {"latency_ms", latency},
          {"peak_memory_bytes", measured.peak_bytes ? Json(*measured.peak_bytes) : Json()}};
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

  bool enough(std::size_t done, Clock::time_point start) const {
    return calls > 0 ? done >= calls : done >= 5 && milliseconds_since(start) >= 2000;
  }

  Measurements measure() const {
    Measurements measured;
    const Clock::time_point opened = Clock::now();
    ModelSession session(std::filesystem::path(call.model), call.session);
    measured.load = milliseconds_since(opened);

    measured.inputs = call.inputs_for(session);
    const auto time_call = [&] {
      const Clock::time_point start = Clock::now();
      session.call(call.function, measured.inputs);
      return milliseconds_since(start);
    };
    measured.first_call =
        call.has_inputs()
            ? time_call()
            : with_context("on seeded inputs, with 1 for each free size that no --dim gives",
                           time_call);
    std::vector<double>& times = measured.sorted_calls;
    for (const auto start = Clock::now(); !enough(times.size(), start);)
      times.push_back(time_call());
    std::ranges::sort(times);
    measured.peak_bytes = peak_memory();
    return measured;
  }

  void run() const {
    if (json) return print_json(measurements_json(measure()));
    print_text(measure());
  }
};

}  // namespace

Command bench_command() {
  return make_command<Bench>("bench", "Measure a model's load time, latency and peak memory");
}

}  // namespace spool::cli
