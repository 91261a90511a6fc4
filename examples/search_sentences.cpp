// Finds the lines of a file that mean most nearly what a query does, on the runtime alone.
//
//   spool compile all-MiniLM-L6-v2/onnx/model.onnx -o minilm.tape
//   search_sentences minilm.tape all-MiniLM-L6-v2/vocab.txt sentences.txt "How do I bake bread?"
#include <spool/runtime.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <numeric>

#include "word_piece.hpp"

namespace {

constexpr std::size_t kMaxTokens = 256;
constexpr std::size_t kBatch = 16;
constexpr std::size_t kShown = 5;

using Ids = std::vector<std::int64_t>;
using Embedding = std::vector<float>;

float dot(const Embedding& a, const Embedding& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F);
}

/// For each sentence, the mean of its tokens' vectors, scaled to a length of 1.
std::vector<Embedding> embed(spool::Session& session, std::span<const Ids> sentences) {
  std::size_t length = 0;
  for (const Ids& sentence : sentences) length = std::max(length, sentence.size());
  Ids ids;
  Ids mask;
  for (const Ids& sentence : sentences) {
    ids.insert(ids.end(), sentence.begin(), sentence.end());
    mask.resize(ids.size(), 1);
    ids.resize(ids.size() + length - sentence.size());
    mask.resize(ids.size(), 0);
  }
  const spool::Shape shape{std::ssize(sentences), static_cast<std::int64_t>(length)};
  const spool::Tensor hidden =
      session
          .run({{"input_ids", spool::view(ids, shape)},
                {"attention_mask", spool::view(mask, shape)},
                {"token_type_ids", spool::Tensor::zeros(spool::DType::kI64, shape)}})
          .get("last_hidden_state");

  const std::span<const float> vectors = hidden.values<float>();
  const std::size_t width = vectors.size() / ids.size();
  std::vector<Embedding> embeddings(sentences.size(), Embedding(width));
  for (std::size_t token = 0; token < ids.size(); ++token) {
    if (mask[token] == 0) continue;
    Embedding& sum = embeddings[token / length];
    for (std::size_t i = 0; i < width; ++i) sum[i] += vectors[token * width + i];
  }
  for (Embedding& sum : embeddings) {
    const float norm = std::sqrt(dot(sum, sum));
    for (float& element : sum) element /= norm;
  }
  return embeddings;
}

std::vector<std::string> read_lines(const std::string& path) {
  std::ifstream file(path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) {
    if (!line.empty()) lines.push_back(line);
  }
  if (lines.empty()) throw spool::Error("cannot read any sentence from '" + path + "'");
  return lines;
}

/// Prints the sentences with the greatest cosines, best first.
void print_nearest(const Embedding& query, std::span<const Embedding> embeddings,
                   std::span<const std::string> sentences) {
  std::vector<std::pair<float, std::size_t>> ranked;
  for (const Embedding& embedding : embeddings)
    ranked.emplace_back(dot(query, embedding), ranked.size());
  std::ranges::sort(ranked, std::greater());
  ranked.resize(std::min(ranked.size(), kShown));
  for (const auto& [cosine, line] : ranked)
    std::printf("%7.4f  %s\n", cosine, sentences[line].c_str());
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 5) {
    std::fputs("usage: search_sentences MINILM.tape VOCAB.txt SENTENCES.txt QUERY...\n", stderr);
    return 2;
  }
  spool::Session session(spool::Tape::load(argv[1]));
  const WordPiece tokeniser(argv[2]);
  const std::vector<std::string> sentences = read_lines(argv[3]);

  std::vector<Embedding> embeddings;
  std::vector<Ids> batch;
  for (const std::string& sentence : sentences) {
    batch.push_back(tokeniser.encode(sentence, kMaxTokens));
    if (batch.size() < kBatch && &sentence != &sentences.back()) continue;
    std::ranges::move(embed(session, batch), std::back_inserter(embeddings));
    batch.clear();
  }
  for (const char* query : std::span(argv + 4, argv + argc)) {
    const Ids ids = tokeniser.encode(query, kMaxTokens);
    std::printf("%s\n", query);
    print_nearest(embed(session, {&ids, 1}).front(), embeddings, sentences);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "search_sentences: %s\n", error.what());
  return 1;
}
