#pragma once

#include <atomic>
#include <mutex>
#include <shared_mutex>

#include "vm/interpreter.hpp"

namespace spool::vm {

/// A tape on a device, with its globals: what the public interfaces call a session. Any number of
/// threads may use it. Those that only read the globals run at once, each in an interpreter of its
/// own; one that assigns them runs alone. So an import may use the machine that called it only if
/// neither assigns anything; otherwise that is refused.
class Machine {
 public:
  Machine(std::shared_ptr<const Module> module, std::unique_ptr<Device> device,
          const Limits& limits = {});

  const Module& module() const { return *state_.module; }
  Device& device() const { return *state_.device; }
  const Limits& limits() const { return state_.limits; }

  void bind(std::string_view import, Import function);

  /// Has it watch every later call, after those that do already.
  void observe(std::shared_ptr<Observer> observer);
  /// Drops the observers for which `is_unwanted` holds, and says how many that was.
  std::size_t forget_observers(const std::function<bool(const Observer&)>& is_unwanted);

  bool has_observers() const { return has_observers_; }

  /// Checks the inputs, which are in the order of the signature, and never changes them. Nothing
  /// else refers to the results' memory.
  std::vector<Tensor> call(std::size_t function, std::span<const Tensor> inputs);

  // The three steps of that, for those who keep tensors on the device.
  /// The result may refer to the tensor's memory, and then does not own it.
  DeviceTensor lend(const Tensor& tensor) const;
  /// Replaces the inputs in `values` by the results, which may share memory with anything. `also`
  /// watches just this call.
  void call(std::size_t function, std::vector<DeviceTensor>& values, Observer* also = nullptr);
  /// Empties `values`, and gives those that are `wanted`, copied if anything else refers to them.
  std::vector<Tensor> release(std::vector<DeviceTensor>& values,
                              std::span<const std::size_t> wanted) const;

  /// A copy.
  Tensor global(std::string_view name);
  void set_global(std::string_view name, const Tensor& value);

  void set_metadata(const std::string& key, std::string value);
  /// Writes the tape with the present globals and metadata, and whatever `amend` makes of that.
  void save(const std::filesystem::path& path,
            const std::function<void(tape::Program&)>& amend = {});

  /// What the finished calls hold for their temporaries.
  std::size_t workspace_bytes();

 private:
  DeviceTensor& find_global(std::string_view name);
  DeviceTensor upload(const tape::Stored& stored) const;
  /// Uploads the constants that a function reads, and takes the globals that it assigns out of the
  /// tape, if it is called for the first time. Refuses one whose imports are not all bound.
  void prepare(std::size_t function);
  void call_observed(Interpreter& interpreter, std::size_t function,
                     std::vector<DeviceTensor>& values, Observer* also);

  State state_;
  std::map<std::string, std::string> metadata_;  ///< What has been set since the tape was loaded.
  std::vector<std::shared_ptr<Observer>> observers_;
  std::atomic<bool> has_observers_ = false;  ///< To be read before the lock is taken.
  std::shared_timed_mutex state_mutex_;
  std::list<Interpreter> idle_;
  std::vector<bool> is_prepared_;  ///< For each function.
  std::mutex idle_mutex_;          ///< Guards that too.
};

}  // namespace spool::vm
