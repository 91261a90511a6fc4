// As much of NVIDIA's driver API as Spool uses, declared here so that building needs no toolkit.
#pragma once

#include <cstdint>
#include <string_view>

#include "devices/gpu/library.hpp"

namespace spool::gpu::cuda {

using Handle = void*;  ///< Of a context, stream, module, function, graph, event or descriptor.
using DeviceAddress = std::uint64_t;

/// A function of one of NVIDIA's libraries. Each returns a status, of which 0 is success.
template <class... Parameters>
struct Function {
  Function(const Library& library, const char* symbol)
      : name(symbol), attempt(library.symbol<int(Parameters...)>(symbol)) {}

  const char* name;
  int (*attempt)(Parameters...);
};

/// Throws the error for a status of the driver's, unless it is success.
void check(int status, const char* function);

/// One of the driver's own.
template <class... Parameters>
struct Call : Function<Parameters...> {
  using Function<Parameters...>::Function;

  void operator()(Parameters... arguments) const { check(this->attempt(arguments...), this->name); }
};

inline constexpr int kOutOfMemory = 2;
inline constexpr int kCapabilityMajor = 75, kCapabilityMinor = 76;
inline constexpr unsigned kNonBlocking = 1;
inline constexpr int kRelaxedCapture = 2;

struct Api {
  Library library;

  Call<int*> version{library, "cuDriverGetVersion"};
  Call<int*> device_count{library, "cuDeviceGetCount"};
  Call<int*, int> device{library, "cuDeviceGet"};
  Call<char*, int, int> device_name{library, "cuDeviceGetName"};
  Call<std::size_t*, int> device_memory{library, "cuDeviceTotalMem_v2"};
  Call<int*, int, int> device_attribute{library, "cuDeviceGetAttribute"};

  Call<Handle*, int> retain_primary_context{library, "cuDevicePrimaryCtxRetain"};
  Call<Handle> push_context{library, "cuCtxPushCurrent_v2"};
  Call<Handle*> pop_context{library, "cuCtxPopCurrent_v2"};
  Call<Handle*, unsigned> create_stream{library, "cuStreamCreate"};
  Call<Handle> synchronize{library, "cuStreamSynchronize"};
  Call<Handle> destroy_stream{library, "cuStreamDestroy_v2"};

  Call<DeviceAddress*, std::size_t> allocate{library, "cuMemAlloc_v2"};
  Call<DeviceAddress> free{library, "cuMemFree_v2"};
  Call<void**, std::size_t> allocate_pinned{library, "cuMemAllocHost_v2"};
  Call<void*> free_pinned{library, "cuMemFreeHost"};
  Call<DeviceAddress, const void*, std::size_t, Handle> upload{library, "cuMemcpyHtoDAsync_v2"};
  Call<void*, DeviceAddress, std::size_t, Handle> download{library, "cuMemcpyDtoHAsync_v2"};
  Call<DeviceAddress, DeviceAddress, std::size_t, Handle> copy{library, "cuMemcpyDtoDAsync_v2"};

  Call<Handle*, const void*> load_module{library, "cuModuleLoadData"};
  Call<Handle*, Handle, const char*> module_function{library, "cuModuleGetFunction"};
  Call<Handle> unload_module{library, "cuModuleUnload"};
  /// The function, three counts of groups and three of threads, more shared bytes, the stream, the
  /// address of each parameter, and options.
  Call<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**,
       void**>
      launch{library, "cuLaunchKernel"};

  Call<int*> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};
  Call<Handle, int> begin_capture{library, "cuStreamBeginCapture_v2"};
  Call<Handle, Handle*> end_capture{library, "cuStreamEndCapture"};
  Call<Handle*, Handle, unsigned long long> instantiate{library, "cuGraphInstantiateWithFlags"};
  Call<Handle, Handle> launch_graph{library, "cuGraphLaunch"};
  Call<Handle> destroy_graph{library, "cuGraphDestroy"};
  Call<Handle> destroy_instance{library, "cuGraphExecDestroy"};

  Call<Handle*, unsigned> create_event{library, "cuEventCreate"};
  Call<Handle, Handle> record_event{library, "cuEventRecord"};  ///< In this stream.
  Call<float*, Handle, Handle> milliseconds_between{library, "cuEventElapsedTime"};
  Call<Handle> destroy_event{library, "cuEventDestroy_v2"};
};

/// The driver, started. Throws if there is none or no card, and in the child of a fork.
const Api& api();

/// A library of the toolkit, such as "nvrtc", in a major version from 12 up to `newest`. It may be
/// the system's, in $CUDA_HOME or /usr/local/cuda, or one of NVIDIA's Python packages.
Library toolkit_library(std::string_view name, int newest);
/// Whether its file is there, without loading it. Only loading asks the system where it keeps
/// libraries, so `toolkit`, the folder of one that has been loaded, stands for those places.
bool has_toolkit_library(std::string_view name, int newest, const std::filesystem::path& toolkit);

/// The value of an environment variable, which is empty if it is not set.
std::string_view setting(const char* name);

}  // namespace spool::gpu::cuda
