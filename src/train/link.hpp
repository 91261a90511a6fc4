// All that Spool asks of MPI. The plug-in in src/mpi provides it, so nothing else links to MPI.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace spool::train {

/// A process's ties to its neighbours, in the ring of all ranks. One thread at a time may use it.
/// A failure to communicate ends the job.
class Link {
 public:
  enum class Request : int {};

  virtual ~Link() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Whether that thread may be another than the one that started MPI.
  virtual bool allows_threads() const = 0;

  // Messages have under 2 GB, and those with one tag keep their order. The bytes are in use until
  // the request is done.
  virtual Request send_to_next(std::span<const std::byte> bytes, std::uint8_t tag) = 0;
  virtual Request receive_from_previous(std::span<std::byte> bytes, std::uint8_t tag) = 0;
  /// Never blocks. No message need move outside this call. Once it is true, the request is gone.
  virtual bool is_done(Request request) = 0;
};

}  // namespace spool::train

/// Starts MPI unless the process has, and if so ends it at exit. Whoever ends it, `leave` is called
/// just before. Gives null if MPI has ended already. The number changes whenever `Link` does.
extern "C" [[gnu::visibility("default")]] spool::train::Link* spool_mpi_link_1(void (*leave)());
