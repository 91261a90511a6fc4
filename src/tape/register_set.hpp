#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <vector>

namespace spool::tape {

/// Some of a function's registers. It takes room only for the words of 64 that have had a member,
/// so a long function can afford one for each of its jumps.
class RegisterSet {
 public:
  bool has(std::size_t index) const { return (bits_at(index / 64) & bit(index)) != 0; }
  void add(std::size_t index) { word_at(index / 64) |= bit(index); }
  void remove(std::size_t index) {
    if (has(index)) word_at(index / 64) &= ~bit(index);
  }

  /// Returns whether that added anything.
  bool unite(const RegisterSet& other) {
    bool has_grown = false;
    std::vector<Word> all;
    auto own = words_.begin();
    for (Word word : other.words_) {
      for (; own != words_.end() && own->number > word.number; ++own) all.push_back(*own);
      const std::uint64_t had = own != words_.end() && own->number == word.number ? own++->bits : 0;
      has_grown |= (word.bits & ~had) != 0;
      all.push_back({word.number, word.bits | had});
    }
    all.insert(all.end(), own, words_.end());
    std::erase_if(all, [](const Word& word) { return word.bits == 0; });
    words_ = std::move(all);
    return has_grown;
  }

  /// In rising order.
  std::vector<std::size_t> without(const RegisterSet& other) const {
    std::vector<std::size_t> members;
    for (auto word = words_.rbegin(); word != words_.rend(); ++word) {
      for (auto bits = word->bits & ~other.bits_at(word->number); bits != 0; bits &= bits - 1)
        members.push_back(64 * word->number + static_cast<std::size_t>(std::countr_zero(bits)));
    }
    return members;
  }

  /// A measure of its memory, and of the time that `unite` takes.
  std::size_t words() const { return words_.size(); }

 private:
  struct Word {
    std::size_t number;
    std::uint64_t bits;
  };

  static std::uint64_t bit(std::size_t index) { return std::uint64_t{1} << index % 64; }

  std::uint64_t bits_at(std::size_t number) const {
    const auto found = std::ranges::lower_bound(words_, number, std::greater(), &Word::number);
    return found != words_.end() && found->number == number ? found->bits : 0;
  }

  std::uint64_t& word_at(std::size_t number) {
    auto found = std::ranges::lower_bound(words_, number, std::greater(), &Word::number);
    if (found == words_.end() || found->number != number) found = words_.insert(found, {number, 0});
    return found->bits;
  }

  /// The highest first, since a walk from the function's end meets ever lower registers.
  std::vector<Word> words_;
};

}  // namespace spool::tape
