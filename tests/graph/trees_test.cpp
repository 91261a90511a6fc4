#include <spool/nn.hpp>
#include <spool/trees.hpp>

#include "support/refusal.hpp"

namespace spool {
namespace {

using Status = Dim::Status;
const Dim kMissing{0, Status::kMissing};
const Dim kConflicting{-1, Status::kConflicting};

struct DimsRow {
  std::vector<const char*> axes;
  ByName<Dim> ignoring;      ///< The names that are asked, with what kIgnoreErrors gives.
  const char* refusal = "";  ///< Of the other two modes.
  const char* strict = "";   ///< Of kStrict alone.
};

const DimsRow kDimsRows[] = {
    {{"n=4, f=6", "n=4, f=6", "f=6"}, {{"n", {4}}, {"f", {6}}}},
    {{"n=4, f=6", "n=9, f=6", "f=6"},
     {{"n", kConflicting}, {"f", {6}}},
     "axis 'n' is 4 in '0' (f32[n=4, f=6]), but 9 in '1' (f32[n=9, f=6])"},
    {{"n=4, f=6", "n=4, f=6", "f=6"},
     {{"n", {4}}, {"f", {6}}, {"t", kMissing}},
     "no tensor has an axis 't'; the names are 'f', 'n'"},
    {{"n=4, f=6", "n=4, f=6", "f=8"}, {{"n", {4}}, {"f", kConflicting}}, "but 8 in '2'"},
    {{"n=4, f=6", "n=9, f=6", "f=6"}, {{"f", {6}}}, "", "an axis 'n', which was not asked for"},
    {{"n=4, f=6", "n=9, f=6", "f=6"}, {{"t", kMissing}, {"n", kConflicting}}, "an axis 't'"},
    {{"n=4", "n=1", "n=4"}, {{"n", kConflicting}}, "but 1 in '1'"},
    {{"n=0"}, {{"n", {0}}}},
    {{"n=0", "n=4"}, {{"n", kConflicting}}, "is 0 in '0'"},
    {{"n=4", "n=0"}, {{"n", kConflicting}}, "but 0 in '1'"},
    {{"n, 3", "n=4"}, {{"n", {4}}}},
    {{"n", "n=4", "n=5"}, {{"n", kConflicting}}, "is 4 in '1'"},
};

TEST(Trees, CollectDims) {
  for (const auto& [axes, ignoring, refusal, strict] : kDimsRows) {
    std::vector<Type> types;
    for (const char* each : axes) types.push_back(Type::parse(std::string("f32[") + each + "]"));
    Names names;
    for (const auto& entry : ignoring) names.push_back(entry.first);
    const std::map<std::string, Dim> expected(ignoring.begin(), ignoring.end());

    const auto expect = [&](DimsMode mode, const std::string& message) {
      if (message.empty()) {
        EXPECT_EQ(collect_dims(names, types, mode), expected);
      } else {
        EXPECT_REFUSED(collect_dims(names, types, mode), message);
      }
    };
    expect(DimsMode::kIgnoreErrors, "");
    expect(DimsMode::kAllowExtraDims, refusal);
    expect(DimsMode::kStrict, std::string(refusal) + strict);
  }
}

struct TreeLayer {
  Value weight;
  std::optional<Value> bias;
  std::string label = "kept";
  double rate = 0.5;
};

struct Tree {
  std::vector<TreeLayer> layers;
  std::map<std::string, std::tuple<int, Value>> heads;
  std::array<Value, 2> pair{};
  std::vector<bool> flags{true};
  const Value* elsewhere = nullptr;
};

Tree small_tree(const char* head = "f32[n=2]") {
  const Value x = input("x", "f32[n=2]");
  return {{{x, x}, {x, {}}}, {{"left", {7, input("y", head)}}}, {x, Value()}};
}

TEST(Trees, MessagesGiveThePath) {
  EXPECT_EQ(collect_dims({"n"}, small_tree()).at("n").size, 2);
  EXPECT_REFUSED(collect_dims({"n"}, small_tree("f32[n=3]")),
                 "2 in '0.0.0' (f32[n=2]), but 3 in '1.left.1' (f32[n=3])");
}

TEST(Trees, MapTensorsChangesTheTensorsOfACopy) {
  const Tree before = small_tree();
  int count = 0;
  const auto narrowed = [&](const Value& x, DType dtype) { return ++count, cast(x, dtype); };
  const Tree after = map_tensors(narrowed, before, DType::kF16);
  EXPECT_EQ(count, 5);
  EXPECT_EQ(after.layers[0].bias.value_or(Value()).dtype(), DType::kF16);
  EXPECT_EQ(std::get<1>(after.heads.at("left")).dtype(), DType::kF16);
  EXPECT_EQ(before.layers[1].weight.dtype(), DType::kF32);
  EXPECT_FALSE(after.layers[1].bias || after.pair[1]);
  EXPECT_EQ(after.layers[1].label, "kept");
}

TEST(Trees, AnExtraOfTheSameTypeIsWalkedAlongside) {
  const auto second = [](const Value&, const Value& other) { return other; };
  Tree other = small_tree();
  EXPECT_EQ(map_tensors(second, small_tree(), other).heads, other.heads);
  other.layers.pop_back();
  EXPECT_REFUSED(map_tensors(second, small_tree(), other), "has a tensor '0.1.0'");
}

TEST(Trees, AModuleIsAContainer) {
  nn::Linear layer(nullptr, "layer", 3, 2);
  update_tensors([](const Value& x) { return x.rank() == 1 ? with_axes(x, {"out"}) : x; }, layer);
  const Value y = input("y", "f32[out=5]");
  EXPECT_REFUSED(collect_dims({"out"}, std::tie(std::as_const(layer), y)), "2 in '0.bias'");
}

}  // namespace
}  // namespace spool
