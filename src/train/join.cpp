// Finding the MPI plug-in, and the other ranks.
#include <dlfcn.h>
#include <spool/train.hpp>

#include "core/error.hpp"
#include "core/job.hpp"
#include "devices/gpu/library.hpp"
#include "train/all_reduce.hpp"

namespace spool::train {
namespace {

bool has_started_mpi() {
  const auto ask = reinterpret_cast<int (*)(int*)>(::dlsym(RTLD_DEFAULT, "MPI_Initialized"));
  int answer = 0;
  return ask != nullptr && ask(&answer) == 0 && answer != 0;
}

gpu::Library load_plugin() {
  constexpr const char* kName = "libspool_mpi.so";
  const std::filesystem::path folder = gpu::own_file().parent_path();
  std::filesystem::path path = folder / kName;
  if (const char* given = std::getenv("SPOOL_MPI_LIBRARY"); given != nullptr && *given != '\0') {
    path = given;
  } else if (std::error_code ignored; !exists(path, ignored)) {
    path = folder.parent_path() / "lib" / kName;
  }
  gpu::Library library({&path, 1});
  if (!library) {
    fail(
        "training on several ranks needs Spool's MPI plug-in: install MPI (on Debian, "
        "libopenmpi-dev and openmpi-bin), and then build or install Spool again ({})",
        library.failure());
  }
  return library;
}

}  // namespace

Ring* join_ring() {
  if (!is_mpi_rank() && !has_started_mpi()) return nullptr;
  static Ring* ring = nullptr;
  static Link* const link =
      load_plugin().symbol<decltype(spool_mpi_link_1)>("spool_mpi_link_1")([] {
        if (ring != nullptr) ring->leave();
      });
  if (link == nullptr) fail("MPI has been finalized");
  if (link->size() > 1) return ring = new Ring(*link);
  // Otherwise each would train alone, and all would write the same files.
  if (is_mpi_rank()) {
    fail(
        "this is one of {} processes, but MPI sees no other; start them with the mpirun of the MPI "
        "that Spool was built with",
        Job::current().processes);
  }
  return nullptr;
}

}  // namespace spool::train

bool spool::is_mpi_rank() { return Job::current().processes > 1; }
