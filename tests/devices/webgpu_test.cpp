// WebGPU at an adapter's limits, and when things go wrong.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "devices/gpu/context.hpp"
#include "devices/gpu/gpu_device.hpp"
#include "devices/gpu/webgpu/connection.hpp"
#include "devices/registry.hpp"
#include "support/refusal.hpp"
#include "support/tensors.hpp"
#include "vm/handles.hpp"

/// Lavapipe leaks a few bytes of its own.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:libvulkan_lvp.so";
}

namespace spool::testing {
namespace {

namespace wgpu = gpu::wgpu;

std::shared_ptr<wgpu::Connection> connect() {
  return std::make_shared<wgpu::Connection>(wgpu::adapters()[0].handle);
}

/// On the first adapter, made out to be less able than it is, so that small tensors try its limits.
void expect_same_within(const wgpu::Ceilings& ceilings, const Graph& graph) {
  const Tape tape = compile(graph);
  const NamedTensors named = random_inputs(graph);
  const NamedTensors expected = Session(tape, {.device = "reference"}).run(named);
  std::vector<Tensor> inputs;
  for (const NamedTensor& input : named) inputs.push_back(input.tensor);
  vm::Machine machine(tape.handle()->module, gpu::open(wgpu::make_driver(connect(), ceilings)));
  const std::vector<Tensor> actual = machine.call(0, inputs);
  for (std::size_t i = 0; i < actual.size(); ++i)
    EXPECT_TRUE(has_same_bits(actual[i], expected[i].tensor)) << expected[i].name;
}

TEST(WebGpu, BindsElementsOfEachWidthInParts) {
  Graph graph;
  for (const std::string type : {"u8", "f16", "f32", "i64"}) {
    const Value x = graph.inputs.emplace_back(input(type, type + "[1027]"));
    graph.outputs.push_back({type + "_doubled", x + x});
    graph.outputs.push_back({type + "_reversed", reverse(x)});
  }
  expect_same_within({.binding_bytes = 1024 * 4}, graph);
  graph.inputs.resize(2);
  graph.outputs.resize(4);
  expect_same_within({.binding_bytes = 1024}, graph);
}

TEST(WebGpu, ReadsAndWritesATensorLargerThanLavapipeBinds) {
  constexpr std::int64_t kCount = (std::int64_t{1} << 24) + 5;
  Tensor ramp = Tensor::uninitialized(DType::kI64, {kCount});
  std::int64_t* const numbers = ramp.mutable_values<std::int64_t>().data();
  for (std::int64_t i = 0; i < kCount; ++i) numbers[i] = i * 1001;
  const Value x = input("x", "i64[n]");
  const Tape tape = compile({{x}, {{"y", reverse(x)}}});
  EXPECT_TRUE(has_same_bits(Session(tape, {.device = "webgpu"}).run({{"x", ramp}}).get("y"),
                            Session(tape).run({{"x", ramp}}).get("y")));
}

TEST(WebGpu, StagesWhatItCannotBind) {
  Graph graph;
  const std::string types[] = {"i32[9]", "u8[9]", "i64[9]", "i16[1]"};
  Value total = graph.inputs.emplace_back(input("first", "i64[9]"));
  for (int i = 0; i < 40; ++i) {
    const std::string name = std::to_string(i);
    total =
        total * 3 + cast(graph.inputs.emplace_back(input("x" + name, types[i % 4])), DType::kI64);
    if (i % 4 == 3) graph.outputs.push_back({"y" + name, cast(total, DType::kU8)});
  }
  expect_same_within({.bindings = 4}, graph);
  expect_same_within({.bindings = 8}, graph);
}

TEST(WebGpu, RunsMoreGroupsThanADimensionHolds) {
  constexpr std::int32_t kGroups = 2 * 65535 + 3;
  gpu::Shader shader;
  shader.threads = 1;
  shader.groups = kGroups;
  shader.write("y", {0, DType::kI32, View::dense({kGroups})});
  shader.define("fn main(group: i32, thread: i32) { set_y(group, y(group) + group + 1); }");
  std::vector<std::int32_t> numbers(1 << 18);
  shader.memories = {4 * numbers.size()};

  const auto driver = gpu::kWebGpu.open(0);
  const auto block = driver->allocate(shader.memories[0]);
  const gpu::Source source{&shader, print(shader, driver->abilities())};
  const auto program = driver->compile(source);
  driver->record({{&shader, program.get(), {{block.get(), 0, shader.memories[0]}}}})->run();
  driver->read(*block, std::as_writable_bytes(std::span(numbers)));
  for (std::int32_t i = 0; i < std::ssize(numbers); ++i)
    ASSERT_EQ(numbers[i], i < kGroups ? i + 1 : 0);
}

void expect_to_work(Device& device) {
  const Tensor x = random_tensor(DType::kU8, {7}, 1);
  EXPECT_TRUE(has_same_bits(device.download(device.clone(device.upload(x))), x));
}

TEST(WebGpu, GoesOnAfterRunningOutOfMemory) {
  const auto device = open_device("webgpu");
  EXPECT_REFUSED(device->allocate(std::size_t{1} << 42), "out of memory");
  expect_to_work(*device);
}

TEST(WebGpu, GoesOnAfterABadShader) {
  auto driver = gpu::kWebGpu.open(0);
  const gpu::Shader shader;
  const gpu::Source source{&shader, "fn entry() { nonsense(); }"};
  EXPECT_REFUSED(driver->compile(source), "nonsense");
  expect_to_work(*gpu::open(std::move(driver)));
}

TEST(WebGpu, MayFreeABlockThatIsStillToBeWritten) {
  auto driver = gpu::kWebGpu.open(0);
  driver->write(*driver->allocate(256), std::array<std::byte, 5>{});
  expect_to_work(*gpu::open(std::move(driver)));
}

TEST(WebGpu, ReportsALostDevice) {
  const auto connection = connect();
  const Value x = input("x", "f32[n]");
  const Tape tape = compile({{x}, {{"y", x + x}}});
  vm::Machine machine(tape.handle()->module, gpu::open(wgpu::make_driver(connection)));
  const auto call = [&](std::int64_t count) {
    machine.call(0, std::vector{Tensor::zeros(DType::kF32, {count})});
  };
  call(3);
  wgpu::api().from.symbol<void(wgpu::Device*)>("wgpuDeviceDestroy")(connection->device());
  EXPECT_REFUSED(call(3), "the device was lost");
  EXPECT_REFUSED(call(3000), "the device was lost");
}

TEST(WebGpu, KeepsSpareBlocksOnlyWhileItHasADevice) {
  const auto context = std::make_shared<gpu::Context>(gpu::kWebGpu.open(0));
  const auto next_block = [&] { return gpu::block_of(context->allocate(1000).get()).serial; };
  context->attach();
  const std::uint64_t first = next_block();
  EXPECT_EQ(next_block(), first);
  context->detach();
  const std::uint64_t second = next_block();
  EXPECT_NE(second, first);
  EXPECT_NE(next_block(), second);
}

TEST(WebGpu, IsRefusedInAForkedChild) {
  const Value x = input("x", "f32[3]");
  const Tape tape = compile({{x}, {{"y", x + x}}});
  std::optional<vm::Machine> machine;
  machine.emplace(tape.handle()->module, gpu::open(wgpu::make_driver(connect())));
  const auto call = [&] { machine->call(0, std::vector{Tensor::zeros(DType::kF32, {3})}); };
  call();
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(20);
    EXPECT_REFUSED(call(), "forked");
    EXPECT_REFUSED(gpu::kWebGpu.open(0), "forked");
    machine.reset();
    ::_exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  call();
}

TEST(WebGpu, SaysHowToInstallAMissingLibrary) {
  constexpr const char* kVariable = "SPOOL_WGPU_LIBRARY";
  const std::string before = std::getenv(kVariable) != nullptr ? std::getenv(kVariable) : "";
  setenv(kVariable, "/nowhere/libwgpu_native.so", 1);
  EXPECT_REFUSED(wgpu::find_library(), "/nowhere/libwgpu_native.so");
  EXPECT_REFUSED(wgpu::find_library(), "pip install 'spoolvm[webgpu]'");
  setenv(kVariable, before.c_str(), 1);
}

}  // namespace
}  // namespace spool::testing
