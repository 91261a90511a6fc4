// What the commands that run a model share: where it runs, and on what.
#pragma once

#include "cli/model_file.hpp"

namespace spool::cli {

/// --device and --threads.
Options device_options(SessionOptions& session);

inline Option trap_nan_option(SessionOptions& session) {
  return {"--trap-nan", "", &session.trap_nan, "Stop at the first NaN, and name its node"};
}

/// One call of a model, as the command line gives it.
struct Call {
  std::string model;
  std::string function = "predict";
  std::string archive;
  NamedTexts files;
  SessionOptions session;

  Options options();
  bool has_inputs() const { return !archive.empty() || !files.empty(); }
  /// The arrays of the archive, and those of the files, which replace any of the same name.
  /// A file is prepared as the model's training data was.
  NamedTensors read_inputs(const ModelSession& model_session) const;
  /// For a tool with a machine of its own: the tape that the session would run. The inputs become
  /// those that the tape would get, with the state.
  Tape tape_for(ModelSession& model_session, NamedTensors& inputs) const;
  /// Refuses to write the model, or any file of inputs.
  void refuse_to_replace(const std::string& path) const;
};

/// A call that has seeded inputs if it is given none.
struct SeededCall : Call {
  Dims dims;
  std::int64_t default_size = 1;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): it adds to those of a call.
  Options options();
  /// What a failure on seeded inputs begins with, since other sizes may mend it.
  std::string on_seeded_inputs() const;
  NamedTensors inputs_for(const ModelSession& model_session) const;
};

}  // namespace spool::cli
