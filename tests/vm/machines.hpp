// Small programs, and a fixture that opens them on each device.
#pragma once

#include "support/programs.hpp"
#include "support/refusal.hpp"

namespace spool::testing::machines {

using Floats = std::vector<float>;

inline Tensor vector_of(const Floats& values) { return view(values, {std::ssize(values)}).clone(); }
inline Tensor number(std::int64_t value) { return Tensor::scalar(value); }

inline Floats floats(const Tensor& tensor) {
  return {tensor.values<float>().begin(), tensor.values<float>().end()};
}
inline Floats floats(const NamedTensors& results) { return floats(results.at(0).tensor); }

/// Takes x and returns y, both f32 vectors, with three more registers of that type.
inline tape::Function on_vector(std::string name, std::string_view code) {
  return function(signature(std::move(name), "x: f32[n]", "y: f32[m]"), "f32[n]; f32[n]; f32[n]",
                  code);
}

/// Takes k and returns y, both i64 scalars, with one more register of that type.
inline tape::Function on_number(std::string_view code) {
  return function(signature("predict", "k: i64[]", "y: i64[]"), "i64[]", code);
}

inline constexpr const char* kDouble = "i0 = size t0, 0 | t1 = launch @0 t0, t0, i0 | return t1";

inline tape::Program accumulator() {
  tape::Program program = program_of({
      on_vector("add", "g0 = launch @0 g0, t0, 4 | return g0"),
      on_vector("add_indirectly", "t1 = call @0 t0 | return t1"),
      on_vector("add_keeping_old", "t1 = move g0 | g0 = launch @0 g0, t0, 4 | return t1"),
      on_vector("keep", "g0, g1 = move t0, t0 | return t0"),
      on_vector("peek", "t1 = launch @0 g0, t0, 4 | return t1"),
      on_vector("hidden", "return t0"),
  });
  program.functions.back().exported = false;
  return program;
}

class Vm : public ::testing::TestWithParam<std::string> {
 protected:
  static Session open(const Tape& tape, SessionOptions options = {}) {
    options.device = GetParam();
    return Session(tape, options);
  }
  static Session open(tape::Function function, const SessionOptions& options = {}) {
    return open(tape_of(program_of({std::move(function)})), options);
  }
  static std::int64_t run(Session& session, std::int64_t k) {
    return session.run({{"k", number(k)}}).get("y").item<std::int64_t>();
  }
  static Floats call(Session& session, const std::string& name, const Floats& x) {
    return floats(session.call(name, {{"x", vector_of(x)}}));
  }
};

}  // namespace spool::testing::machines
