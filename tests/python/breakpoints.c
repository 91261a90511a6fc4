/* Uses the breakpoints of a tape of two products, z and logits, with h = Relu(z) between. It takes
 * an f32[1, 2]. It prints what it sees, for test_breakpoints.py to compare. */
#include <spool/spool.h>
#include <stdio.h>

static const int64_t kShape[] = {1, 2};
static const float kElements[] = {1, -2};
static const spool_tensor kInput = {"x", SPOOL_F32, 2, kShape, kElements};

/* Prints the error or the first element of each result, and frees those. */
static void show(const char* what, spool_status status, spool_results** results) {
  printf("%s:", what);
  if (status != SPOOL_OK) printf(" %s", spool_error());
  for (size_t i = 0; results != NULL && i < spool_results_count(*results); ++i) {
    const spool_tensor* tensor = spool_results_get(*results, i);
    printf(" %s=%g", tensor->name, ((const float*)tensor->data)[0]);
  }
  printf("\n");
  if (results != NULL) spool_results_free(*results);
}

static const char* look(void* session, const spool_stop* stop) {
  const spool_location* at = spool_stop_location(stop, 0);
  spool_results* results = NULL;
  printf("stop: %s %s %s, %s\n", at->function, at->operation, at->node,
         spool_stop_location(stop, 1) == NULL ? "no caller" : "a caller");
  show("inputs", spool_stop_inputs(stop, &results), &results);
  show("results", spool_stop_results(stop, &results), &results);
  show("value", spool_stop_value(stop, "x", &results), &results);
  show("later", spool_stop_value(stop, "logits", &results), &results);
  show("no name", spool_stop_value(stop, NULL, &results), &results);
  show("again", spool_call(session, NULL, &kInput, 1, &results), &results);
  return NULL;
}

static const char* refuse(void* message, const spool_stop* stop) {
  (void)stop;
  return message;
}

int main(int count, char** arguments) {
  spool_tape* tape = NULL;
  spool_session* session = NULL;
  spool_results* results = NULL;
  const char* names[] = {"z", "logits"};
  char message[] = "enough";
  if (count != 2 || spool_tape_load(arguments[1], &tape) ||
      spool_session_create(tape, NULL, &session))
    return 1;

  show("mistyped", spool_session_break(session, "logit", look, session), NULL);
  show("no function", spool_session_break(session, "h", NULL, NULL), NULL);
  if (spool_session_break(session, "h", look, session)) return 1;
  show("call", spool_call(session, NULL, &kInput, 1, &results), &results);
  if (spool_session_unbreak(session, "h")) return 1;
  show("twice", spool_session_unbreak(session, "h"), NULL);

  if (spool_session_break(session, "predict", refuse, message)) return 1;
  show("refused", spool_call(session, NULL, &kInput, 1, &results), &results);
  if (spool_session_unbreak(session, NULL)) return 1;
  show("inner", spool_call_for(session, NULL, &kInput, 1, names, 2, &results), &results);
  show("no stop", spool_stop_results(NULL, &results), &results);

  spool_session_free(session);
  spool_tape_free(tape);
  return 0;
}
