// What the C API's opaque pointers point to.
#pragma once

#include <spool/spool.h>

#include <deque>

#include "vm/feedback.hpp"

struct spool_tape {
  /// Refuses bytes that are not a valid tape. `what` is what messages call it.
  spool_tape(spool::SharedBytes bytes, std::string what);
  spool_tape(const spool_tape&) = delete;
  spool_tape& operator=(const spool_tape&) = delete;

  std::string label;
  std::shared_ptr<const spool::vm::Module> module;
  std::vector<spool_signature> functions;
  std::vector<spool_signature> imports;
  std::vector<spool_port> globals;
  std::vector<spool_metadata> metadata;

 private:
  /// What a `spool_port` points to, besides the module's own names.
  struct PortArrays {
    spool::Shape shape;
    std::array<std::string, spool::kMaxRank> symbols;
    std::array<const char*, spool::kMaxRank> size_names;
    std::array<const char*, spool::kMaxRank> axis_names;
  };

  spool_port describe(const std::string& name, const spool::Type& type);
  const spool_port* describe(const std::vector<spool::tape::Port>& ports);
  spool_signature describe(const spool::tape::Signature& signature);

  std::deque<PortArrays> arrays_;
  std::deque<std::vector<spool_port>> port_lists_;
};

struct spool_session {
  spool_session(const spool_tape& tape, std::unique_ptr<spool::Device> device,
                const spool::vm::Limits& limits, const spool::vm::Links& state);

  spool::vm::Machine machine;
  spool::vm::Feedback feedback;
  std::vector<spool_feedback> links;
  spool::Canceller canceller;
};

struct spool_results {
  /// Takes the tensors; `name(i)` gives each one's name.
  spool_results(std::vector<spool::Tensor> results,
                const std::function<std::string_view(std::size_t)>& name);

  std::vector<spool::Tensor> tensors;
  std::vector<std::string> names;
  std::vector<spool_tensor> descriptions;
};

struct spool_import_call {
  std::vector<spool::Tensor> results;
};
