#pragma once

#include <set>

#include "core/recently_used.hpp"
#include "flutter_ml/compiled_script.hpp"

namespace spool::flutter_ml {

/// Named f32 tensors on one device, and the tapes that were lately compiled for them. Whatever it
/// refuses changes nothing. One thread uses it at a time.
class Executor {
 public:
  struct Options {
    std::string device = "cpu";
    std::size_t threads = 0;
    std::function<void(const std::string&)> warn{};  ///< Hears of each kind of `Fault` once.
    std::function<void(const std::string&)> note{};  ///< Hears of each tape that is compiled.
  };

  explicit Executor(Options options);

  /// Copies the elements.
  void load(std::string_view name, const Tensor& tensor);
  /// May share the tensor's memory, which is then never written again.
  Tensor retrieve(std::string_view name) const;
  void fill_uniform(std::string_view name, float scale, std::int32_t seed);
  void free(std::string_view name);
  void run(const Script& script);

  /// Null if there is no such tensor.
  const Shape* shape(std::string_view name) const;
  /// In order of their bytes.
  std::vector<std::string_view> names() const;
  std::int64_t compilations() const { return compilations_; }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  const DeviceTensor& find(std::string_view name) const;
  CompiledScript compile(const Script& script, std::span<const Binding> bindings);

  Options options_;
  std::unique_ptr<Device> device_;
  std::unordered_map<std::string, DeviceTensor, Hash, std::equal_to<>> tensors_;
  RecentlyUsed<std::string, CompiledScript> compiled_;
  std::set<Fault> warned_;
  std::int64_t compilations_ = 0;
  std::size_t loaded_bytes_ = 0;  ///< Since the heap was last trimmed.
};

}  // namespace spool::flutter_ml
