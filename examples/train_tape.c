/* Trains with the runtime alone: takes steps on one batch, prints each loss, and saves the result.
 * That is a checkpoint: given as TAPE, it goes on from its last step.
 * Give a file and a shape for each input of the model, and then for the target:
 *
 *     spool compile mlp.onnx --train -o mlp.tape
 *     train_tape mlp.tape trained.tape 100 images.bin 64x784 labels.bin 64
 */
#include <spool/spool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "raw_files.h"

static int usage(void) {
  fputs("usage: train_tape TAPE TRAINED_TAPE STEPS [INPUT_FILE SHAPE]...\n", stderr);
  return 2;
}

static const char kPosition[] = "train_tape.position";

/* What an earlier run has noted in the tape, or 0. */
static long saved_position(const spool_tape* tape) {
  const spool_metadata* entry = NULL;
  for (size_t i = 0; (entry = spool_tape_metadata(tape, i)) != NULL; ++i) {
    if (strcmp(entry->key, kPosition) == 0) return strtol(entry->value, NULL, 10);
  }
  return 0;
}

int main(int argc, char** argv) {
  const long steps = argc < 4 ? 0 : strtol(argv[3], NULL, 10);
  if (steps <= 0) return usage();
  spool_tape* tape = NULL;
  check(spool_tape_load(argv[1], &tape));
  const spool_signature* step = find_function(tape, "step");
  if ((size_t)argc != 4 + 2 * step->input_count) return usage();
  spool_tensor* inputs = read_inputs(step, argv + 4);

  /* The weights and the optimiser's state are the session's globals, and "step" assigns them. */
  spool_session* session = NULL;
  check(spool_session_create(tape, NULL, &session));
  const long done = saved_position(tape);
  for (long i = done + 1; i <= done + steps; ++i) {
    float loss = 0;
    spool_buffer result = {.data = &loss, .capacity = sizeof loss};
    check(spool_call_into(session, "step", inputs, step->input_count, &result, 1));
    printf("step %ld: loss %.9g\n", i, loss);
  }
  char position[24];
  snprintf(position, sizeof position, "%ld", done + steps);
  check(spool_session_set_metadata(session, kPosition, position));
  check(spool_session_save(session, argv[2]));

  spool_session_free(session);
  free_inputs(step, inputs);
  spool_tape_free(tape);
  return 0;
}
