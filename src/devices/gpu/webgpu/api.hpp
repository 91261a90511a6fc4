// As much of wgpu-native's C interface as we use, in the layout of one release, since it changes
// with each. Defaults are the values that we always give.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "devices/gpu/library.hpp"

namespace spool::gpu::wgpu {

/// That release, a byte for each part of its number, and the wheel that has it.
inline constexpr std::uint32_t kVersion = 0x1d'00'01'01;
inline constexpr std::string_view kWheel = "wgpu==0.33.0";

struct Adapter;
struct BindGroup;
struct BindGroupLayout;
struct Buffer;
struct Commands;
struct Device;
struct Encoder;
struct Instance;
struct Module;
struct Pass;
struct Pipeline;
struct PipelineLayout;
struct QuerySet;
struct Queue;

inline constinit ForkGuard fork_guard("WebGPU");

template <typename Object>
struct Release {
  void operator()(Object* object) const {
    if (!fork_guard.is_forked()) function(object);
  }

  void (*function)(Object*) = nullptr;
};

template <typename Object>
using Owned = std::unique_ptr<Object, Release<Object>>;

enum class AdapterType : std::uint32_t { kUnset, kDiscrete, kIntegrated, kSoftware, kUnknown };
enum class BackendType : std::uint32_t { kUnset, kDirect3D = 4, kMetal, kVulkan };
enum class BindingType : std::uint32_t { kUniform = 2, kStorage };
enum class ErrorType : std::uint32_t { kNone = 1, kValidation, kOutOfMemory };
enum class Feature : std::uint32_t { kTimestamps = 9 };
enum class Status : std::uint32_t { kPending, kSuccess };

// The uses of a buffer.
inline constexpr std::uint64_t kMapRead = 1, kCopyFrom = 4, kCopyTo = 8, kUniform = 64,
                               kStorage = 128, kQueryResults = 512;

struct Text {
  const char* data = nullptr;
  std::size_t size = 0;

