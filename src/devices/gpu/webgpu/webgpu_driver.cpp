// The driver for WebGPU. codegen/wgsl.cpp says what a shader has bound.
#include <bit>

#include "core/memory.hpp"
#include "devices/gpu/webgpu/connection.hpp"
#include "devices/stopwatch.hpp"

namespace spool::gpu::wgpu {
namespace {

constexpr std::size_t kVectorBytes = 16;

struct WebGpuBlock final : Block {
  WebGpuBlock(Connection& owner, Owned<Buffer> made) : connection(owner), buffer(std::move(made)) {}
  ~WebGpuBlock() override { connection.destroy(buffer.get()); }

  Connection& connection;
  Owned<Buffer> buffer;
};

Buffer* buffer_of(const Block& block) {
  return static_cast<const WebGpuBlock&>(block).buffer.get();
}

/// What binding 0 holds, in whole vectors.
std::vector<std::int32_t> uniforms_of(const Shader& shader) {
  if (shader.groups > INT32_MAX) fail("a GPU runs fewer than 2^31 groups of threads at once");
  std::vector<std::int32_t> words{static_cast<std::int32_t>(shader.groups)};
  for (const Number& number : shader.numbers) {
    if (number.is_argument) words.push_back(number.value);
  }
  words.resize(round_up(words.size(), kVectorBytes / 4));
  return words;
}

struct WebGpuProgram final : Program {
  WebGpuProgram(const Connection& connection, const Abilities& abilities, const Source& source) {
    Device* const device = connection.device();
    const WgslSource wgsl{.text = {source.text.data(), source.text.size()}};
    const ModuleDescriptor descriptor{&wgsl};
    // Kernels stay in their arrays and end, so they go without the checks that a browser adds.
    const Owned<Module> code = api().make_module(device, &descriptor, 0);
    connection.check();

    std::vector<LayoutEntry> entries{{.binding = 0,
                                      .type = BindingType::kUniform,
                                      .least_bytes = 4 * uniforms_of(*source.shader).size()}};
    for (const std::size_t bytes : source.shader->memories) {
      for (std::size_t part = 0; part < abilities.bindings_for(bytes); ++part) {
        entries.push_back({.binding = static_cast<std::uint32_t>(entries.size()),
                           .type = BindingType::kStorage,
                           .least_bytes = kVectorBytes});
      }
    }
    const BindGroupLayoutDescriptor bindings{.count = entries.size(), .entries = entries.data()};
    layout = api().make_group_layout(device, &bindings);
    BindGroupLayout* const only_group = layout.get();
    const PipelineLayoutDescriptor groups{.groups = &only_group};
    const Owned<PipelineLayout> whole = api().make_pipeline_layout(device, &groups);
    const PipelineDescriptor stage{
        .layout = whole.get(), .code = code.get(), .entry = {"entry", 5}};
    pipeline = api().make_pipeline(device, &stage);
    connection.check();
  }

  Owned<BindGroupLayout> layout;
  Owned<Pipeline> pipeline;
};

/// WebGPU's commands can be submitted only once, so this keeps all else, and encodes them anew.
class WebGpuRecording final : public Recording {
 public:
  WebGpuRecording(Connection& connection, const Abilities& abilities,
                  std::span<const Dispatch> dispatches)
      : connection_(connection) {
    std::vector<std::int32_t> words;
    std::vector<BindGroupEntry> uniforms;
    for (const Dispatch& dispatch : dispatches) {
      const std::vector<std::int32_t> own = uniforms_of(*dispatch.shader);
      uniforms.push_back(
          {.binding = 0, .buffer = nullptr, .offset = 4 * words.size(), .bytes = 4 * own.size()});
      words.insert(words.end(), own.begin(), own.end());
      words.resize(round_up(words.size(), kMemoryAlignment / 4));
    }
    // The bind groups keep it.
    const Owned<Buffer> buffer = connection.buffer(kUniform | kCopyTo, 4 * words.size());
    connection.write(buffer.get(), std::as_bytes(std::span(words)));
    for (std::size_t i = 0; i < dispatches.size(); ++i) {
      uniforms[i].buffer = buffer.get();
      add(dispatches[i], uniforms[i], abilities.most_binding_bytes);
    }
    connection.check();
  }

