#pragma once

#include <list>
#include <optional>
#include <unordered_map>

namespace spool {

/// Keeps the items that were last used, up to a number and a size in bytes. One that is in use has
/// been taken out, so it cannot be dropped meanwhile. Not safe for several threads.
template <class Key, class Item>
class RecentlyUsed {
 public:
  RecentlyUsed(std::size_t most, std::size_t most_bytes) : most_(most), most_bytes_(most_bytes) {}

  std::optional<Item> take(const Key& key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return std::nullopt;
    std::optional<Item> item = std::move(found->second->item);
    drop(found);
    return item;
  }

  /// The latest item stays, however large it is.
  void keep(Key key, Item item, std::size_t bytes) {
    std::list<Entry> added;  // Made first, so that a failed allocation changes nothing.
    added.push_back({nullptr, std::move(item), bytes});
    const auto [place, is_new] = places_.try_emplace(std::move(key), added.begin());
    if (!is_new) return;
    added.front().key = &place->first;
    latest_first_.splice(latest_first_.begin(), added);
    bytes_ += bytes;
    while (places_.size() > most_ || (bytes_ > most_bytes_ && places_.size() > 1))
      drop(places_.find(*latest_first_.back().key));
  }

 private:
  struct Entry {
    const Key* key;
    Item item;
    std::size_t bytes;
  };
  using Places = std::unordered_map<Key, typename std::list<Entry>::iterator>;

  void drop(typename Places::iterator place) {
    bytes_ -= place->second->bytes;
    latest_first_.erase(place->second);
    places_.erase(place);
  }

  std::size_t most_;
  std::size_t most_bytes_;
  std::list<Entry> latest_first_;
  Places places_;
  std::size_t bytes_ = 0;
};

}  // namespace spool
