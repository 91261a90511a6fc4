// Data parallelism: the processes of an MPI job.
#pragma once

#include <spool/runtime.hpp>

#include <span>

namespace spool::train {

/// This process's place in its job. Every rank must make the same calls in the same order.
class Team {
 public:
  /// Starts MPI, once in a process. Refuses, with the reason, if this Spool cannot.
  static std::shared_ptr<Team> join();
  virtual ~Team() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Replaces each number by its sum over all ranks.
  virtual void sum(std::span<double> numbers) = 0;
  /// Replaces the text by that of rank 0.
  virtual void broadcast(std::string& text) = 0;

  /// Binds the imports of `sum_over_ranks`, and gives the session the globals of rank 0, except
  /// that each other rank draws random numbers of its own. Refuses ranks whose tapes differ.
  virtual void enlist(Session& session) = 0;
};

}  // namespace spool::train
