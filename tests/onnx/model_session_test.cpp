// What only C++ can ask of a ModelSession: tests/python/test_onnx_sessions.py has the rest.
#include <spool/model_session.hpp>

#include "support/refusal.hpp"

namespace spool::testing {
namespace {

using ::testing::ElementsAre;

/// A field of a protocol buffer that holds under 128 bytes.
std::string field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

std::string integer(int number, char value) { return {static_cast<char>(number << 3), value}; }

/// A graph's input of one axis.
std::string input(const std::string& name, char element_type, const std::string& size) {
  const std::string tensor = integer(1, element_type) + field(2, field(1, field(2, size)));
  return field(11, field(1, name) + field(2, field(1, tensor)));
}

/// y = Unsqueeze(x: f32[n], axes: i64[k]).
const std::string kModel =
    integer(1, 9) + field(8, integer(2, 17)) +
    field(7, field(1, field(1, "x") + field(1, "axes") + field(2, "y") + field(4, "Unsqueeze")) +
                 input("x", 1, "n") + input("axes", 7, "k") + field(12, field(1, "y")));
const std::span<const std::byte> kBytes = std::as_bytes(std::span(kModel));
constexpr std::array<float, 3> kX{1, 2, 3};

TEST(ModelSession, NeedsBindingNamesWhatToBindAndKeepsItsContext) {
  try {
    open_model(kBytes);
    FAIL() << "it compiled";
  } catch (const NeedsBinding& needs) {
    EXPECT_THAT(needs.constants, ElementsAre("axes"));
    EXPECT_THAT(needs.what(), ::testing::StartsWith("cannot import the model: Unsqueeze"));
  }
}

TEST(ModelSession, KeepsFixedSizesWhileItBinds) {
  ModelSession session(kBytes, {}, {.dims = {{"n", 3}, {"k", 1}}});
  EXPECT_EQ(to_string(session.inputs()[0]), "f32[3]");
  const std::array<std::int64_t, 1> axes{1};
  EXPECT_EQ(session.run({{"x", view(kX, {3})}, {"axes", view(axes, {1})}}).get("y").shape(),
            Shape({3, 1}));
  EXPECT_REFUSED(session.run({{"x", Tensor::zeros(DType::kF32, {2})}, {"axes", view(axes, {1})}}),
                 "axis 0 is 2, not 3");
  EXPECT_REFUSED(ModelSession(kBytes, {}, {.dims = {{"m", 3}}}), "no input has a free size 'm'");
}

TEST(ModelSession, DoesNotTakeWhatTheOptionsFix) {
  const std::array<std::int64_t, 2> axes{0, 1};
  ModelSession session(kBytes, {},
                       {.constants = {{"axes", view(axes, {2})}}, .metadata = {{"a", "b"}}});
  EXPECT_EQ(session.inputs().size(), 1);
  EXPECT_EQ(session.run({{"", view(kX, {3})}}).get("y").shape(), Shape({1, 1, 3}));
  EXPECT_EQ(session.tape().metadata().at("a"), "b");
}

}  // namespace
}  // namespace spool::testing
