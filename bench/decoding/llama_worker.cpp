// Runs a GGUF model in llama.cpp for bench/decoding, in a process of its own.
//
//     llama_worker MODEL THREADS TOKEN...
//
// It reads all the tokens, and prints their mean loss. Then, for each line "CONTEXT STEPS" of its
// input, it forgets all but the first CONTEXT, reads the next STEPS one at a time, and prints the
// seconds that each took. A context must be no longer than the one before it.
#include <llama.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <span>
#include <string>
#include <vector>

namespace {

void require(bool holds, const char* action) {
  if (holds) return;
  std::cerr << "llama.cpp could not " << action << '\n';
  std::exit(1);
}

void log_errors(ggml_log_level level, const char* text, void* /*user*/) {
  if (level == GGML_LOG_LEVEL_ERROR) std::cerr << text;
}

double mean_loss(llama_context* context, std::span<const llama_token> tokens, int vocabulary) {
  const auto count = static_cast<int>(tokens.size());
  llama_batch batch = llama_batch_init(count, 0, 1);
  batch.n_tokens = count;
  for (int i = 0; i < count; ++i) {
    batch.token[i] = tokens[i];
    batch.pos[i] = i;
    batch.n_seq_id[i] = 1;
    batch.seq_id[i][0] = 0;
    batch.logits[i] = 1;
  }
  require(llama_decode(context, batch) == 0, "read the text");
  llama_batch_free(batch);

  double loss = 0;
  for (int i = 0; i + 1 < count; ++i) {
    const std::span<const float> logits(llama_get_logits_ith(context, i), vocabulary);
    const float largest = std::ranges::max(logits);
    double total = 0;
    for (const float logit : logits) total += std::exp(logit - largest);
    loss += std::log(total) + largest - logits[tokens[i + 1]];
  }
  return loss / (count - 1);
}

double time_step(llama_context* context, llama_token token) {
  const auto start = std::chrono::steady_clock::now();
  require(llama_decode(context, llama_batch_get_one(&token, 1)) == 0, "read a token");
  llama_synchronize(context);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main(int argc, char** argv) {
  require(argc > 4, "start without a model, a count of threads and some tokens");
  std::vector<llama_token> tokens;
  for (int i = 3; i < argc; ++i) tokens.push_back(std::stoi(argv[i]));

  llama_log_set(log_errors, nullptr);
  llama_backend_init();
  llama_model_params on_cpu = llama_model_default_params();
  ggml_backend_dev_t no_device = nullptr;
  on_cpu.devices = &no_device;
  on_cpu.n_gpu_layers = 0;
  llama_model* model = llama_model_load_from_file(argv[1], on_cpu);
  require(model != nullptr, "load the model");
  llama_context_params options = llama_context_default_params();
  options.n_ctx = options.n_batch = tokens.size();
  options.n_threads = options.n_threads_batch = std::stoi(argv[2]);
  llama_context* context = llama_init_from_model(model, options);
  require(context != nullptr, "make a context");

  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  std::cout << mean_loss(context, tokens, vocabulary) << '\n' << std::flush;
  for (int kept = 0, steps = 0; std::cin >> kept >> steps;) {
    require(llama_memory_seq_rm(llama_get_memory(context), 0, kept, -1), "forget tokens");
    for (int i = 0; i < steps; ++i) std::cout << time_step(context, tokens.at(kept + i)) << ' ';
    std::cout << '\n' << std::flush;
  }
}
