#include <spool/model_session.hpp>

#include <algorithm>
#include <list>

#include "devices/registry.hpp"
#include "onnx/binder.hpp"
#include "onnx/source.hpp"
#include "vm/handles.hpp"

namespace spool {
namespace {

using onnx::Binder;

constexpr std::size_t kVariantsKept = 8;

ModelPort describe(const std::string& name, const Type& type, bool has_rank, bool is_optional) {
  ModelPort port{{name, type.dtype, {}, {}, {}}, has_rank, is_optional};
  for (const Axis& axis : type.axes) {
    const bool is_named = axis.size != onnx::own_size(name, port.shape.size());
    port.size_names.push_back(is_named ? axis.size.symbol_name().value_or("") : "");
    port.axis_names.push_back(axis.name);
    port.shape.push_back(axis.size.is_constant() ? axis.size.value() : -1);
  }
  return port;
}

ModelPort describe(const onnx::ValueInfo& declared) {
  const Type* type = std::get_if<Type>(&declared.type);
  return describe(declared.name, type ? *type : Type(), type && declared.has_rank,
                  declared.is_optional);
}

/// What compiling found out about a result, under the names that the model gives its free sizes.
ModelPort refine(const ModelPort& declared, const Port& found) {
  ModelPort port{found, true, declared.is_optional};
  if (declared.shape.size() != found.shape.size()) return port;
  for (std::size_t axis = 0; axis < port.shape.size(); ++axis) {
    if (port.shape[axis] >= 0 || (declared.shape[axis] < 0 && declared.size_names[axis].empty()))
      continue;
    port.shape[axis] = declared.shape[axis];
    port.size_names[axis] = declared.size_names[axis];
  }
  return port;
}

template <class Named>
std::vector<tape::Port> names_of(const std::vector<Named>& list) {
  std::vector<tape::Port> ports;
  ports.reserve(list.size());
  for (const Named& item : list) ports.push_back({item.name, {}});
  return ports;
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
    describe_ports();
    if (kept_.empty()) return;
    // Most models are never compiled again, and should not cost their size twice.
    origin_->model.reset();
    origin_->binder.may_vary() ? origin_->source.remap() : origin_.reset();
  }

  NamedTensors call(const std::string& function, const NamedTensors& given,
                    const std::vector<std::string>& wanted) {
    if (!origin_) return kept_.front().session->call(function, given, wanted);
    if (function != "predict")
      fail("the model has no function {}; it has 'predict'", quote(function));

    NamedTensors named = given;
    for (std::size_t i = 0; i < named.size(); ++i) {
      if (!named[i].name.empty()) continue;
      if (i >= inputs.size())
        fail("there are too many inputs; there must be {}", quote_names(inputs));
      named[i].name = inputs[i].name;
    }
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Session> session = select(named);
    if (options_.state.empty()) lock.unlock();  // Or else the state must stay where it is.
    return session->call(function, named, wanted);
  }

  void reset() {
    const std::lock_guard lock(mutex_);
    if (!kept_.empty()) kept_.front().session->reset();
  }

  std::shared_ptr<Session> current() {
    const std::lock_guard lock(mutex_);
    if (kept_.empty()) throw NeedsBinding(*unbound_);
    return kept_.front().session;
  }

  std::vector<ModelPort> inputs;
  std::vector<ModelPort> outputs;
  std::vector<ModelPort> initializers;
  std::map<std::string, std::string> metadata;

 private:
  /// What it takes to compile again.
  struct Origin {
    onnx::Source source;
    std::optional<onnx::Model> model;
    Binder binder;
  };

  struct Variant {
    std::string key;
    std::shared_ptr<Session> session;
  };

  void adopt(const Tape& tape) {
    const Session& session =
        *kept_.emplace_front(Variant{"", std::make_shared<Session>(tape, options_)}).session;
    const vm::Feedback& feedback = session.handle()->feedback;
    metadata = tape.metadata();
    for (const Signature& function : tape.functions()) {
      if (function.name != "predict") continue;
      for (const Port& port : function.inputs) {
        if (!feedback.gives(port.name)) inputs.push_back({port});
      }
      for (const Port& port : function.outputs) {
        if (!feedback.takes(port.name)) outputs.push_back({port});
      }
    }
  }

