#include "inspect/profile.hpp"

#include <algorithm>

#include "devices/registry.hpp"
#include "inspect/stand_ins.hpp"
#include "inspect/summary.hpp"
#include "vm/handles.hpp"
#include "vm/refusals.hpp"

namespace spool {
namespace {

/// Of the latest calls. The example is one of them.
constexpr std::size_t kTimelinesKept = 9;
/// Of the plain calls' times, beyond which a report warns.
constexpr double kMostSpread = 0.25;

template <class T>
std::span<const T> middle_half(const std::vector<T>& sorted) {
  const std::size_t dropped = (sorted.size() + 1) / 4;
  return std::span(sorted).subspan(dropped, sorted.size() - 2 * dropped);
}

class Runner {
 public:
  Runner(const Tape& tape, const NamedTensors& inputs, const ProfileOptions& options)
      : Runner(tape, inputs, options,
               std::make_unique<TimingDevice>(
                   open_device(options.session.device, options.session.threads))) {}

  double plain_call() {
    const Stopwatch watch;
    call();
    return watch.seconds();
  }

  TimedCall timed_call() {
    device_.begin_call();
    call();
    return device_.end_call();
  }

  const std::vector<LaunchSite>& sites() const { return device_.sites(); }
  bool calls_imports() const { return machine_.module().calls_imports(function_); }

 private:
  Runner(const Tape& tape, const NamedTensors& inputs, const ProfileOptions& options,
         std::unique_ptr<TimingDevice> device)
      : device_(*device),
        machine_(tape.handle()->module, std::move(device)),
        function_(machine_.module().find_function(options.function)),
        inputs_(in_port_order(machine_.module().program().functions[function_].signature, inputs)),
        marker_(device_.upload(Tensor::zeros(DType::kI32, {}))) {
    bind_zeros(machine_);
  }

  void call() {
    const std::vector<Tensor> results = machine_.call(function_, inputs_);
    // The host waits for a GPU only when it reads something.
    if (std::ranges::all_of(results, [](const Tensor& result) { return result.count() == 0; }))
      device_.download(marker_);
  }

  TimingDevice& device_;  ///< The machine's.
  vm::Machine machine_;
  std::size_t function_;
  std::vector<Tensor> inputs_;
  DeviceTensor marker_;
};

void take_means(std::vector<double> plain, std::vector<TimedCall> timed, Profile& profile) {
  std::ranges::sort(plain);
  std::ranges::sort(timed, {}, &TimedCall::kernel_seconds);
  const auto count = static_cast<double>(middle_half(plain).size());
  for (const double seconds : middle_half(plain)) profile.plain_seconds += seconds / count;
  const double spread = middle_half(plain).back() / middle_half(plain).front() - 1;
  if (spread > kMostSpread) {
    profile.notes.push_back(fmt::format(
        "The times are unsteady: even the middle half of the calls differ by {:.0f}%. Is the "
        "machine busy?",
        100 * spread));
  }

  profile.tallies.resize(profile.sites.size());
  for (const TimedCall& call : middle_half(timed)) {
    for (std::size_t site = 0; site < call.tallies.size(); ++site) {
      profile.tallies[site].launches += call.tallies[site].launches;
      profile.tallies[site].seconds += call.tallies[site].seconds;
    }
  }
  for (Tally& tally : profile.tallies) tally = {tally.launches / count, tally.seconds / count};

  const double median = timed[timed.size() / 2].kernel_seconds;
  profile.example = std::move(*std::ranges::min_element(timed, {}, [&](const TimedCall& call) {
    return std::pair(call.timeline.empty(), std::abs(call.kernel_seconds - median));
  }));
}

void time_calls(const Tape& tape, Profile& profile) {
  Runner runner(tape, profile.inputs, profile.options);
  runner.plain_call();
  runner.timed_call();

  std::vector<double> plain;
  std::vector<TimedCall> timed;
  const std::size_t wanted = profile.options.calls;
  const Stopwatch watch;
  while (wanted > 0 ? timed.size() < wanted
                    : timed.size() < 3 || (timed.size() < 1000 && watch.seconds() < 2)) {
    plain.push_back(runner.plain_call());
    timed.push_back(runner.timed_call());
    if (timed.size() > kTimelinesKept)
      std::vector<TimedLaunch>().swap(timed[timed.size() - kTimelinesKept - 1].timeline);
  }
  profile.options.calls = timed.size();
  profile.sites = runner.sites();
  take_means(std::move(plain), std::move(timed), profile);
  if (runner.calls_imports()) profile.notes.emplace_back("The tape's imports gave zeros.");
}

}  // namespace

Profile profile(const Tape& tape, const NamedTensors& inputs, const ProfileOptions& options) {
  vm::check_runs_on(tape.handle()->module->program(), options.session.device);
  Profile found{options, inputs};
  time_calls(tape, found);
  found.peaks = measure_peaks(options.session);
  const TapeSummary summary = summarize(tape);
  found.weight_bytes = summary.constant_bytes + summary.global_bytes;
  if (found.example.was_awaited) {
    found.notes.emplace_back(
        "This adapter gives no timestamps, so the host waited for each kernel and timed that. Each "
        "time includes a round trip to the device.");
  }
  if (found.example.timeline.size() == TimedCall::kMostLaunches) {
    found.notes.push_back(fmt::format(
        "The timeline ends after {} launches; the tables take in all.", TimedCall::kMostLaunches));
  }
  return found;
}

}  // namespace spool
