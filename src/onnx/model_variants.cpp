#include "onnx/model_variants.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/waiting.hpp"
#include "devices/registry.hpp"
#include "vm/handles.hpp"

namespace spool::detail {
namespace {

constexpr std::size_t kVariantsKept = 8;

void copy_globals(const Session& from, Session& to) {
  for (const Port& global : to.tape().globals()) {
    if (std::ranges::count(from.tape().globals(), global.name, &Port::name) > 0)
      to.set_global(global.name, from.get_global(global.name));
  }
}

/// Moves the state, and copies the globals: or else each variant would draw the same numbers.
void hand_over(Session& last, Session& next) {
  copy_globals(last, next);
  if (next.handle()->feedback.links().empty()) return;
  next.handle()->feedback.hold(last.handle()->feedback.held());
  last.reset();
}

/// So that a session which is made later has the limits of now.
SessionOptions with_present_limits(SessionOptions options) {
  if (options.max_memory == 0) options.max_memory = limit_of(Limit::kMemory);
  if (options.max_call_depth == 0) options.max_call_depth = limit_of(Limit::kCallDepth);
  if (options.max_steps == 0) options.max_steps = limit_of(Limit::kSteps);
  return options;
}

}  // namespace

ModelVariants::ModelVariants(const Tape& tape, SessionOptions options)
    : options_(std::move(options)) {
  adopt(tape);
}

ModelVariants::ModelVariants(onnx::Source source, SessionOptions options,
                             const CompileOptions& compile)
    : options_(with_present_limits(std::move(options))) {
  if (source.is_tape()) {
    adopt(source.open(compile));
    return;
  }
  compiler_.emplace(std::move(source), compile, options_.state, breakpoints_);
  options_.state = compiler_->links();  // A pattern might also match an inner value.
  start();
  const onnx::Model& model = compiler_->model();
  metadata = compile.metadata;
  metadata.insert(model.metadata.begin(), model.metadata.end());
  ports = onnx::ModelPorts::of(model, compiler_->binder(), compiler_->links(),
                               kept_.empty() ? nullptr : kept_.front().session.get());
  may_vary_ = kept_.empty() || compiler_->binder().may_vary();
  if (!unbound_) compiler_->let_model_go();
}

NamedTensors ModelVariants::call(const std::string& function, const NamedTensors& given,
                                 const std::vector<std::string>& wanted) {
  breakpoints_.check_not_inside();
  const Canceller::Scope cancellable(canceller);
  if (!compiler_) return kept_.front().session->call(function, given, wanted);
  if (function != "predict")
    fail("the model has no function {}; it has 'predict'", quote(function));

  std::set<std::string> inner;
  for (const std::string& name : wanted) {
    if (!ports.output_names.contains(name)) inner.insert(name);
  }
  NamedTensors named = may_vary_ ? ports.with_names(given) : NamedTensors();
  std::unique_lock lock = await_lock<std::unique_lock>(mutex_);
  const std::shared_ptr<Session> session = select(named, inner);
  // A breakpoint's values are further outputs of the tape, for which nobody has asked.
  std::vector<std::string> usual;
  if (wanted.empty() && !kept_.front().is_plain)
    std::ranges::transform(ports.outputs, std::back_inserter(usual), &Port::name);
  if (options_.state.empty()) lock.unlock();  // Or else the state must stay where it is.
  return session->call(function, may_vary_ ? named : given, wanted.empty() ? usual : wanted);
}

void ModelVariants::reset() {
  const std::unique_lock lock = enter();
  if (!kept_.empty()) kept_.front().session->reset();
}

void ModelVariants::break_at(const std::string& where, Session::Breakpoint breakpoint) {
  const std::unique_lock lock = enter();
  breakpoints_.add(where, std::move(breakpoint));
  try {
    compiler_ ? start_over() : breakpoints_.set_newest_in(*kept_.front().session);
  } catch (...) {
    breakpoints_.remove_newest();
    throw;
  }
}

void ModelVariants::unbreak(const std::string& where) {
  const std::unique_lock lock = enter();
  if (!breakpoints_.remove(where)) return;
  {
    const CancelShield shield;  // Each waits for its calls, and none may be left out.
    for (const Variant& variant : kept_) variant.session->unbreak(where);
  }
  if (compiler_) start_over();
}

Tape ModelVariants::tape() {
  const std::unique_lock lock = enter();
  return plain_tape();
}

Tape ModelVariants::tape_for(NamedTensors& given) {
  given = ports.with_names(given);
  const std::unique_lock lock = enter();
  if (compiler_) select(given, {});
  return plain_tape();
}

void ModelVariants::save(const std::filesystem::path& path) {
  std::unique_lock lock = enter();
  const Tape plain = plain_tape();
  const std::shared_ptr<Session> session = latest().session;
  lock.unlock();
  if (session->tape().handle()->module == plain.handle()->module) return session->save(path);
  Session copy(plain, {.threads = 1});
  copy_globals(*session, copy);
  copy.save(path);
}

std::shared_ptr<Session> ModelVariants::current() {
  const std::unique_lock lock = enter();
  return latest().session;
}

std::unique_lock<std::timed_mutex> ModelVariants::enter() {
  breakpoints_.check_not_inside();
  return await_lock<std::unique_lock>(mutex_);
}

ModelVariants::Variant& ModelVariants::latest() {
  if (kept_.empty()) throw NeedsBinding(*unbound_);
  return kept_.front();
}

Tape ModelVariants::plain_tape() {
  Variant& variant = latest();
  for (const Variant& each : kept_) {
    if (each.key == variant.key && each.plain) return *each.plain;
  }
  return variant.plain.emplace(compiler_->compile_plain(variant.options));
}

void ModelVariants::adopt(const Tape& tape) {
  kept_.push_front(open("", {}, {{}, tape, /*is_plain=*/true}));
  metadata = tape.metadata();
  ports = onnx::ModelPorts::of(*kept_.front().session);
}

void ModelVariants::start() {
  try {
    const onnx::Binder::Binding none;
    kept_.push_front(open(none.key(), {}, compiler_->compile(none, {})));
  } catch (const NeedsBinding& needs) {
    compiler_->binder().learn(needs);
    unbound_ = needs;
    open_device(options_.device, 1);  // To refuse an unknown one now.
  }
}

void ModelVariants::start_over() {
  if (kept_.empty()) return;
  const Variant& last = kept_.front();
  Variant next = open(last.key, last.inner, compiler_->compile(last.options, last.inner));
  hand_over(*last.session, *next.session);
  kept_ = {std::move(next)};
}

ModelVariants::Variant ModelVariants::open(std::string key, std::set<std::string> inner,
                                           onnx::ModelCompiler::Compiled compiled) const {
  auto session = std::make_shared<Session>(compiled.tape, options_);
  breakpoints_.set_in(*session);
  return {std::move(key),
          std::move(inner),
          std::move(compiled.options),
          std::move(session),
          compiled.is_plain,
          compiled.is_plain ? std::optional(compiled.tape) : std::nullopt};
}

std::shared_ptr<Session> ModelVariants::select(NamedTensors& call,
                                               const std::set<std::string>& inner) {
  auto next = kept_.end();
  for (;;) {
    const onnx::Binder::Binding binding =
        may_vary_ ? compiler_->binder().bind(call) : onnx::Binder::Binding();
    const std::string key = binding.key();
    try {
      next = std::ranges::find_if(
          kept_, [&](const Variant& each) { return each.key == key && each.inner == inner; });
      if (next == kept_.end())
        next = kept_.insert(next, open(key, inner, compiler_->compile(binding, inner)));
    } catch (const NeedsBinding& needs) {
      if (compiler_->binder().learn(needs)) continue;
      throw;
    }
    std::erase_if(call, [&](const NamedTensor& input) {
      return binding.constants.find(input.name) != nullptr;
    });
    break;
  }
  if (next != kept_.begin()) hand_over(*kept_.front().session, *next->session);
  kept_.splice(kept_.begin(), kept_, next);
  while (kept_.size() > kVariantsKept) kept_.pop_back();
  return next->session;
}

}  // namespace spool::detail
