// Branches, loops and calls to the host, and the gradients that pass through them.
#include "ops/control.hpp"

#include "support/refusal.hpp"
#include "support/tensors.hpp"

namespace spool::testing {
namespace {

using ::testing::ElementsAre;
using Objective = std::function<Value(const Values&)>;

Value in_f64(double value) { return full({}, value, DType::kF64); }
const Type kNumber{DType::kF64, {}};

/// The sum of the last state and of all that a small recurrent network has given.
Value recur(const Value& xs, const Value& w, const Value& h, bool reverse = false) {
  const auto step = [&](const Values& carried, const Values& slices) -> Scanned {
    const Value next = tanh(matmul(carried[0], w) + slices[0]);
    return {{next}, {next * carried[0]}};
  };
  const auto [last, all] = scan(step, {h}, {xs}, {.reverse = reverse});
  return sum(last[0]) + sum(sin(all[0]));
}

Value fold_steps(const Value& xs, const Value& initial,
                 const std::function<Value(const Value&, const Value&)>& step) {
  const auto body = [&](const Values& carried, const Values& slices) -> Scanned {
    return {{step(carried[0], slices[0])}, {}};
  };
  return scan(body, {initial}, {xs}).carried[0];
}

struct GradientCase {
  std::string why;
  std::vector<std::string> inputs;  ///< Their free sizes are 3, and their names are dropped.
  Objective y;
};

const GradientCase kGradients[] = {
    {"scan", {"f64[4, 2]", "f64[2, 2]", "f64[2]"}, [](auto& x) { return recur(x[0], x[1], x[2]); }},
    {"sizes that only a call shows to be equal",
     {"f64[t, a]", "f64[b, c]", "f64[d]"},
     [](auto& x) { return recur(x[0], x[1], x[2], true); }},
    {"no steps",
     {"f64[0, 2]", "f64[2, 2]", "f64[2]"},
     [](auto& x) { return recur(x[0], x[1], x[2]); }},
    {"each branch",
     {"f64[n]", "f64[m]"},
     [](auto& x) {
       const auto pick = [&](const Value& test) {
         return cond(
             test, [&] { return softmax(x[0] * x[1]) * x[0]; }, [&] { return sin(x[0]); });
       };
       return sum(pick(greater(sum(x[0]), 0)) * exp(pick(less_equal(sum(x[0]), 0))));
     }},
    {"branches of different sizes",
     {"f64[n]"},
     [](auto& x) {
       const auto twice = [&] { return concatenate({x[0], sin(x[0])}); };
       return sum(exp(cond(less(sum(x[0]), 9), twice, [&] { return x[0]; })));
     }},
    {"a branch in a loop",
     {"f64[6, n]", "f64[n]"},
     [](auto& x) {
       return sum(fold_steps(x[0], x[1], [&](const Value& h, const Value& row) {
         return cond(
             greater(sum(row), 0), [&] { return h * row + x[1]; }, [&] { return cos(h); });
       }));
     }},
    {"a loop in a loop",
     {"f64[2, t, 2]", "f64[2, 2]", "f64[2]"},
     [](auto& x) {
       return sum(fold_steps(x[0], x[2], [&](const Value& h, const Value& rows) {
         return h * recur(rows, x[1], h);
       }));
     }},
    {"a loop in a branch",
     {"f64[t, 2]", "f64[2, 2]", "f64[2]"},
     [](auto& x) {
       return cond(
           less(sum(x[2]), 9), [&] { return recur(x[0], x[1], x[2]); }, [] { return in_f64(1); });
     }},
    {"values that reach the result only after some steps",
     {"f64[5]", "f64[]"},
     [](auto& x) {
       const auto shift = [](const Values& c, const Values& slices) -> Scanned {
         return {{c[0] + sin(c[1]), c[2] * slices[0], c[3], c[3]}, {}};
       };
       return scan(shift, {in_f64(0), in_f64(0), in_f64(0), x[1]}, {x[0]}).carried[0];
     }},
    {"while",
     {"f64[n]", "f64[m]"},
     [](auto& x) {
       return sum(while_loop([](const Value& h) { return less(sum(h * h), 30); },
                             [&](const Value& h) { return h * (x[1] * x[1] + 1.3); }, x[0]));
     }},
    {"a carried value that grows",
     {"f64[n]"},
     [](auto& x) {
       const auto step = [](const Value&, const Values& c) {
         return Values{concatenate({sin(c[0]), c[0] * sum(c[0])})};
       };
       return sum(cos(ops::iterate(2, {x[0]}, step)[0]));
     }},
    {"a slice at an offset that moves",
     {"f64[6]"},
     [](auto& x) {
       const auto step = [&](const Value& i, const Values& c) {
         return Values{c[0] * sum(sin(slice(x[0], 0, to_size(i), to_size(i) + 2)))};
       };
       return ops::iterate(4, {in_f64(1)}, step)[0];
     }},
    {"results of the host",
     {"f64[4]", "f64[]"},
     [](auto& x) {
       return fold_steps(x[0], x[1], [](const Value& h, const Value& row) {
         const auto ask = [&] { return host_call("next", {kNumber}, {stop_gradient(h)})[0] * h; };
         return sin(cond(greater(row, 0), ask, [&] { return h + row; })) + ask();
       });
     }},
    {"second order",
     {"f64[t, 2]", "f64[2, 2]", "f64[2]"},
     [](auto& x) {
       const Value y = cond(
           less(sum(x[2]), 9), [&] { return recur(x[0], x[1], x[2]); }, [] { return in_f64(1); });
       const Values slopes = grad(y * recur(x[0], x[1], x[2], true), x);
       return y + sum(sin(slopes[0])) + sum(slopes[1] * slopes[1]) + sum(slopes[2]);
     }},
};

TEST(Control, GradientsMatchDifferences) {
  for (const GradientCase& row : kGradients) {
    SCOPED_TRACE(row.why);
    Values inputs;
    for (const std::string& type : row.inputs)
      inputs.push_back(input(std::to_string(inputs.size()), type));
    const auto traced = [&](bool with_gradients) {
      return trace(inputs, [&](Values xs) {
        for (Value& x : xs) x = without_axes(x);
        std::vector<NamedValue> outputs{{"y", row.y(xs)}};
        for (const Value& slope : with_gradients ? grad(outputs[0].value, xs) : Values{})
          outputs.push_back({std::to_string(outputs.size()), slope});
        return outputs;
      });
    };
    const Tape tape = compile({{"y", traced(false)}, {"slopes", traced(true)}});
    for (const char* device : {"cpu", "reference"}) {
      Session session(tape, {.device = device});
      double calls = 0;
      if (!tape.imports().empty())
        session.bind("next", [&](const auto&) { return std::vector{Tensor::scalar(++calls / 4)}; });
      NamedTensors xs = random_inputs({inputs, {}});
      const NamedTensors slopes = session.call("slopes", xs);
      const double calls_with_gradients = calls;
      const auto y_at = [&](double& element, double value) {
        calls = 0;
        std::swap(element, value);
        const auto y = session.call("y", xs)[0].tensor.item<double>();
        element = value;
        return y;
      };
      for (std::size_t i = 0; i < xs.size(); ++i) {
        Tensor expected = xs[i].tensor.clone();
        auto slope = expected.mutable_values<double>().begin();
        for (double& x : xs[i].tensor.mutable_values<double>())
          *slope++ = (y_at(x, x + 1e-6) - y_at(x, x - 1e-6)) / 2e-6;
        EXPECT_TRUE(is_close(slopes[i + 1].tensor, expected, 1e-6)) << "input " << i;
      }
      EXPECT_EQ(calls_with_gradients, calls);
    }
  }
}

TEST(Control, AGradientFindsAWeightInsideABody) {
  const Value w = weight("w", Tensor::scalar(3.0));
  const auto slope = [&](const Value& xs) {
    const Value twice = w * 2;
    return grad(fold_steps(xs, w, [&](const Value& h, const Value& x) { return h + x * twice; }),
                {w})[0];
  };
  Session session(compile(trace(slope, input("xs", "f64[2]"))));
  EXPECT_EQ(session.run({{"xs", tensor_of<double>({4, 5}, {2})}})[0].tensor.item<double>(), 19);
}

TEST(Control, AGradientHasTheNamesOfItsValue) {
  const Value x = with_axes(constant(tensor_of<float>({1, 2, 3, 4}, {2, 2})), {"row", "column"});
  const Value seed = with_axes(constant(tensor_of<float>({1, 10}, {2})), {"row"});
  const Value slope = grad(transpose(x * x), {x}, seed)[0];
  EXPECT_EQ(slope.type(), x.type());
  EXPECT_THAT(doubles_of(evaluate({slope})[0]), ElementsAre(2, 4, 60, 80));
}

TEST(Control, AxesAreMatchedByName) {
  const auto body = [](const Values& x) -> std::vector<NamedValue> {
    const auto step = [](const Values& c, const Values& slices) -> Scanned {
      return {{transpose(c[0] + slices[0])}, {sum(c[0], "column")}};
    };
    const auto [last, all] = scan(step, {x[0]}, {x[1]}, {.axis = "time"});
    return {
        {"last", cond(
                     less(sum(x[0]), 0), [&] { return x[0]; }, [&] { return transpose(last[0]); })},
        {"all", all[0]}};
  };
  const Tape tape =
      compile(trace({input("h", "f32[row=2, column=2]"), input("xs", "f32[row=2, time]")}, body));
  EXPECT_EQ(to_string(tape.function().outputs[0]), "f32[row=2, column=2]");
  EXPECT_EQ(to_string(tape.function().outputs[1]), "f32[time, row=2]");
  const NamedTensors results =
      Session(tape).run({{"h", tensor_of<float>({1, 2, 3, 4}, {2, 2})},
                         {"xs", tensor_of<float>({10, 20, 100, 200}, {2, 2})}});
  EXPECT_THAT(doubles_of(results.get("last")), ElementsAre(31, 32, 303, 304));
  EXPECT_THAT(doubles_of(results.get("all")), ElementsAre(3, 7, 23, 207));
}

TEST(Control, TheHostIsCalledAsWritten) {
  const auto say = [](const Value& x) { host_call("say", {}, {x}); };
  const auto body = [&](const Value& limit) {
    say(in_f64(7));
    say(in_f64(7));
    const Value late = host_call("count", {Type::parse("f64[n]")}, {limit})[0];
    const auto test = [&](const Value& i) { return say(-i), less(i, limit); };
    const auto step = [&](const Value& i) {
      cond(
          greater(i, 1), [&] { return say(i * 10), Values{}; }, [] { return Values{}; });
      return i + 1;
    };
    while_loop(test, step, in_f64(1));
    say(to_value(late.size(0), DType::kF64));
    return concatenate({late, host_call("count", {Type::parse("f64[n]")}, {limit - 2})[0]});
  };
  Session session(compile(trace(body, input("limit", "f64[]"))));
  std::vector<double> heard;
  session.bind("say", [&](const std::vector<Tensor>& said) {
    heard.push_back(said[0].item<double>());
    return std::vector<Tensor>{};
  });
  session.bind("count", [&](const std::vector<Tensor>& asked) {
    heard.push_back(0);
    return std::vector{
        Tensor::zeros(DType::kF64, {static_cast<std::int64_t>(asked[0].item<double>())})};
  });
  EXPECT_EQ(session.run({{"limit", Tensor::scalar(3.0)}})[0].tensor.count(), 4);
  EXPECT_THAT(heard, ElementsAre(7, 7, 0, -1, -2, 20, -3, 3, 0));
}

TEST(Control, AResultOfTheHostMustHaveTheSizeThatWasDeclared) {
  const auto body = [](const Value& x) { return host_call("f", {x.type()}, {})[0]; };
  Session session(compile(trace(body, input("x", "f32[n]"))));
  session.bind("f", [](const auto&) { return std::vector{Tensor::zeros(DType::kF32, {2})}; });
  EXPECT_EQ(session.run({{"x", Tensor::zeros(DType::kF32, {2})}})[0].tensor.count(), 2);
  EXPECT_REFUSED(session.run({{"x", Tensor::zeros(DType::kF32, {3})}}),
                 "import 'f': axis 0 of result 0 does not fit f32[n] (2 is not 3)");
}

TEST(Control, TheRandomCounterNeverRepeats) {
  const auto body = [] {
    const auto step = [](const Values&, const Values&) -> Scanned {
      return {{}, {stack({ops::next_random_counter(), ops::next_random_counter()})}};
    };
    return concatenate({flatten(scan(step, {}, {}, {.length = 3}).collected[0]),
                        stack({ops::next_random_counter(), ops::next_random_counter()})});
  };
  Session session(compile(trace(body)));
  std::set<std::uint32_t> seen;
  for (int call = 0; call < 3; ++call) {
    const Tensor counters = session.run({})[0].tensor;
    for (const std::int64_t counter : counters.values<std::int64_t>())
      seen.insert(static_cast<std::uint32_t>(counter));
  }
  EXPECT_EQ(seen.size(), 24);
}

TEST(Control, RefusesWhatCannotWork) {
  const Value x = input("x", "f32[row=2]");
  const auto traced = [&](const std::function<Value()>& body) {
    return compile(trace([&](const Value&) { return body(); }, x));
  };
  const auto small = [](const Value& h) { return less(sum(h), 9); };
  const auto loop = [&](const std::function<Value(const Value&)>& step) {
    return traced([&] { return grad(sum(while_loop(small, step, x)), {x})[0]; });
  };
  const auto same = [&] { return x; };
  EXPECT_REFUSED(cond(small(x), same, same), "needs a trace");
  EXPECT_REFUSED(traced([&] { return cond(greater(x, 0), same, same); }), "must have one element");
  EXPECT_REFUSED(
      traced([&] { return cond(small(x), same, [&] { return with_axes(x, {"column"}); }); }),
      "cond: as value 0, one branch gives f32[row=2], and the other f32[column=2]");
  EXPECT_REFUSED(loop([](const Value& h) { return cast(h, DType::kF64); }),
                 "while_loop: as value 0, it carries f32[row=2], and its body gives f64[row=2]");
  EXPECT_REFUSED(loop([](const Value& h) { return host_call("f", {h.type()}, {h})[0]; }),
                 "no gradient can pass through the host_call 'f'");
  EXPECT_REFUSED(
      traced([&] {
        return fold_steps(x, x, [](const Value& h, const Value&) { return concatenate({h, h}); });
      }),
      "what a scan carries must keep its sizes");
  EXPECT_REFUSED(scan({}, {}, {x, input("y", "f32[row=3]")}),
                 "scan: axis 'row' of 'x' (size 2) must equal axis 'row' of 'y' (size 3)");
  EXPECT_REFUSED(scan({}, {x}, {}), "it needs a sequence, or a length");
  EXPECT_REFUSED(traced([&] { return host_call("f", {}, {x}), host_call("f", {}, {}), x; }),
                 "the calls of 'f' must agree");
  EXPECT_REFUSED(compile({{"f", Graph{}}, {"f", Graph{}}}), "two functions are called 'f'");
}

}  // namespace
}  // namespace spool::testing
