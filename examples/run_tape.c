/* Runs a tape with the runtime alone. Give a file and a shape for each input, in the order that
 * `spool info` shows, and then a file for each output:
 *
 *     run_tape resnet.tape image.bin 1x3x224x224 logits.bin
 */
#include <spool/spool.h>
#include <stdio.h>

#include "raw_files.h"

static int usage(void) {
  fputs("usage: run_tape TAPE [INPUT_FILE SHAPE]... OUTPUT_FILE...\n", stderr);
  return 2;
}

int main(int argc, char** argv) {
  if (argc < 2) return usage();
  spool_tape* tape = NULL;
  check(spool_tape_load(argv[1], &tape));
  const spool_signature* predict = find_function(tape, "predict");
  if ((size_t)argc != 2 + 2 * predict->input_count + predict->output_count) return usage();
  spool_tensor* inputs = read_inputs(predict, argv + 2);
  char** output_files = argv + 2 + 2 * predict->input_count;

  spool_session* session = NULL;
  spool_results* results = NULL;
  check(spool_session_create(tape, NULL, &session));
  check(spool_call(session, "predict", inputs, predict->input_count, &results));
  for (size_t i = 0; i < spool_results_count(results); ++i) {
    write_tensor(output_files[i], spool_results_get(results, i));
  }

  spool_results_free(results);
  spool_session_free(session);
  free_inputs(predict, inputs);
  spool_tape_free(tape);
  return 0;
}
