// What can be shown of CUDA without a card.
#include <gtest/gtest-spi.h>

#include <fstream>

#include "devices/case_graphs.hpp"
#include "devices/gpu/cuda/compiler.hpp"
#include "devices/gpu/gpu_device.hpp"
#include "support/checking_device.hpp"
#include "support/emulated_cuda.hpp"
#include "support/refusal.hpp"
#include "vm/handles.hpp"

namespace spool::testing {
namespace {

namespace fs = std::filesystem;
using gpu::cuda::Compiler;
using ::testing::HasSubstr;
using ::testing::Optional;

void check_each_launch(EmulatedCuda& cuda, std::span<const Case> rows) {
  for (const Case& row : rows) {
    SCOPED_TRACE(row.name);
    for (const Graph& graph : {forward_graph(row, "f32"), with_gradients(row, "f32")}) {
      std::vector<Tensor> inputs;
      for (const NamedTensor& input : random_inputs(graph)) inputs.push_back(input.tensor);
      vm::Machine machine(compile(graph).handle()->module,
                          open_checking_device(row.tolerance, gpu::open(cuda.driver()), true));
      EXPECT_EQ(machine.call(0, inputs).size(), graph.outputs.size());
    }
  }
}

void compile_kernels(EmulatedCuda& cuda, std::span<const Case> rows) {
  {
    ::testing::TestPartResultArray of_nothing_computed;
    const ::testing::ScopedFakeTestPartResultReporter ignoring(&of_nothing_computed);
    check_each_launch(cuda, rows);
  }
  cuda.compile_gathered();
}

TEST(CudaText, AgreesWithTheReferenceOnTheHost) {
  EmulatedCuda cuda;
  compile_kernels(cuda, kCases);
  check_each_launch(cuda, kCases);
}

TEST(CudaText, AgreesWhetherALibraryTakesAProductOrDeclines) {
  const auto plain = [](const Values& x) { return matmul(x[0], x[1]); };
  const Case rows[] = {
      {"transposed",
       {"f32[19, 13]", "f32[21, 19]"},
       [](const Values& x) {
         return matmul(transpose(x[0], {1, 0}), transpose(x[1], {1, 0}));
       }},
      {"batched", {"f32[3, 6, 9]", "f32[3, 9, 7]"}, plain},
      {"deep_with_epilogue",
       {"f32[7, 1100]", "f32[1100, 35]", "f32[35]"},
       [](const Values& x) { return relu(matmul(x[0], x[1]) + x[2]); }},
      {"narrow_and_deep", {"f32[1024, 5, 260]", "f32[1024, 260, 2]"}, plain},
  };
  EmulatedCuda cuda;
  cuda.products.least = 1;
  compile_kernels(cuda, rows);
  for (const bool declines : {false, true}) {
    for (const Case& row : rows) {
      cuda.products.declines = declines;
      cuda.products.done = 0;
      check_each_launch(cuda, {&row, 1});
      EXPECT_EQ(cuda.products.done == 0, declines) << row.name;
    }
  }
}

constexpr const char* kKernel = R"(extern "C" __global__ void entry(int* x) { *x = 1; })";

TEST(CudaCompiler, GivesACubinOrElsePtxForANewerCard) {
  EXPECT_TRUE(Compiler(90, 13).compile(kKernel).starts_with("\177ELF"));
  EXPECT_THAT(Compiler(990, 13).compile(kKernel), HasSubstr(".entry entry("));
  EXPECT_THAT(refusal([] { Compiler(90, 13).compile("int x = absent;"); }),
              Optional(HasSubstr("\"absent\" is undefined")));
}

TEST(CudaCompiler, KeepsAnEntryForEachSourceAndArchitecture) {
  const ScratchDirectory cache;
  const Compiler compiler(90, 13);
  const std::string code = compiler.compile(kKernel, cache.path());
  const fs::path entry = *fs::directory_iterator(cache.path());
  fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::hours(1));
  const fs::file_time_type written = fs::last_write_time(entry);
  EXPECT_EQ(compiler.compile(kKernel, cache.path()), code);
  EXPECT_TRUE(fs::last_write_time(entry) == written);

  EXPECT_NE(Compiler(80, 13).compile(kKernel, cache.path()), code);
  compiler.compile(kKernel + std::string("\n"), cache.path());
  EXPECT_EQ(std::distance(fs::directory_iterator(cache.path()), {}), 3);
}

TEST(CudaCompiler, IsUnharmedByADamagedOrUnwritableCache) {
  const ScratchDirectory cache;
  const Compiler compiler(90, 13);
  const std::string code = compiler.compile(kKernel, cache.path());
  const fs::path entry = *fs::directory_iterator(cache.path());
  const std::uintmax_t size = fs::file_size(entry);

  std::fstream(entry).seekp(-100, std::ios::end) << "damage";
  EXPECT_EQ(compiler.compile(kKernel, cache.path()), code);
  for (const std::uintmax_t kept : {size - 1, size - code.size(), std::uintmax_t{0}}) {
    fs::resize_file(entry, kept);
    EXPECT_EQ(compiler.compile(kKernel, cache.path()), code);
    EXPECT_EQ(fs::file_size(entry), size);
  }
  EXPECT_EQ(compiler.compile(kKernel, entry / "below a file"), code);
}

}  // namespace
}  // namespace spool::testing
