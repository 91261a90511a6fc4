#include <spool/model_session.hpp>

#include <algorithm>
#include <list>

#include "devices/registry.hpp"
#include "onnx/binder.hpp"
#include "onnx/model_breakpoints.hpp"
#include "onnx/model_ports.hpp"
#include "onnx/source.hpp"
#include "vm/handles.hpp"

namespace spool {
namespace {

using onnx::Binder;

constexpr std::size_t kVariantsKept = 8;

template <class Named>
std::vector<tape::Port> names_of(const std::vector<Named>& list) {
  std::vector<tape::Port> ports;
  ports.reserve(list.size());
  for (const Named& item : list) ports.push_back({item.name, {}});
  return ports;
}

const tape::Signature& predict_of(const Tape& tape) {
  const vm::Module& module = *tape.handle()->module;
  return module.program().functions[module.find_function("predict")].signature;
}

/// Moves the state, and copies the globals: or else each variant would draw the same numbers.
void hand_over(Session& last, Session& next) {
  for (const Port& global : next.tape().globals()) {
    if (std::ranges::count(last.tape().globals(), global.name, &Port::name) > 0)
      next.set_global(global.name, last.global(global.name));
  }
  if (next.handle()->feedback.links().empty()) return;
  next.handle()->feedback.hold(last.handle()->feedback.held());
  last.reset();
}

}  // namespace

class ModelSession::Variants {
 public:
  Variants(const Tape& tape, SessionOptions options) : options_(std::move(options)) { adopt(tape); }

  Variants(onnx::Source source, SessionOptions options, const CompileOptions& compile)
      : options_(std::move(options)) {
    if (source.is_tape()) {
      adopt(source.open(compile));
      return;
    }
    onnx::Model model = source.parse();
    Binder binder(model, compile);
    origin_.emplace(Origin{std::move(source), std::move(model), std::move(binder)});
    start();
    metadata = compile.metadata;
    metadata.insert(origin_->model->metadata.begin(), origin_->model->metadata.end());
    ports = onnx::ModelPorts::of(*origin_->model, origin_->binder, links_,
                                 kept_.empty() ? nullptr : kept_.front().session.get());
    may_vary_ = kept_.empty() || origin_->binder.may_vary();
    forget_model();
  }

  NamedTensors call(const std::string& function, const NamedTensors& given,
                    const std::vector<std::string>& wanted) {
    breakpoints_.check_not_inside();
    if (!origin_) return kept_.front().session->call(function, given, wanted);
    if (function != "predict")
      fail("the model has no function {}; it has 'predict'", quote(function));

    std::set<std::string> inner;
    for (const std::string& name : wanted) {
      if (!ports.output_names.contains(name)) inner.insert(name);
    }
    NamedTensors named = may_vary_ ? ports.with_names(given) : NamedTensors();
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Session> session = select(named, inner);
    // A breakpoint's values are further outputs of the tape, for which nobody has asked.
    std::vector<std::string> usual;
    if (wanted.empty() && !breakpoints_.is_empty())
      std::ranges::transform(ports.outputs, std::back_inserter(usual), &Port::name);
    if (options_.state.empty()) lock.unlock();  // Or else the state must stay where it is.
    return session->call(function, may_vary_ ? named : given, wanted.empty() ? usual : wanted);
  }

  Tape tape_for(NamedTensors& given) {
    given = ports.with_names(given);
    const std::unique_lock lock = enter();
    return (origin_ ? select(given, {}) : kept_.front().session)->tape();
  }

  void reset() {
    const std::unique_lock lock = enter();
    if (!kept_.empty()) kept_.front().session->reset();
  }

  void break_at(const std::string& where, Session::Breakpoint breakpoint) {
    const std::unique_lock lock = enter();
    breakpoints_.add(where, std::move(breakpoint));
    try {
      origin_ ? start_over() : breakpoints_.set_newest_in(*kept_.front().session);
    } catch (...) {
      breakpoints_.remove_newest();
      throw;
    }
  }

  void unbreak(const std::string& where) {
    const std::unique_lock lock = enter();
    if (!breakpoints_.remove(where)) return;
    for (const Variant& variant : kept_) variant.session->unbreak(where);  // Waits for its calls.
    if (origin_) start_over();
  }

  std::shared_ptr<Session> current() {
    const std::unique_lock lock = enter();
    if (kept_.empty()) throw NeedsBinding(*unbound_);
    return kept_.front().session;
  }

  onnx::ModelPorts ports;
  std::map<std::string, std::string> metadata;

 private:
  /// What it takes to compile again.
  struct Origin {
    onnx::Source source;
    std::optional<onnx::Model> model;
    Binder binder;
  };

  struct Variant {
    std::string key;              ///< Of its binding.
    std::set<std::string> inner;  ///< The values that it keeps because a call asked for them.
    CompileOptions options;
    std::shared_ptr<Session> session;
  };

  std::unique_lock<std::mutex> enter() {
    breakpoints_.check_not_inside();
    return std::unique_lock(mutex_);
  }

  void adopt(const Tape& tape) {
    const Session& session = *kept_.emplace_front(Variant{"", {}, {}, open(tape)}).session;
    metadata = tape.metadata();
    ports = onnx::ModelPorts::of(session);
  }

  /// Compiles the model as it is, or learns why it cannot be.
  void start() {
    auto& [source, model, binder] = *origin_;
    links_ = vm::resolve_links(options_.state, names_of(model->graph.outputs),
                               names_of(binder.inputs()));
    for (const auto& link : links_) binder.mark_as_state(link.second);
    options_.state = links_;  // A pattern might also match an inner value.
    try {
      kept_.push_front(compile({}, {}));
    } catch (const NeedsBinding& needs) {
      binder.learn(needs);
      unbound_ = needs;
      open_device(options_.device, 1);  // To refuse an unknown one now.
    }
  }

