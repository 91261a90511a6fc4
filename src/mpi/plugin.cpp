#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <thread>

#include "train/link.hpp"

namespace spool::train {
namespace {

int ask(int (*question)(int*)) {
  int answer = 0;
  question(&answer);
  return answer;
}

/// It has a communicator of its own, so its messages never meet those of the program.
class MpiLink final : public Link {
 public:
  MpiLink() {
    MPI_Comm_dup(MPI_COMM_WORLD, &ranks_);
    MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(ranks_, &rank_);
    MPI_Comm_size(ranks_, &size_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool allows_threads() const override { return threads_ >= MPI_THREAD_SERIALIZED; }

  // A request leaves as its Fortran handle, which in every MPI is an integer.
  // NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)
  Request send_to_next(std::span<const std::byte> bytes, std::uint8_t tag) override {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, (rank_ + 1) % size_, tag,
              ranks_, &request);
    return Request{MPI_Request_c2f(request)};
  }

  Request receive_from_previous(std::span<std::byte> bytes, std::uint8_t tag) override {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, (rank_ + size_ - 1) % size_,
              tag, ranks_, &request);
    return Request{MPI_Request_c2f(request)};
  }
  // NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

  bool is_done(Request request) override {
    MPI_Request handle = MPI_Request_f2c(static_cast<MPI_Fint>(request));
    int done = 0;
    MPI_Test(&handle, &done, MPI_STATUS_IGNORE);
    return done != 0;
  }

 private:
  MPI_Comm ranks_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  int threads_ = ask(MPI_Query_thread);
};

/// MPI_Init waits for every rank, even one that has exited with status 0, and cannot be cancelled.
void exit_unless_soon(const std::future<void>& started) {
  const char* given = std::getenv("SPOOL_MPI_JOIN_SECONDS");
  const long wanted = given != nullptr ? std::strtol(given, nullptr, 10) : 0;
  const long seconds = wanted > 0 ? std::min(wanted, 1L << 30) : 600;
  if (started.wait_for(std::chrono::seconds(seconds)) == std::future_status::ready) return;
  std::fprintf(stderr, "spool: not every rank has joined within %ld s (SPOOL_MPI_JOIN_SECONDS)\n",
               seconds);
  std::_Exit(1);
}

void start_mpi() {
  std::promise<void> started;
  const std::jthread watch(exit_unless_soon, started.get_future());
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  started.set_value();

  static const pid_t starter = ::getpid();  // A forked child is no rank.
  std::atexit([] {
    if (::getpid() == starter && ask(MPI_Finalized) == 0) MPI_Finalize();
  });
}

/// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
void call_before_the_end(void (*function)()) {
  const auto call = [](MPI_Comm, int, void* attribute, void*) {
    reinterpret_cast<void (*)()>(attribute)();
    return MPI_SUCCESS;
  };
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, call, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, reinterpret_cast<void*>(function));
}

}  // namespace
}  // namespace spool::train

spool::train::Link* spool_mpi_link_1(void (*leave)()) {
  using namespace spool::train;
  if (ask(MPI_Finalized) != 0) return nullptr;
  if (ask(MPI_Initialized) == 0) start_mpi();
  call_before_the_end(leave);
  return new MpiLink;
}
