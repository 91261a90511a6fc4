// Damaged models, and those that ask for too much.
#include <spool/compile.hpp>

#include <fstream>
#include <random>

#include "model_bytes.hpp"
#include "support/limits.hpp"
#include "support/refusal.hpp"
#include "support/scratch.hpp"

namespace spool::testing::model_bytes {
namespace {

const std::string kFromXToY = takes("x", kFloat, {"2"}) + gives("y");

/// Has a message of each kind that is read.
std::string varied_model() {
  const std::string branches = subgraph("then_branch", node("F", {"r"}, "t") + gives("t")) +
                               subgraph("else_branch", gives("r"));
  return model_of(node("Cast", {"s"}, "f", attribute("to", 2, field(3, kFloat))) +
                      node("Sum", {"x", "w", "f"}, "a") + node("Reshape", {"a", "shape"}, "r") +
                      node("If", {"c"}, "y", branches) +
                      field(5, tensor_of("w", kFloat, {2}, field(9, std::string(8, '\0')))) +
                      field(5, integers_of("shape", {2}, {2, -1})) + sparse("s", {1, 2}) +
                      takes("x", kFloat, {"n", "2"}) + takes("c", kBoolean) + gives("y"),
                  function_of("F", node("Transpose", {"x"}, "y",
                                        attribute("perm", 7, field(8, 1) + field(8, 0)), 7)));
}

/// y = -x if c, and else x.
std::string nested_branches(int depth) {
  std::string graph = node("Neg", {"x"}, "y") + gives("y");
  for (int level = 0; level < depth; ++level) {
    const std::string branches =
        subgraph("then_branch", graph) + subgraph("else_branch", gives("x"));
    graph = node("If", {"c"}, "y", branches) + gives("y");
  }
  return model_of(graph + takes("x", kFloat, {"2"}) + takes("c", kBoolean));
}

/// y = -x. Each function calls the next so many times, and keeps the last result.
std::string nested_functions(int depth, int calls) {
  std::string functions = function_of("F1", node("Neg", {"x"}, "y", "", 7));
  for (int level = 2; level <= depth; ++level) {
    std::string nodes;
    for (int call = 1; call <= calls; ++call)
      nodes += node("F" + std::to_string(level - 1), {"x"}, call < calls ? "" : "y", "", 7);
    functions += function_of("F" + std::to_string(level), nodes);
  }
  return model_of(node("F" + std::to_string(depth), {"x"}, "y") + kFromXToY, functions);
}

std::string nested_loops(int depth) {
  std::string nodes = node("Neg", {"x"}, "y");
  for (int level = 0; level < depth; ++level) {
    const std::string body = nodes + takes("i", kInt64) + takes("c", kBoolean) + gives("c");
    nodes = node("Loop", {"n", "", "x"}, "y", subgraph("body", body + kFromXToY));
  }
  return model_of(nodes + takes("n", kInt64) + kFromXToY);
}

/// The body of each map is converted for each of the 8 tensors, which only converting finds out.
std::string nested_maps(int depth) {
  std::string nodes;
  for (int level = 0; level < depth; ++level) {
    nodes = node("SequenceMap", {"all"}, "mapped",
                 subgraph("body", nodes + takes("each", kFloat) + gives("each")));
  }
  return model_of(node("SequenceConstruct", Texts(8, "x"), "all") + nodes +
                  node("Neg", {"x"}, "y") + kFromXToY);
}

/// One node on x and on another input.
std::string with_operand(const std::string& op_type, const Texts& inputs, int type,
                         const std::string& size) {
  return model_of(node(op_type, inputs, "y") + takes("other", type, {size}) + kFromXToY);
}

TEST(ParseOnnx, RefusesAModelThatIsCutAnywhere) {
  const std::string whole = varied_model();
  EXPECT_EQ(open_model(span_of(whole)).function().outputs[0].name, "y");
  EXPECT_REFUSED(open_model(span_of(whole).first(0)), "it is empty");
  for (std::size_t size = 1; size < whole.size(); ++size)
    EXPECT_REFUSED(open_model(span_of(whole).first(size)), "cut short or damaged") << size;
}

TEST(ParseOnnx, CompilesOrRefusesAModelWithBytesChanged) {
  const ScopedLimit memory("max_memory", 1 << 24);
  const std::string whole = varied_model();
  std::mt19937 dice(1);
  std::set<bool> outcomes;
  for (int round = 0; round < 1000; ++round) {
    std::string changed = whole;
    for (int count = round % 2; count >= 0; --count) {
      char& byte = changed[dice() % changed.size()];
      byte = static_cast<char>(round % 4 < 2 ? dice() : dice() % 16);
    }
    outcomes.insert(refusal([&] { open_model(span_of(changed)); }).has_value());
  }
  EXPECT_EQ(outcomes.size(), 2);
}

TEST(ParseOnnx, RefusesWhatIsMalformedOrPastALimit) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 40;
  const std::string huge = std::to_string(kHuge);
  const std::string damaged = "cut short or damaged";
  const auto giving = [](const std::string& weight) { return model_of(weight + gives("w")); };
  const auto dense = [&](const std::vector<std::int64_t>& dims, const std::string& elements) {
    return giving(field(5, tensor_of("w", kFloat, dims, elements)));
  };
  const std::string list =
      attribute("value_ints", 7, fields(8, std::vector<std::int64_t>(1000, 1)));
  const struct {
    std::string model;
    std::string why;
    std::string limit = "max_nodes";
    std::uint64_t value = 0;  ///< The default.
  } cases[] = {
      {model_of(field(1, 5)), damaged},                       // A node that is a number.
      {model_of("\x0b"), damaged},                            // A group.
      {model_of("\x0a\xff\xff\xff\xff\x0f"), damaged},        // A length of 4 GiB.
      {model_of("\x18" + std::string(11, '\xff')), damaged},  // A number without an end.
      {dense({1}, field(4, "odd")), damaged},                 // Three quarters of a float.
      {dense({-1}, ""), "has a negative size"},
      {dense({kHuge}, ""), "it has 0 bytes of data"},
      {dense({kHuge, kHuge}, ""), "has too many elements"},
      {giving(sparse("w", {2, kHuge, kHuge})), "has too many elements"},
      {with_operand("Split", {"x", "other"}, kInt64, huge), "it has 1 outputs, and " + huge},

      {dense(std::vector<std::int64_t>(13, 0), ""), "a tensor has 13 axes, and max_rank is 12"},
      {varied_model(), "has 2 axes, and max_rank is 1", "max_rank", 1},
      {with_operand("Reshape", {"x", "other"}, kInt64, "60000"), "too long: max_rank is 12"},
      {with_operand("Unsqueeze", {"x", "other"}, kInt64, huge), "too long: max_rank is 12"},
      {with_operand("Resize", {"x", "", "other"}, kFloat, huge), "too long: max_rank is 12"},

      {nested_branches(1000), "is nested 65 deep, and max_nesting is 64"},
      {nested_functions(1000, 1), "is nested 65 deep, and max_nesting is 64"},
      {nested_branches(3), "is nested 3 deep, and max_nesting is 2", "max_nesting", 2},

      {varied_model(), "it has 11 nodes, and max_nodes is 10", "max_nodes", 10},
      {nested_functions(30, 2), "it has 1610612735 nodes, and max_nodes is 2000000"},
      {nested_functions(60, 8), "max_nodes is 2000000"},
      {nested_loops(30), "it has 2147483647 nodes, and max_nodes is 2000000"},
      {nested_maps(20), "max_nodes is 200", "max_nodes", 200},

      {giving(sparse("w", {kHuge})), "8.0 TiB once decompressed, and max_decompressed_size is"},
      {giving(sparse("w", {100}) + sparse("v", {100})), "max_decompressed_size is 1000 B",
       "max_decompressed_size", 1000},
      {giving(sparse("w", {100}) + sparse("v", {100})), "its tensors would take", "max_memory",
       1000},
      {model_of(node("F", {"x"}, "a") + node("F", {"x"}, "y") + kFromXToY,
                function_of("F", node("Constant", {}, "y", list, 7))),
       "the model's constants would take", "max_memory", 15000},
      {model_of(node("DFT", {"x"}, "y") + takes("x", kFloat, {"1", huge, "1"}) + gives("y")),
       "the model's constants would take"},
  };
  for (const auto& row : cases) {
    const ScopedLimit limit(row.limit, row.value);
    EXPECT_REFUSED(import_onnx(span_of(row.model)), row.why) << "row " << &row - cases;
  }
}

TEST(ParseOnnx, CountsExternalDataForEachTensorThatReadsIt) {
  const ScratchDirectory folder;
  const std::string where = field(13, field(1, "location") + field(2, "data")) + field(14, 1);
  std::ofstream(folder / "data") << std::string(800, '\0');
  std::ofstream(folder / "m.onnx")
      << model_of(field(5, tensor_of("v", kFloat, {200}, where)) +
                  field(5, tensor_of("w", kFloat, {200}, where)) + gives("v") + gives("w"));
  EXPECT_EQ(import_onnx(folder / "m.onnx").outputs.size(), 2);
  const ScopedLimit limit("max_memory", 1000);
  EXPECT_REFUSED(import_onnx(folder / "m.onnx"), "its tensors would take");
}

TEST(ParseOnnx, TheStackBearsTheDeepestNestingThatAHostMayAllow) {
  const ScopedLimit limit("max_nesting", 256);
  const std::array<float, 2> x{1, -2};
  for (const std::string& model : {nested_branches(256), nested_functions(256, 1)}) {
    Session session(open_model(span_of(model)));
    NamedTensors inputs{{"x", view(x, {2})}};
    if (session.tape().function().inputs.size() > 1) inputs.push_back({"c", Tensor::scalar(true)});
    EXPECT_THAT(session.run(inputs).get("y").values<float>(), ::testing::ElementsAre(-1, 2));
  }
}

TEST(ParseOnnx, FollowsASizeThroughAVeryLongSum) {
  constexpr int kTerms = 30'000;
  const std::string model =
      model_of(node("Sum", Texts(kTerms, "one"), "size") + node("ConstantOfShape", {"size"}, "y") +
               field(5, integers_of("one", {1}, {1})) + gives("y"));
  EXPECT_EQ(import_onnx(span_of(model)).outputs[0].value.type().shape(), Shape({kTerms}));
}

}  // namespace
}  // namespace spool::testing::model_bytes
