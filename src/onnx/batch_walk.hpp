// Following the batch through a model, and mending the constants that hold its size.
#pragma once

#include "onnx/batch_check.hpp"
#include "onnx/editing.hpp"

namespace spool::onnx {

/// A batch of 1 leaves no trace in a shape, so a `Reshape` may have several axes to put it in. This
/// counts through the ways to choose. Like reshapes choose alike, so depth adds no ways.
class Guesses {
 public:
  /// Which of `count` answers to give to a question, in this round.
  std::size_t choose(const std::string& question, std::size_t count);
  /// Changes the latest answer that can be. False if every way has been tried.
  bool advance();

 private:
  struct Guess {
    std::string question;
    std::size_t count;
    std::size_t answer = 0;
  };

  std::vector<Guess> guesses_;
};

/// Edits `proto`, which parses as `model`, so that each value has the batch in one axis or in none.
/// `inputs` are the fixed ones. Gives the values that are left to be compared, in order: none if
/// nothing was edited and no node can mix examples. A refusal names the node.
std::vector<Probe> follow_batch(Proto& proto, const Model& model, const Values& inputs,
                                const Batch& batch, const CompileOptions& options,
                                Guesses& guesses);

}  // namespace spool::onnx
