#pragma once

#include <mutex>
#include <shared_mutex>

#include "vm/interpreter.hpp"

namespace spool::vm {

/// A tape on a device, with its globals: what the public interfaces call a session. Any number of
/// threads may use it. Those that only read the globals run at once, each in an interpreter of its
/// own; one that assigns them runs alone.
class Machine {
 public:
  Machine(std::shared_ptr<const Module> module, std::unique_ptr<Device> device,
          const Limits& limits = {});

  const Module& module() const { return *state_.module; }

  void bind(std::string_view import, Import function);

  /// Checks the inputs, which are in the order of the signature, and never changes them. Nothing
  /// else refers to the results' memory.
  std::vector<Tensor> call(std::size_t function, std::span<const Tensor> inputs);

  /// A copy.
  Tensor global(std::string_view name);
  void set_global(std::string_view name, const Tensor& value);

  /// Writes the tape with the present globals.
  void save(const std::filesystem::path& path);

  /// What the finished calls hold for their temporaries.
  std::size_t workspace_bytes();

 private:
  struct Context {
    explicit Context(State& state) : interpreter(state) {}

    Interpreter interpreter;
    std::vector<DeviceTensor> values;
  };

  std::vector<Tensor> call_in(Context& context, std::size_t function,
                              std::span<const Tensor> inputs);
  DeviceTensor& find_global(std::string_view name);

  State state_;
  std::shared_mutex state_mutex_;
  std::list<Context> idle_;
  std::mutex idle_mutex_;
};

}  // namespace spool::vm