  void run() override {
    connection_.submit([this](Encoder* encoder) { encode_pass(encoder, bound_); });
  }

  std::vector<LaunchCost> measure() override {
    if (!connection_.has_timestamps()) return await_each();
    constexpr std::size_t kMostPasses = 2048;  // A set holds up to 4,096 queries.
    std::vector<std::uint64_t> ticks(2 * bound_.size());
    for (std::size_t first = 0; first < bound_.size(); first += kMostPasses) {
      const std::size_t count = std::min(kMostPasses, bound_.size() - first);
      stamp({&bound_[first], count}, {&ticks[2 * first], 2 * count});
    }
    const double tick = connection_.seconds_per_tick();
    const auto between = [&](std::size_t from, std::size_t to) {
      // WebGPU lets a clock be reset at any time.
      return ticks[to] > ticks[from] ? tick * static_cast<double>(ticks[to] - ticks[from]) : 0;
    };
    std::vector<LaunchCost> costs;
    for (std::size_t at = 0; at < ticks.size(); at += 2)
      costs.push_back({between(0, at), between(at, at + 1)});
    return costs;
  }

 private:
  struct Bound {
    Pipeline* pipeline;
    Owned<BindGroup> group;
    std::uint32_t columns, rows;  ///< Of groups of threads.
  };

  static void encode_pass(Encoder* encoder, std::span<const Bound> dispatches,
                          const PassDescriptor* descriptor = nullptr) {
    const Api& functions = api();
    const Owned<Pass> pass = functions.begin_pass(encoder, descriptor);
    for (const auto& [pipeline, group, columns, rows] : dispatches) {
      functions.set_pipeline(pass.get(), pipeline);
      functions.set_group(pass.get(), 0U, group.get(), 0U, nullptr);
      functions.dispatch(pass.get(), columns, rows, 1U);
    }
    functions.end_pass(pass.get());
  }

  /// Runs each dispatch in a pass of its own, since only a pass has a beginning and an end to time.
  void stamp(std::span<const Bound> dispatches, std::span<std::uint64_t> ticks) {
    const QuerySetDescriptor queries{.count = static_cast<std::uint32_t>(ticks.size())};
    const Owned<QuerySet> set = api().make_query_set(connection_.device(), &queries);
    connection_.check();
    const Owned<Buffer> results = connection_.buffer(kQueryResults | kCopyFrom, ticks.size_bytes());
    connection_.submit([&](Encoder* encoder) {
      for (std::uint32_t i = 0; i < dispatches.size(); ++i) {
        const TimestampWrites writes{.set = set.get(), .beginning = 2 * i, .end = 2 * i + 1};
        const PassDescriptor pass{.timestamps = &writes};
        encode_pass(encoder, dispatches.subspan(i, 1), &pass);
      }
      api().resolve(encoder, set.get(), 0U, queries.count, results.get(), 0U);
    });
    connection_.read(results.get(), std::as_writable_bytes(ticks));
  }

  std::vector<LaunchCost> await_each() {
    std::vector<LaunchCost> costs;
    connection_.finish();
    const Stopwatch watch;
    for (const Bound& dispatch : bound_) {
      const double start = watch.seconds();
      connection_.submit([&](Encoder* encoder) { encode_pass(encoder, {&dispatch, 1}); });
      connection_.finish();
      costs.push_back({.start = start, .seconds = watch.seconds() - start, .was_awaited = true});
    }
    return costs;
  }

