// Trains a transformer on the bytes of a text, and continues a prompt. One tape does both.
#include <spool/spool.hpp>

#include <cstring>
#include <fstream>
#include <iostream>

using namespace spool;

constexpr std::int64_t kLayers = 2, kContext = 64, kPage = 16;
const nn::Features kEmbed{"embed", 64}, kHeads{{"head", 4}, {"dim", 16}}, kWide{"wide", 256};
/// Given new keys or values, gives all those that the queries may see.
using Memory = std::function<Value(const Value&)>;

struct Block : nn::Module {
  using Module::Module;
  nn::RMSNorm norm1{this, "norm1", kEmbed}, norm2{this, "norm2", kEmbed};
  nn::Linear query{this, "query", kEmbed, kHeads}, key{this, "key", kEmbed, kHeads};
  nn::Linear value{this, "value", kEmbed, kHeads}, out{this, "out", kHeads, kEmbed};
  nn::Linear up{this, "up", kEmbed, kWide}, down{this, "down", kWide, kEmbed};

  Value operator()(Value x, const Size& start, const Memory& remember) const {
    const Value h = norm1(x);
    const Value q = rotary(query(h), start, {.axis = "time", .over = "dim"});
    const Value k = remember(rotary(key(h), start, {.axis = "time", .over = "dim"}));
    const Value v = remember(value(h));
    x = x + out(attention(q, k, v, {}, {.causal = true, .over = "dim", .axis = "time"}));
    return x + down(gelu(up(norm2(x))));
  }
};

struct Transformer : nn::Module {
  nn::Embedding embed{this, "embed", 256, kEmbed};
  nn::List<Block> blocks{this, "blocks", kLayers};
  nn::RMSNorm norm{this, "norm", kEmbed};
  nn::Linear out{this, "out", kEmbed, {"byte", 256}};

  Value operator()(const Value& text, const Size& start, const Memory& remember) const {
    Value x = embed(text);
    for (const Block& block : blocks) x = block(x, start, remember);
    return out(norm(x));
  }
  Value forward(const Value& text) const override { return (*this)(text, 0, std::identity()); }
};

/// Appends the likeliest byte to the prompt until it has the length.
Value generate(const Transformer& model, const Value& prompt, const Size& length) {
  const Size pages = length / kPage + 1;
  const Value table = reverse(arange(pages));  // Pages may lie in any order.
  Values initial{prompt, to_value(0)};  // The text, how much of it is cached, and the caches.
  initial.resize(2 + 2 * kLayers, zeros({{"slot", pages * kPage}, {"head", 4}, {"dim", 16}}));

  const auto is_short = [&](const Values& state) { return less(state[0].size(0), length); };
  const auto extend = [&](Values state) {
    const Size start = to_size(state[1]), end = state[0].size(0);
    const Value fresh = arange(start, end, 1, {.axis = "time"});
    const Value seen = arange(max(start + 1 - kContext, 0), end, 1, {.axis = "time"});
    const Value slots = take(table, floor_divide(fresh, kPage)) * kPage + fresh % kPage;
    auto cache = state.begin() + 2;
    const Value logits = model(take(state[0], fresh, "time"), start, [&](const Value& rows) {
      *cache = paged_update(*cache, slots, rows);
      return paged_gather(*cache++, seen, table, kPage);
    });
    const Value next = cast(argmax(slice(logits, "time", -1), "byte"), DType::kU8);
    state[0] = concatenate({state[0], next}, "time");
    state[1] = to_value(end);
    return state;
  };
  return while_loop(is_short, extend, initial)[0];
}

int main(int argc, char** argv) try {
  std::ifstream file(argc > 2 ? argv[1] : "", std::ios::binary);
  const std::vector<std::uint8_t> text(std::istreambuf_iterator<char>(file), {});
  if (std::ssize(text) <= kContext)
    throw Error("usage: char_transformer TEXT_FILE PROMPT [EPOCHS]");

  const Transformer model;
  const Graph decoder = trace([&](auto& p, auto& n) { return generate(model, p, to_size(n)); },
                              input("prompt", "u8[time]"), input("length", "i64[]"));
  Trainer trainer(model.trace(input("text", "u8[batch, time]")),
                  {.optimizer = AdamW{.lr = 3e-3}, .functions = {{"generate", decoder}}});
  const Shape rows{(std::ssize(text) - 1) / kContext, kContext};
  trainer.fit({{"text", Tensor::borrow(DType::kU8, rows, text.data())}},
              Tensor::borrow(DType::kU8, rows, text.data() + 1),  // Each byte's label is the next.
              {.epochs = argc > 3 ? std::stoi(argv[3]) : 5, .batch_size = 16});
  trainer.save("char_transformer.tape");

  Session session(Tape::load("char_transformer.tape"));
  const std::vector<std::uint8_t> prompt(argv[2], argv[2] + std::strlen(argv[2]));
  const NamedTensors results =
      session.call("generate", {{"prompt", view(prompt, {std::ssize(prompt)})},
                                {"length", Tensor::scalar(std::int64_t{400})}});
  for (const char byte : results.get("output").values<std::uint8_t>()) std::cout << byte;
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