  /// Compiles the model as it is, or learns why it cannot be.
  void start() {
    auto& [source, model, binder] = *origin_;
    links_ = vm::resolve_links(options_.state, names_of(model->graph.outputs),
                               names_of(binder.inputs()));
    for (const auto& link : links_) binder.mark_as_state(link.second);
    try {
      kept_.push_front(compile({}));
    } catch (const NeedsBinding& needs) {
      binder.learn(needs);
      unbound_ = needs;
      open_device(options_.device, 1);  // To refuse an unknown one now.
    }
  }

  void describe_ports() {
    for (const Binder::Input& input : origin_->binder.inputs()) {
      if (input.is_state) continue;
      (input.is_initializer ? initializers : inputs)
          .push_back(describe(input.name, input.type, input.has_rank, input.is_optional));
    }
    const std::vector<Port> found =
        kept_.empty() ? std::vector<Port>() : kept_.front().session->tape().function().outputs;
    for (const onnx::ValueInfo& declared : origin_->model->graph.outputs) {
      if (links_.contains(declared.name)) continue;
      const auto port = std::ranges::find(found, declared.name, &Port::name);
      outputs.push_back(port == found.end() ? describe(declared)
                                            : refine(describe(declared), *port));
    }
  }

  /// Exporters often give a cache's length the name of the new tokens' length. Returns whether
  /// there was such a length.
  bool untie_lengths(const Tape& tape) {
    const vm::Module& module = *tape.handle()->module;
    const tape::Signature& signature =
        module.program().functions[module.find_function("predict")].signature;
    bool any = false;
    for (const auto& [from, to] : links_) {
      const auto result = std::ranges::find(signature.outputs, from, &tape::Port::name);
      const auto input = std::ranges::find(signature.inputs, to, &tape::Port::name);
      if (result == signature.outputs.end() || input == signature.inputs.end()) continue;
      bool has_batch = false;
      for (std::size_t axis = 0; axis < std::min(input->type.rank(), result->type.rank()); ++axis) {
        const Size& size = input->type.axes[axis].size;
        const Size& returned = result->type.axes[axis].size;
        if (!origin_->binder.is_tied(size)) continue;
        // What comes out of a branch may hide how it grew.
        if (vm::grows(size, returned) || (has_batch && returned != size)) {
          origin_->binder.untie(to, axis);
          any = true;
        } else {
          has_batch = true;
        }
      }
    }
    return any;
  }

  Variant compile(const Binder::Binding& binding) {
    auto& [source, model, binder] = *origin_;
    if (!model) model = source.parse();
    Tape tape = source.compile(*model, binder.options(binding));
    if (untie_lengths(tape)) tape = source.compile(*model, binder.options(binding));
    return {binding.key(), std::make_shared<Session>(tape, options_)};
  }

  /// The session for a call, which is left with the inputs that it takes.
  std::shared_ptr<Session> select(NamedTensors& call) {
    const std::shared_ptr<Session> last = kept_.empty() ? nullptr : kept_.front().session;
    for (;;) {
      const Binder::Binding binding = origin_->binder.bind(call);
      try {
        const auto found = std::ranges::find(kept_, binding.key(), &Variant::key);
        if (found == kept_.end()) {
          kept_.push_front(compile(binding));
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
    if (!last || last == next) return next;
    // Or else each variant would draw the same random numbers.
    for (const Port& global : next->tape().globals()) {
      if (std::ranges::count(last->tape().globals(), global.name, &Port::name) > 0)
        next->set_global(global.name, last->global(global.name));
    }
    if (!links_.empty()) {
      next->handle()->feedback.hold(last->handle()->feedback.held());
      last->reset();
    }
    return next;
  }

  SessionOptions options_;
  std::optional<Origin> origin_;  ///< Nothing if one tape serves every call.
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

const std::vector<ModelPort>& ModelSession::inputs() const { return variants_->inputs; }

const std::vector<ModelPort>& ModelSession::outputs() const { return variants_->outputs; }

const std::vector<ModelPort>& ModelSession::overridable_initializers() const {
  return variants_->initializers;
}

const std::map<std::string, std::string>& ModelSession::metadata() const {
  return variants_->metadata;
}

Tape ModelSession::tape() const { return variants_->current()->tape(); }

void ModelSession::save(const std::filesystem::path& path) const {
  variants_->current()->save(path);
}

}  // namespace spool
