#include "support/scratch.hpp"
#include "vm/machines.hpp"

namespace spool::testing::machines {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(CApi, DescribesATape) {
  tape::Program program = accumulator();
  program.imports = {signature("host", "x: u8[batch, row=n, pixel=4, 3]", "")};
  const Tape tape = tape_of(program);
  EXPECT_EQ(tape.functions().size(), program.functions.size() - 1);
  EXPECT_EQ(to_string(tape.imports().at(0).inputs.at(0)), "u8[batch, row=n, pixel=4, 3]");
  EXPECT_EQ(to_string(tape.globals().at(1)), "f32[4]");
}

TEST(CApi, ResultsOutliveTheirSessionAndItsTape) {
  const ScratchDirectory directory;
  tape_of(program_of({function(signature("predict", "", "y: f32[4]"), "", "return c0")}))
      .save(directory / "a");
  const NamedTensors results = Session(Tape::load(directory / "a")).run({});
  EXPECT_THAT(floats(results), ElementsAre(1, 2, 3, 4));
}

TEST(CApi, TakesTheOptionsOfOlderAndNewerHeaders) {
  const Tape tape = tape_of(accumulator());
  struct {
    spool_session_options known;
    std::size_t added;
  } options{};
  const auto create = [&](std::size_t size) {
    options.known.struct_size = size;
    spool_session* session = nullptr;
    const spool_status status = spool_session_create(tape.handle(), &options.known, &session);
    spool_session_free(session);
    return status;
  };
  EXPECT_EQ(create(sizeof(options)), SPOOL_OK);
  options.added = 1;
  EXPECT_EQ(create(sizeof(options)), SPOOL_ERROR);
  EXPECT_THAT(spool_error(), HasSubstr("the options set a field that Spool"));
  options.known.device = "abacus";
  EXPECT_EQ(create(offsetof(spool_session_options, device)), SPOOL_OK);
}

TEST(CApi, RefusesBadArguments) {
  const Session owner(tape_of(program_of({on_vector("predict", kDouble)})));
  spool_session* const session = owner.handle();
  const spool_tape* const tape = owner.tape().handle();
  spool_tape* new_tape = nullptr;
  spool_session* new_session = nullptr;
  spool_results* results = nullptr;
  const std::int64_t size = 1;
  const std::int64_t negative = -1;
  const std::array<std::int64_t, kMaxRank + 1> sizes{};
  const float data[2]{};
  const spool_tensor nameless{nullptr, SPOOL_F32, 1, &size, data};
  spool_buffer nowhere{nullptr, nullptr, 4, 0, 0, 0, {}};
  const spool_import_fn import = [](void*, const spool_tensor*, size_t, spool_import_call*) {
    return "";
  };
  const auto call = [&](spool_tensor input) {
    return spool_call(session, nullptr, &input, 1, &results);
  };
  const auto create = [&](spool_session_options options) {
    return spool_session_create(tape, &options, &new_session);
  };
  const auto expect = [](spool_status status, const char* message) {
    EXPECT_EQ(status, SPOOL_ERROR) << message;
    EXPECT_THAT(spool_error(), HasSubstr(message));
  };

  expect(spool_tape_load(nullptr, &new_tape), "the path is NULL");
  expect(spool_tape_load("", nullptr), "the place for the tape is NULL");
  expect(spool_tape_from_bytes(nullptr, 1, &new_tape), "the tape's memory is NULL");
  expect(spool_tape_from_bytes(nullptr, 0, &new_tape), "it is empty");
  expect(spool_tape_verify(nullptr), "the tape is NULL");
  expect(spool_tape_save(tape, nullptr), "the path is NULL");
  expect(spool_tape_save(nullptr, ""), "the tape is NULL");
  expect(spool_session_create(nullptr, nullptr, &new_session), "the tape is NULL");
  expect(spool_session_create(tape, nullptr, nullptr), "the place for the session is NULL");
  expect(create({}), "struct_size is not set");
  expect(create({sizeof(spool_session_options), "abacus", 0, 0, 0, 0, nullptr, 0, 0}),
         "no device 'abacus'");
  expect(spool_set_limit("max_fun", 1), "no limit 'max_fun'; the limits are max_rank, max_nesting");
  expect(spool_set_limit("max_rank", 13), "max_rank may be at most 12, not 13");
  expect(spool_set_limit(nullptr, 1), "the name is NULL");
  expect(spool_get_limit("max_rank", nullptr), "the place for the value is NULL");
  expect(spool_call(nullptr, nullptr, &nameless, 1, &results), "the session is NULL");
  expect(spool_call(session, nullptr, nullptr, 1, &results), "inputs is NULL");
  expect(spool_call(session, nullptr, &nameless, 1, nullptr), "the place for the results is NULL");
  expect(call({"x", 99, 1, &size, data}), "input 'x': 99 is not an element type");
  expect(call({"x", -1, 1, &size, data}), "-1 is not an element type");
  expect(call({"x", SPOOL_F32, 1, nullptr, data}), "its shape is NULL");
  expect(call({"x", SPOOL_F32, 1, &size, nullptr}), "its data is NULL");
  expect(call({"x", SPOOL_F32, 1, &negative, data}), "negative size");
  EXPECT_EQ(call({"x", SPOOL_F32, sizes.size(), sizes.data(), data}), SPOOL_LIMIT_EXCEEDED);
  expect(call({"x", SPOOL_F32, 1, &size, reinterpret_cast<const char*>(data) + 1}), "not aligned");
  expect(spool_call_into(session, nullptr, &nameless, 1, nullptr, 1), "buffers is NULL");
  expect(spool_call_into(session, nullptr, &nameless, 1, &nowhere, 1), "a buffer's data is NULL");
  expect(spool_import_return(nullptr, &nameless), "the call is NULL");
  expect(spool_session_bind(session, "host", nullptr, nullptr), "the function is NULL");
  expect(spool_session_bind(session, nullptr, import, nullptr), "the name is NULL");
  expect(spool_session_get_global(session, nullptr, &results), "the name is NULL");
  expect(spool_session_set_global(session, nullptr), "the value is NULL");
  expect(spool_session_set_global(session, &nameless), "the value's name is NULL");
  expect(spool_session_save(session, nullptr), "the path is NULL");

  EXPECT_EQ(spool_results_count(nullptr), 0);
  EXPECT_EQ(spool_results_get(nullptr, 0), nullptr);
  EXPECT_EQ(spool_tape_function(nullptr, 0), nullptr);
  EXPECT_EQ(call({"x", SPOOL_F32, 1, sizes.data(), nullptr}), SPOOL_OK)
      << "no elements need no data";
  spool_results_free(results);
}

}  // namespace
}  // namespace spool::testing::machines