  void add(const Dispatch& dispatch, const BindGroupEntry& uniforms, std::size_t part_bytes) {
    std::vector<BindGroupEntry> entries{uniforms};
    for (const auto& [block, offset, bytes] : dispatch.regions) {
      for (std::size_t at = 0; at < bytes; at += part_bytes) {
        entries.push_back({.binding = static_cast<std::uint32_t>(entries.size()),
                           .buffer = buffer_of(*block),
                           .offset = offset + at,
                           .bytes = std::min(bytes - at, part_bytes)});
      }
    }
    const auto& program = static_cast<const WebGpuProgram&>(*dispatch.program);
    const BindGroupDescriptor descriptor{
        .layout = program.layout.get(), .count = entries.size(), .entries = entries.data()};
    const std::int64_t groups = dispatch.shader->groups;
    const std::int64_t rows = ceil_div(groups, std::int64_t{connection_.limits().groups_along});
    bound_.push_back({program.pipeline.get(), api().make_group(connection_.device(), &descriptor),
                      static_cast<std::uint32_t>(ceil_div(groups, rows)),
                      static_cast<std::uint32_t>(rows)});
  }

  Connection& connection_;
  std::vector<Bound> bound_;
};

class WebGpuDriver final : public Driver {
 public:
  WebGpuDriver(std::shared_ptr<Connection> connection, const Ceilings& ceilings)
      : connection_(std::move(connection)) {
    const Limits& limits = connection_->limits();
    abilities_.most_bindings = std::min<std::size_t>(limits.storage_bindings, ceilings.bindings);
    abilities_.most_binding_bytes = std::bit_floor(
        std::min<std::uint64_t>(limits.storage_binding_bytes, ceilings.binding_bytes));
    abilities_.most_shared_bytes = limits.shared_bytes;
    abilities_.is_software = connection_->is_software();
  }

  const Abilities& abilities() const override { return abilities_; }

  std::unique_ptr<Block> allocate(std::size_t bytes) override {
    Owned<Buffer> buffer = connection_->try_buffer(kStorage | kCopyFrom | kCopyTo, bytes);
    return buffer ? std::make_unique<WebGpuBlock>(*connection_, std::move(buffer)) : nullptr;
  }

  void write(const Block& to, std::span<const std::byte> from) override {
    connection_->write(buffer_of(to), from);
  }

  void read(const Block& from, std::span<std::byte> to) override {
    connection_->read(buffer_of(from), to);
  }

  void copy(const Block& from, const Block& to, std::size_t bytes) override {
    connection_->submit([&](Encoder* encoder) {
      api().copy(encoder, buffer_of(from), 0U, buffer_of(to), 0U, round_up(bytes, std::size_t{4}));
    });
  }

  std::unique_ptr<Program> compile(const Source& source) override {
    return std::make_unique<WebGpuProgram>(*connection_, abilities_, source);
  }

  std::unique_ptr<Recording> record(std::vector<Dispatch> dispatches) override {
    return std::make_unique<WebGpuRecording>(*connection_, abilities_, dispatches);
  }

 private:
  std::shared_ptr<Connection> connection_;
  Abilities abilities_;
};

std::vector<gpu::Adapter> list_adapters() {
  std::vector<gpu::Adapter> list;
  for (const Found& found : adapters())
    list.push_back({found.name, found.details, found.type == AdapterType::kSoftware});
  return list;
}

std::unique_ptr<Driver> open_adapter(std::size_t number) {
  if (number >= adapters().size())
    fail("WebGPU has no adapter {}; the last is {}", number, adapters().size() - 1);
  return make_driver(std::make_shared<Connection>(adapters()[number].handle));
}

}  // namespace

std::unique_ptr<Driver> make_driver(std::shared_ptr<Connection> connection,
                                    const Ceilings& ceilings) {
  return std::make_unique<WebGpuDriver>(std::move(connection), ceilings);
}

}  // namespace spool::gpu::wgpu

const spool::gpu::Backend spool::gpu::kWebGpu{"webgpu", wgpu::list_adapters, wgpu::open_adapter};