  std::string_view view() const {
    return size == SIZE_MAX ? (data ? data : "") : std::string_view(data, size);
  }
};

/// The start of a structure that extends another.
struct Link {
  const void* next = nullptr;
  std::uint32_t type;
};

template <typename... Results>
struct Callback {
  const void* next = nullptr;
  std::uint32_t mode = 3;  ///< At any time.
  void (*function)(Results..., void* context, void* unused);
  void* context;
  void* unused = nullptr;
};

struct InstanceExtras {
  Link link{.type = 0x30004};
  std::uint64_t backends = 1 | 4 | 8;  ///< Vulkan, Metal and Direct3D 12.
  std::array<std::uint64_t, 11> defaults{};
};

struct InstanceDescriptor {
  const InstanceExtras* next;
  std::array<std::uint64_t, 3> defaults{};
};

struct AdapterInfo {
  const void* next;
  Text driver, architecture, name, driver_version;
  BackendType backend;
  AdapterType type;
  std::array<std::uint32_t, 4> unused;
};

struct Limits {
  const void* next;
  std::array<std::uint32_t, 11> of_textures_and_groups;
  std::uint32_t storage_bindings;
  std::array<std::uint32_t, 2> of_other_bindings;
  std::uint64_t uniform_binding_bytes, storage_binding_bytes;
  std::array<std::uint32_t, 3> of_alignments_and_vertices;
  std::uint64_t buffer_bytes;
  std::array<std::uint32_t, 5> of_rendering;
  std::uint32_t shared_bytes, threads;
  std::array<std::uint32_t, 3> threads_along;
  std::uint32_t groups_along, immediate_bytes;
};

struct DeviceDescriptor {
  const void* next = nullptr;
  Text label{};
  std::size_t feature_count;
  const Feature* features;
  const Limits* limits;
  std::array<std::uint64_t, 3> default_queue{};
  Callback<Device* const*, std::uint32_t, Text> on_loss;
  struct {
    const void* next = nullptr;
    void (*function)(Device* const*, ErrorType, Text, void*, void*);
    void* context;
    void* unused = nullptr;
  } on_error;
};

struct BufferDescriptor {
  const void* next = nullptr;
  Text label{};
  std::uint64_t uses, bytes;
  std::uint32_t is_mapped = 0;
};

struct WgslSource {
  Link link{.type = 2};
  Text text;
};

struct ModuleDescriptor {
  const WgslSource* next;
  Text label{};
};

struct LayoutEntry {
  const void* next = nullptr;
  std::uint32_t binding;
  std::uint64_t stages = 4;  ///< Compute.
  std::uint32_t array_size = 0;
  const void* next_of_buffer = nullptr;
  BindingType type;
  std::uint32_t has_dynamic_offset = 0;
  std::uint64_t least_bytes;
  std::array<std::uint64_t, 8> no_sampler_or_texture{};
};

struct BindGroupLayoutDescriptor {
  const void* next = nullptr;
  Text label{};
  std::size_t count;
  const LayoutEntry* entries;
};

struct PipelineLayoutDescriptor {
  const void* next = nullptr;
  Text label{};
  std::size_t count = 1;
  BindGroupLayout* const* groups;
  std::uint32_t immediate_bytes = 0;
};

struct PipelineDescriptor {
  const void* next = nullptr;
  Text label{};
  PipelineLayout* layout;
  const void* next_of_stage = nullptr;
  Module* code;
  Text entry;
  std::array<std::uint64_t, 2> no_constants{};
};

struct BindGroupEntry {
  const void* next = nullptr;
  std::uint32_t binding;
  Buffer* buffer;
  std::uint64_t offset, bytes;
  std::array<void*, 2> no_sampler_or_texture{};
};

struct BindGroupDescriptor {
  const void* next = nullptr;
  Text label{};
  BindGroupLayout* layout;
  std::size_t count;
  const BindGroupEntry* entries;
};

struct QuerySetDescriptor {
  const void* next = nullptr;
  Text label{};
  std::uint32_t type = 2;  ///< Timestamps.
  std::uint32_t count;
};

/// Where a pass notes the times at which it begins and ends.
struct TimestampWrites {
  const void* next = nullptr;
  QuerySet* set;
  std::uint32_t beginning, end;
};

struct PassDescriptor {
  const void* next = nullptr;
  Text label{};
  const TimestampWrites* timestamps;
};

template <typename Signature>
struct Function {
  Function(const Library& library, const char* name) : address(library.symbol<Signature>(name)) {}

  template <typename... Arguments>
  auto operator()(Arguments... arguments) const {
    return address(arguments...);
  }

  Signature* address;
};

/// A function that makes an object, and the one that lets it go.
template <typename Object, typename... Parameters>
struct Maker {
  Maker(const Library& library, const char* maker, const char* releaser)
      : make(library, maker), release(library, releaser) {}

  Owned<Object> operator()(Parameters... arguments) const {
    return {make(arguments...), {release.address}};
  }

  Function<Object*(Parameters...)> make;
  Function<void(Object*)> release;
};

struct Api {
  using U32 = std::uint32_t;
  using U64 = std::uint64_t;
  using None = std::nullptr_t;

  Library from;

  // clang-format off
  Function<Instance*(const InstanceDescriptor*)> make_instance{from, "wgpuCreateInstance"};
  Function<std::size_t(Instance*, None, Adapter**)> list_adapters{from, "wgpuInstanceEnumerateAdapters"};
  Function<Status(Adapter*, AdapterInfo*)> get_info{from, "wgpuAdapterGetInfo"};
  Function<void(AdapterInfo)> free_info{from, "wgpuAdapterInfoFreeMembers"};
  Function<Status(Adapter*, Limits*)> get_limits{from, "wgpuAdapterGetLimits"};
  Function<U32(Adapter*, Feature)> has_feature{from, "wgpuAdapterHasFeature"};
  Function<U64(Adapter*, const DeviceDescriptor*, Callback<Status, Device*, Text>)> request_device{from, "wgpuAdapterRequestDevice"};
  Function<void(Device*)> release_device{from, "wgpuDeviceRelease"};
  Function<U32(Device*, U32 waits, const U64* submission)> poll{from, "wgpuDevicePoll"};

