#include "inspect/check/evidence.hpp"

#include <spool/data.hpp>
#include <spool/model_session.hpp>

#include <algorithm>

#include "core/error.hpp"
#include "core/forms.hpp"
#include "core/text.hpp"
#include "onnx/excerpt.hpp"
#include "onnx/skeleton.hpp"

namespace spool::check {
namespace {

using onnx::Excerpts;

/// A model, and what it fails with.
struct Case {
  onnx::Proto model;
  Settings settings;
};

std::span<const std::byte> bytes_of(const std::string& text) {
  return std::as_bytes(std::span(text));
}

bool can_be_saved(const NamedTensor& input) {
  const DType dtype = input.tensor.dtype();
  return find_dtype(info(dtype).kind, byte_size(dtype)) == dtype;
}

/// These nodes alone, with the inputs that they have in the whole model.
Case cut_out(const Excerpts& whole, const Excerpts::Selection& nodes, const Settings& settings,
             const Finding& finding) {
  ModelSession probe(bytes_of(whole.giving_border(nodes).serialize()), {}, settings.compile);
  NamedTensors given = settings.inputs;
  // Those of the loss.
  std::erase_if(given, [&](const NamedTensor& input) { return !whole.has_input(input.name); });
  NamedTensors values = probe.run(given);
  values.insert(values.end(), given.begin(), given.end());
  values.insert(values.end(), settings.compile.constants.begin(), settings.compile.constants.end());

  Case cut{{},
           {.device = settings.device,
            .threads = settings.threads,
            .tolerance = settings.tolerance,
            .compile = {.optimize = settings.compile.optimize,
                        .skip_passes = settings.compile.skip_passes}}};
  cut.model = whole.excerpt(nodes, values, cut.settings.inputs);
  if (finding.is_golden) cut.settings.golden = {{finding.value, finding.expected}};
  return cut;
}

/// That case, if it fails at the stage at which the original did.
std::optional<Case> failing_cut(const Excerpts& whole, const Excerpts::Selection& nodes,
                                const Settings& settings, const Report& original) {
  try {
    Case cut = cut_out(whole, nodes, settings, *original.finding);
    if (!std::ranges::all_of(cut.settings.inputs, can_be_saved)) return {};
    const Report report = run(onnx::Source(bytes_of(cut.model.serialize())), cut.settings);
    if (!report.finding || report.stages.back().name != original.stages.back().name) return {};
    return cut;
  } catch (const Error&) {
    return {};  // Such as a cut through a sequence.
  }
}

Excerpts::Selection nodes_of(const Finding& finding, const Excerpts& model) {
  return model.find(finding.nodes, HeldName::parse(finding.value).name);
}

/// Drops each node without which the case still fails, but for those of the finding.
Case trimmed(Case cut, const Report& report) {
  constexpr std::size_t kMostNodes = 100;  // Each costs a check of the rest.
  for (std::size_t next = 0;;) {
    const Excerpts model(cut.model);
    if (next >= model.size() || model.size() > kMostNodes) return cut;
    const Excerpts::Selection rest = model.without(next++);
    if (rest.size() == model.size() ||
        !std::ranges::includes(rest, nodes_of(*report.finding, model)))
      continue;
    if (std::optional<Case> smaller = failing_cut(model, rest, cut.settings, report)) {
      cut = std::move(*smaller);
      next = static_cast<std::size_t>(std::distance(rest.begin(), rest.lower_bound(next)));
    }
  }
}

std::optional<Case> find_small_case(const Excerpts& whole, const Settings& settings,
                                    const Report& report) {
  const Excerpts::Selection seeds = nodes_of(*report.finding, whole);
  if (seeds.empty()) return {};
  // A golden output says nothing of a part that is fed with Spool's own values.
  if (report.finding->is_golden)
    return failing_cut(whole, whole.around(seeds, whole.size(), 0), settings, report);

  std::set<Excerpts::Selection> tried;
  for (std::size_t steps = 0;; steps += 1 + steps / 2) {
    // A pass may do nothing to a node until it sees who reads it.
    for (const std::size_t later : {std::size_t{0}, steps}) {
      const Excerpts::Selection nodes = whole.around(seeds, steps, later);
      if (!tried.insert(nodes).second) continue;
      if (std::optional<Case> cut = failing_cut(whole, nodes, settings, report))
        return trimmed(std::move(*cut), report);
    }
    if (steps >= whole.size()) return {};
  }
}

NamedTensors tensors_of(const Finding& finding) {
  NamedTensors all{{"expected", finding.expected}, {"actual", finding.actual}};
  for (std::size_t i = 0; i < finding.operands.size(); ++i)
    all.push_back({fmt::format("operand_{}", i), finding.operands[i].tensor});
  return all;
}

}  // namespace

Evidence save_evidence(const onnx::Source& model, const Settings& settings, const Report& report,
                       const std::filesystem::path& folder) {
  if (std::error_code error; !std::filesystem::create_directories(folder, error) && error)
    fail("cannot make the folder {}: {}", quote(folder.string()), error.message());
  Evidence evidence;
  const auto save = [&](const char* file, const NamedTensors& tensors) {
    write_npz(folder / evidence.files.emplace_back(file), tensors);
  };
  save(kSavedTensors, tensors_of(report.finding.value()));

  Case saved{{}, settings};
  if (!model.is_tape()) {
    saved.model = onnx::Proto(model.bytes());
    onnx::inline_external_data(saved.model, model.path());
    const Excerpts whole(saved.model);
    if (std::optional<Case> cut = find_small_case(whole, settings, report)) {
      saved = std::move(*cut);
      evidence.is_cut = true;
    }
    evidence.all_nodes = whole.size();
    evidence.nodes = saved.model[onnx::kModelGraph].all(onnx::kGraphNode).size();
    saved.model.save(folder / evidence.files.emplace_back(kSavedModel));
  }
  save(kSavedInputs, saved.settings.inputs);
  if (!saved.settings.golden.empty()) save(kSavedGolden, saved.settings.golden);
  return evidence;
}

}  // namespace spool::check
