// A program of its own, since it replaces `operator new`: to count memory, and to deny it.
#include <malloc.h>

#include <atomic>

#include "support/scratch.hpp"
#include "support/tensors.hpp"
#include "vm/machines.hpp"

namespace {

std::atomic<std::int64_t> live_bytes = 0;
/// The allocation that brings it to zero fails.
std::atomic<std::int64_t> countdown = -1;

void* take(std::size_t bytes, std::size_t alignment) {
  void* memory = nullptr;
  if (countdown-- == 1 || ::posix_memalign(&memory, alignment, bytes) != 0) throw std::bad_alloc();
  live_bytes += static_cast<std::int64_t>(::malloc_usable_size(memory));
  return memory;
}

[[gnu::noinline]] void give_back(void* memory) {
  live_bytes -= static_cast<std::int64_t>(::malloc_usable_size(memory));
  std::free(memory);
}

}  // namespace

void* operator new(std::size_t bytes) { return take(bytes, alignof(std::max_align_t)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return take(bytes, std::max(static_cast<std::size_t>(alignment), sizeof(void*)));
}
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept try {
  return operator new(bytes);
} catch (const std::bad_alloc&) {
  return nullptr;
}
void operator delete(void* memory) noexcept { give_back(memory); }
void operator delete(void* memory, std::size_t) noexcept { give_back(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { give_back(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { give_back(memory); }

namespace spool::testing::machines {
namespace {

/// Large enough for the threads, with a plan that has tables and derived weights.
Graph small_network() {
  const Value image = input("x", "f32[batch, 16, 12, 12]");
  const Value map = relu(conv(image, random_weight("filters", {16, 16, 3, 3}), {}, {}));
  const Value rows = reshape(map, {image.size(0), 1600});
  const Value y = softmax(matmul(rows, random_weight("dense", {1600, 5})), -1);
  return {{image}, {{"y", y}}};
}

/// Denies each allocation of `attempt` in turn, and calls `check` after each that it reports.
template <class Attempt, class Check>
void deny_each_allocation(const Attempt& attempt, const Check& check) {
  std::int64_t reported = 0;
  for (std::int64_t which = 1;; ++which) {
    countdown = which;
    const spool_status status = attempt();
    if (countdown.exchange(-1) > 0) break;
    // Some can be done without, such as that of a worker.
    ASSERT_TRUE(status == SPOOL_OK || status == SPOOL_OUT_OF_MEMORY) << spool_error();
    reported += status == SPOOL_OUT_OF_MEMORY ? 1 : 0;
    check();
  }
  EXPECT_GT(reported, 0);
}

TEST(FailedAllocation, InLoadingOrSavingIsReportedAndLeavesNothingBehind) {
  const ScratchDirectory folder;
  const std::string path = folder / "model.tape";
  tape_of(accumulator()).save(path);
  const auto load_and_save = [&] {
    spool_tape* tape = nullptr;
    spool_session* session = nullptr;
    spool_status status = spool_tape_load(path.c_str(), &tape);
    if (status == SPOOL_OK) status = spool_session_create(tape, nullptr, &session);
    if (status == SPOOL_OK) status = spool_session_save(session, path.c_str());
    spool_session_free(session);
    spool_tape_free(tape);
    return status;
  };
  ASSERT_EQ(load_and_save(), SPOOL_OK);
  const std::int64_t before = live_bytes;
  deny_each_allocation(load_and_save, [&] {
    ASSERT_LE(live_bytes, before + 256);
    ASSERT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  });
  Tape::load(path).verify();
}

TEST(FailedAllocation, InACallLeavesTheSessionUsable) {
  const Graph graph = small_network();
  const Tape tape = compile(graph);
  const NamedTensors inputs = random_inputs(graph);
  const Tensor expected = Session(tape).run(inputs).get("y");
  const spool_tensor x = detail::describe("x", inputs[0].tensor);

  std::optional<Session> session(std::in_place, tape, SessionOptions{.threads = 2});
  const auto first_call = [&] {
    spool_results* results = nullptr;
    const spool_status status = spool_call(session->handle(), nullptr, &x, 1, &results);
    spool_results_free(results);
    return status;
  };
  deny_each_allocation(first_call, [&] {
    ASSERT_TRUE(has_same_bits(session->run(inputs).get("y"), expected));
    session.emplace(tape, SessionOptions{.threads = 2});
  });
}

TEST(Memory, OfEverLongerJoinsIsNotKept) {
  tape::Program program = program_of(
      {function(signature("predict", "x: f32[n]", "y: f32[n]"), "f32[n]; list f32[n]", R"(
      t2 = list | i0 = move 100
      t2 = insert @0 t2, t0, 0 | t1 = join @0 t2, 0, 0 | i0 = sub i0, 1 | branch @2 i0
      return t0)")});
  Session session(tape_of(program));
  const Floats x(1 << 14);
  const std::int64_t before = live_bytes;
  session.run({{"x", view(x, {std::ssize(x)})}});
  EXPECT_LT(live_bytes - before, 3 * 100 * 4 * std::ssize(x));
}

TEST(Memory, StaysFlatOverAMillionCalls) {
  tape::Program program = accumulator();
  program.functions.push_back(on_vector("double", kDouble));
  Session session(tape_of(program));
  const Floats ones(40, 1);
  // Results, an update in place, more shapes than there are plans, and a refusal.
  const auto call = [&](std::int64_t count) {
    for (std::int64_t i = 0; i < count; i += 2) {
      session.call("add", {{"x", Tensor::borrow(DType::kF32, {4}, ones.data())}});
      session.call("double", {{"x", Tensor::borrow(DType::kF32, {i / 50 % 40}, ones.data())}});
      if (i % 2000 == 0) {
        EXPECT_REFUSED(session.call("add", {{"x", view(ones, {40})}}), "must equal");
      }
    }
  };
  call(2000);
  const std::int64_t before = live_bytes;
  call(1'000'000);
  EXPECT_LE(live_bytes, before + 256);
  EXPECT_EQ(floats(session.get_global("total"))[0], 10 + 501'000);
}

}  // namespace
}  // namespace spool::testing::machines
