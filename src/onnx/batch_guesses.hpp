#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace spool::onnx {

/// A batch of 1 leaves no trace in a shape, so a `Reshape` may have several axes to put it in. This
/// counts through the ways to choose. Like reshapes choose alike, so depth adds no ways.
class Guesses {
 public:
  /// Which of `count` answers to give to a question, in this round.
  std::size_t choose(const std::string& question, std::size_t count) {
    const auto found = std::ranges::find(guesses_, question, &Guess::question);
    if (found != guesses_.end()) return found->answer;
    guesses_.push_back({question, count});
    return 0;
  }

  /// Changes the latest answer that can be. False if every way has been tried.
  bool advance() {
    while (!guesses_.empty() && ++guesses_.back().answer == guesses_.back().count)
      guesses_.pop_back();
    return !guesses_.empty();
  }

 private:
  struct Guess {
    std::string question;
    std::size_t count;
    std::size_t answer = 0;
  };

  std::vector<Guess> guesses_;
};

}  // namespace spool::onnx
