#include <spool/model_session.hpp>

#include "onnx/model_tape.hpp"
#include "onnx/model_variants.hpp"

namespace spool {

ModelSession::ModelSession(const std::filesystem::path& path, const SessionOptions& options,
                           const CompileOptions& compile)
    : variants_(std::make_unique<detail::ModelVariants>(onnx::Source(path), options, compile)) {}

ModelSession::ModelSession(std::span<const std::byte> bytes, const SessionOptions& options,
                           const CompileOptions& compile)
    : variants_(std::make_unique<detail::ModelVariants>(onnx::Source(bytes), options, compile)) {}

ModelSession::ModelSession(const Tape& tape, const SessionOptions& options)
    : variants_(std::make_unique<detail::ModelVariants>(tape, options)) {}

ModelSession::ModelSession(ModelSession&&) noexcept = default;
ModelSession& ModelSession::operator=(ModelSession&&) noexcept = default;
ModelSession::~ModelSession() = default;

NamedTensors ModelSession::call(const std::string& function, const NamedTensors& inputs,
                                const std::vector<std::string>& outputs) {
  return variants_->call(function, inputs, outputs);
}

void ModelSession::cancel() noexcept {
  if (variants_) variants_->canceller.cancel();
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

Tensor ModelSession::get_global(const std::string& name) const {
  return variants_->current()->get_global(name);
}

void ModelSession::set_global(const std::string& name, const Tensor& value) {
  variants_->current()->set_global(name, value);
}

Tape ModelSession::tape() const { return variants_->tape(); }

void ModelSession::save(const std::filesystem::path& path) const { variants_->save(path); }

Tape onnx::tape_for(ModelSession& session, NamedTensors& inputs) {
  return detail::ModelVariants::of(session).tape_for(inputs);
}

}  // namespace spool