  const onnx::Model& model() {
    if (!origin_->model) origin_->model = origin_->source.parse();
    return *origin_->model;
  }

  /// Most models are seldom compiled again, and should not cost their size twice.
  void forget_model() {
    if (unbound_) return;
    origin_->model.reset();
    evict(origin_->source.bytes().owner, origin_->source.bytes().bytes);
  }

  Tape compile(CompileOptions options) {
    for (std::string& where : breakpoints_.values(origin_->source, model(), options))
      options.keep.push_back(std::move(where));
    return origin_->source.compile(model(), options);
  }

  std::shared_ptr<Session> open(const Tape& tape) const {
    auto session = std::make_shared<Session>(tape, options_);
    breakpoints_.set_in(*session);
    return session;
  }

  Variant compile(const Binder::Binding& binding, const std::set<std::string>& inner) {
    const auto options = [&] {
      CompileOptions all = origin_->binder.options(binding);
      all.keep.insert(all.keep.end(), inner.begin(), inner.end());
      return all;
    };
    Tape tape = compile(options());
    if (origin_->binder.untie_lengths(predict_of(tape), links_)) tape = compile(options());
    return {binding.key(), inner, options(), open(tape)};
  }

  /// Runs `work`, which may parse the model, and then lets that go.
  template <class Work>
  void with_model(const Work& work) {
    try {
      work();
    } catch (...) {
      forget_model();
      throw;
    }
    forget_model();
  }

  /// Compiles the last variant for the present breakpoints, and drops the others.
  void start_over() {
    if (kept_.empty()) return;
    Variant next = kept_.front();
    with_model([&] { next.session = open(compile(next.options)); });
    hand_over(*kept_.front().session, *next.session);
    kept_ = {std::move(next)};
  }

  /// The session for a call, which is left with the inputs that it takes.
  std::shared_ptr<Session> select(NamedTensors& call, const std::set<std::string>& inner) {
    const std::shared_ptr<Session> last = kept_.empty() ? nullptr : kept_.front().session;
    for (;;) {
      const Binder::Binding binding = may_vary_ ? origin_->binder.bind(call) : Binder::Binding();
      try {
        const auto found = std::ranges::find_if(kept_, [&, key = binding.key()](const auto& each) {
          return each.key == key && each.inner == inner;
        });
        if (found == kept_.end()) {
          with_model([&] { kept_.push_front(compile(binding, inner)); });
        } else {
          kept_.splice(kept_.begin(), kept_, found);
        }
      } catch (const NeedsBinding& needs) {
        if (origin_->binder.learn(needs)) continue;
        throw;
      }
      std::erase_if(call, [&](const NamedTensor& input) {
        return binding.constants.find(input.name) != nullptr;
      });
      break;
    }
    if (kept_.size() > kVariantsKept) kept_.pop_back();

    const std::shared_ptr<Session>& next = kept_.front().session;
    if (last && last != next) hand_over(*last, *next);
    return next;
  }

  SessionOptions options_;
  std::optional<Origin> origin_;  ///< Nothing for a tape.
  bool may_vary_ = false;         ///< Whether a call's inputs may need another tape.
  onnx::ModelBreakpoints breakpoints_;
  std::optional<NeedsBinding> unbound_;
  vm::Links links_;
  std::list<Variant> kept_;  ///< The last used comes first, and has the state.
  std::mutex mutex_;
};

ModelSession::ModelSession(const std::filesystem::path& path, const SessionOptions& options,
                           const CompileOptions& compile)
    : variants_(std::make_unique<Variants>(onnx::Source(path), options, compile)) {}

ModelSession::ModelSession(std::span<const std::byte> bytes, const SessionOptions& options,
                           const CompileOptions& compile)
    : variants_(std::make_unique<Variants>(onnx::Source(bytes), options, compile)) {}

ModelSession::ModelSession(const Tape& tape, const SessionOptions& options)
    : variants_(std::make_unique<Variants>(tape, options)) {}

ModelSession::ModelSession(ModelSession&&) noexcept = default;
ModelSession& ModelSession::operator=(ModelSession&&) noexcept = default;
ModelSession::~ModelSession() = default;

NamedTensors ModelSession::call(const std::string& function, const NamedTensors& inputs,
                                const std::vector<std::string>& outputs) {
  return variants_->call(function, inputs, outputs);
}

void ModelSession::reset() { variants_->reset(); }

void ModelSession::bind(const std::string& name, Session::Import import) {
  variants_->current()->bind(name, std::move(import));
}

void ModelSession::break_at(const std::string& where, Session::Breakpoint breakpoint) {
  variants_->break_at(where, std::move(breakpoint));
}

void ModelSession::unbreak(const std::string& where) { variants_->unbreak(where); }

const std::vector<ModelPort>& ModelSession::inputs() const { return variants_->ports.inputs; }

const std::vector<ModelPort>& ModelSession::outputs() const { return variants_->ports.outputs; }

const std::vector<ModelPort>& ModelSession::overridable_initializers() const {
  return variants_->ports.initializers;
}

const std::map<std::string, std::string>& ModelSession::metadata() const {
  return variants_->metadata;
}

Tensor ModelSession::global(const std::string& name) const {
  return variants_->current()->global(name);
}

void ModelSession::set_global(const std::string& name, const Tensor& value) {
  variants_->current()->set_global(name, value);
}

Tape ModelSession::tape() const { return variants_->current()->tape(); }

Tape ModelSession::tape_for(NamedTensors& inputs) { return variants_->tape_for(inputs); }

void ModelSession::save(const std::filesystem::path& path) const {
  variants_->current()->save(path);
}

}  // namespace spool