  Maker<Queue, Device*> get_queue{from, "wgpuDeviceGetQueue", "wgpuQueueRelease"};
  Function<U64(Queue*, std::size_t, Commands* const*)> submit{from, "wgpuQueueSubmitForIndex"};
  Function<void(Queue*, Buffer*, U64 offset, const void*, std::size_t)> write{from, "wgpuQueueWriteBuffer"};

  Maker<Buffer, Device*, const BufferDescriptor*> make_buffer{from, "wgpuDeviceCreateBuffer", "wgpuBufferRelease"};
  Function<void(Buffer*)> destroy_buffer{from, "wgpuBufferDestroy"};
  Function<U64(Buffer*, U64 use, std::size_t offset, std::size_t, Callback<Status, Text>)> map{from, "wgpuBufferMapAsync"};
  Function<const void*(Buffer*, std::size_t offset, std::size_t)> mapped{from, "wgpuBufferGetConstMappedRange"};
  Function<void(Buffer*)> unmap{from, "wgpuBufferUnmap"};

  Maker<Module, Device*, const ModuleDescriptor*, U64 /*checks*/> make_module{from, "wgpuDeviceCreateShaderModuleTrusted", "wgpuShaderModuleRelease"};
  Maker<BindGroupLayout, Device*, const BindGroupLayoutDescriptor*> make_group_layout{from, "wgpuDeviceCreateBindGroupLayout", "wgpuBindGroupLayoutRelease"};
  Maker<PipelineLayout, Device*, const PipelineLayoutDescriptor*> make_pipeline_layout{from, "wgpuDeviceCreatePipelineLayout", "wgpuPipelineLayoutRelease"};
  Maker<Pipeline, Device*, const PipelineDescriptor*> make_pipeline{from, "wgpuDeviceCreateComputePipeline", "wgpuComputePipelineRelease"};
  Maker<BindGroup, Device*, const BindGroupDescriptor*> make_group{from, "wgpuDeviceCreateBindGroup", "wgpuBindGroupRelease"};

  Maker<Encoder, Device*, None> make_encoder{from, "wgpuDeviceCreateCommandEncoder", "wgpuCommandEncoderRelease"};
  Function<void(Encoder*, Buffer* from, U64, Buffer* to, U64, U64 bytes)> copy{from, "wgpuCommandEncoderCopyBufferToBuffer"};
  Maker<Pass, Encoder*, const PassDescriptor*> begin_pass{from, "wgpuCommandEncoderBeginComputePass", "wgpuComputePassEncoderRelease"};
  Function<void(Pass*, Pipeline*)> set_pipeline{from, "wgpuComputePassEncoderSetPipeline"};
  Function<void(Pass*, U32, BindGroup*, std::size_t, None)> set_group{from, "wgpuComputePassEncoderSetBindGroup"};
  Function<void(Pass*, U32, U32, U32)> dispatch{from, "wgpuComputePassEncoderDispatchWorkgroups"};
  Function<void(Pass*)> end_pass{from, "wgpuComputePassEncoderEnd"};
  Maker<Commands, Encoder*, None> finish{from, "wgpuCommandEncoderFinish", "wgpuCommandBufferRelease"};

  Maker<QuerySet, Device*, const QuerySetDescriptor*> make_query_set{from, "wgpuDeviceCreateQuerySet", "wgpuQuerySetRelease"};
  Function<void(Encoder*, QuerySet*, U32 first, U32 count, Buffer* to, U64)> resolve{from, "wgpuCommandEncoderResolveQuerySet"};
  Function<float(Queue*)> nanoseconds_per_tick{from, "wgpuQueueGetTimestampPeriod"};
  // clang-format on
};

/// The library that $SPOOL_WGPU_LIBRARY names, or else the wheel's, or else the system's. Throws if
/// there is none, or it is another release.
Library find_library();

/// The functions of that library, which is found once.
const Api& api();

/// The adapters, the best first. Throws if there is none.
struct Found {
  Adapter* handle;
  AdapterType type;
  std::string name;
  std::string details;
};
const std::vector<Found>& adapters();

}  // namespace spool::gpu::wgpu
