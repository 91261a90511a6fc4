/* The C API of Spool's runtime: load a tape, call its functions, read and save its state.
 *
 * No function throws, prints or exits. One that can fail returns a status, and spool_error() then
 * gives the message. Tapes and sessions may be used from many threads at once. Strings are UTF-8.
 */
#ifndef SPOOL_SPOOL_H_
#define SPOOL_SPOOL_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <stddef.h>
#include <stdint.h>

#define SPOOL_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum spool_status {
  SPOOL_OK = 0,
  SPOOL_ERROR = 1, /* Refused or failed: a bad file, input or argument. */
  SPOOL_OUT_OF_MEMORY = 2,
  SPOOL_CANCELLED = 3,     /* See spool_session_cancel. */
  SPOOL_LIMIT_EXCEEDED = 4 /* See spool_set_limit. A later version may add further failures. */
} spool_status;

/* Why this thread's last failed call failed. Valid until its next failure. */
SPOOL_API const char* spool_error(void);

/* The library's version, such as "0.1.0". */
SPOOL_API const char* spool_version(void);

/* The name of a device that works on this machine, or NULL once `index` is past the last. */
SPOOL_API const char* spool_device(size_t index);

/* ---- Limits ---- */

/* They bound what a file or a call may ask for, in the whole process. A refusal names its limit. */

/* Such as "max_nodes", or NULL once `index` is past the last. */
SPOOL_API const char* spool_limit_name(size_t index);
SPOOL_API spool_status spool_get_limit(const char* name, uint64_t* value);
/* 0 restores the default. Tapes that are loaded and sessions that exist are not affected. */
SPOOL_API spool_status spool_set_limit(const char* name, uint64_t value);

/* ---- Tensors ---- */

typedef int32_t spool_dtype;
enum {
  SPOOL_BOOL = 0, /* One byte, 0 or 1. */
  SPOOL_I8 = 1,
  SPOOL_U8 = 2,
  SPOOL_I16 = 3,
  SPOOL_U16 = 4,
  SPOOL_I32 = 5,
  SPOOL_U32 = 6,
  SPOOL_I64 = 7,
  SPOOL_U64 = 8,
  SPOOL_F16 = 9,
  SPOOL_BF16 = 10,
  SPOOL_F32 = 11,
  SPOOL_F64 = 12,
  /* Each of the rest takes one byte, of which those under 8 bits use the low ones. */
  SPOOL_F8E4M3FN = 13,
  SPOOL_F8E4M3FNUZ = 14,
  SPOOL_F8E5M2 = 15,
  SPOOL_F8E5M2FNUZ = 16,
  SPOOL_F8E8M0 = 17,
  SPOOL_F4E2M1 = 18,
  SPOOL_I4 = 19,
  SPOOL_U4 = 20,
  SPOOL_I2 = 21,
  SPOOL_U2 = 22
};

enum { SPOOL_MAX_RANK = 12 };

/* Describes dense, row-major elements in host memory, aligned to their type. Owns nothing. */
typedef struct spool_tensor {
  const char* name; /* NULL in a call's inputs means "the input at this position". */
  spool_dtype dtype;
  size_t rank;
  const int64_t* shape;
  const void* data;
} spool_tensor;

/* Tensors that the caller owns, and may write to. They outlive their session and tape. */
typedef struct spool_results spool_results;

SPOOL_API size_t spool_results_count(const spool_results* results);
/* NULL if `index` is out of range. Valid until the results are freed. */
SPOOL_API const spool_tensor* spool_results_get(const spool_results* results, size_t index);
SPOOL_API void spool_results_free(spool_results* results);

/* ---- Tapes ---- */

/* A verified program with its weights. Immutable. */
typedef struct spool_tape spool_tape;

/* Maps the file. It may be replaced or removed while in use, but not rewritten in place. */
SPOOL_API spool_status spool_tape_load(const char* path, spool_tape** tape);
/* Copies the bytes. */
SPOOL_API spool_status spool_tape_from_bytes(const void* bytes, size_t size, spool_tape** tape);
/* Loading checks everything but the weights, which it does not read. This checks them too. */
SPOOL_API spool_status spool_tape_verify(const spool_tape* tape);
/* The file appears whole or not at all. */
SPOOL_API spool_status spool_tape_save(const spool_tape* tape, const char* path);
/* Sessions keep what they need of a tape, so it may be freed before them. */
SPOOL_API void spool_tape_free(spool_tape* tape);

/* What a function takes or returns, or what a global holds. */
typedef struct spool_port {
  const char* name;
  spool_dtype dtype;
  size_t rank;
  const int64_t* shape;          /* -1 where a size is free. */
  const char* const* size_names; /* Such as "batch" where a size is free; "" elsewhere. */
  const char* const* axis_names; /* "" where an axis has no name. */
} spool_port;

typedef struct spool_signature {
  const char* name;
  size_t input_count;
  const spool_port* inputs;
  size_t output_count;
  const spool_port* outputs;
} spool_signature;

/* Each is NULL once `index` is past the last, and valid until the tape is freed. */
SPOOL_API const spool_signature* spool_tape_function(const spool_tape* tape, size_t index);
SPOOL_API const spool_signature* spool_tape_import(const spool_tape* tape, size_t index);
SPOOL_API const spool_port* spool_tape_global(const spool_tape* tape, size_t index);

/* Free text that a tape carries, such as the metadata of the ONNX model that it came from. */
typedef struct spool_metadata {
  const char* key;
  const char* value;
} spool_metadata;

/* In order of key. NULL once `index` is past the last, and valid until the tape is freed. */
SPOOL_API const spool_metadata* spool_tape_metadata(const spool_tape* tape, size_t index);

/* ---- Sessions ---- */

/* A tape on a device, with its own globals: the weights in training and the optimiser's state. */
typedef struct spool_session spool_session;

/* Makes a result the next call's input, as a decoder's key/value cache is. It stays on the device,
 * and calls neither take nor give it, nor count it in positions, unless they name it. Until there
 * is one the input is zeros, and a free size is that of the call's other inputs, or else 0. */
typedef struct spool_feedback {
  const char* output; /* A name, in which each `*` stands for any text, as in "present.*". */
  const char* input;  /* Each `*` stands for the same text here: "past_key_values.*". */
} spool_feedback;

/* Zero is the default of every field but `struct_size`, which lets later versions add fields. */
typedef struct spool_session_options {
  size_t struct_size;          /* sizeof(spool_session_options) */
  const char* device;          /* One that spool_device gives. Default: "cpu". */
  size_t threads;              /* Default: the cores that this process may use. */
  size_t max_memory;           /* Bytes that one call may hold. Default: the process's limit. */
  size_t max_call_depth;       /* Default: the process's limit. */
  uint64_t max_steps;          /* The work of one call. Default: the process's limit. */
  const spool_feedback* state; /* With any, calls run one at a time. */
  size_t state_count;
  size_t trap_nan; /* If not 0, a call fails at the first operation that makes a NaN. It is slow. */
} spool_session_options;

/* `options` may be NULL. */
SPOOL_API spool_status spool_session_create(const spool_tape* tape,
                                            const spool_session_options* options,
                                            spool_session** session);
SPOOL_API void spool_session_free(spool_session* session);

/* What the options' patterns matched, by exact names. NULL once `index` is past the last. */
SPOOL_API const spool_feedback* spool_session_feedback(const spool_session* session, size_t index);
/* Forgets the results that were to be fed back. Globals stay as they are. */
SPOOL_API spool_status spool_session_reset(spool_session* session);

/* Calls a function of the tape; NULL means "predict". Inputs are read in place and never changed.
 * A failed call leaves the session usable. Calls that assign globals run one at a time. */
SPOOL_API spool_status spool_call(spool_session* session, const char* function,
                                  const spool_tensor* inputs, size_t input_count,
                                  spool_results** results);

/* As spool_call, but gives the results of these names, in this order. With none it is spool_call.
 * A name may also be that of an inner value which the tape still computes; such a call is slow. */
SPOOL_API spool_status spool_call_for(spool_session* session, const char* function,
                                      const spool_tensor* inputs, size_t input_count,
                                      const char* const* names, size_t name_count,
                                      spool_results** results);

/* Ends the calls that are under way with SPOOL_CANCELLED, and spares later ones. It does not wait
 * for them, and may be called from any thread or a signal handler. A call that has begun to assign
 * globals stops only if it then loops or calls, so a training step is done whole or not at all. */
SPOOL_API void spool_session_cancel(spool_session* session);

/* The caller's own memory for one result. */
typedef struct spool_buffer {
  const char* name; /* NULL means "the result at this position". */
  void* data;
  size_t capacity; /* In bytes. */
  /* The call sets the rest, even if the result did not fit. */
  size_t size; /* In bytes. */
  spool_dtype dtype;
  size_t rank;
  int64_t shape[SPOOL_MAX_RANK];
} spool_buffer;

/* As spool_call, but fills `buffers`. If one is too small the call fails and fills none, though
 * the function has run. */
SPOOL_API spool_status spool_call_into(spool_session* session, const char* function,
                                       const spool_tensor* inputs, size_t input_count,
                                       spool_buffer* buffers, size_t buffer_count);

/* One running call of an import. */
typedef struct spool_import_call spool_import_call;

/* The host's side of an import. It gives each result, in order, to spool_import_return, and
 * returns NULL, or else a message that fails the call. It must not call into its own session. */
typedef const char* (*spool_import_fn)(void* context, const spool_tensor* inputs,
                                       size_t input_count, spool_import_call* call);

/* Copies the tensor. */
SPOOL_API spool_status spool_import_return(spool_import_call* call, const spool_tensor* result);

/* A function can be called once all the imports that it may call are bound. */
SPOOL_API spool_status spool_session_bind(spool_session* session, const char* import,
                                          spool_import_fn function, void* context);

/* Gives a copy of a global, as a single result. */
SPOOL_API spool_status spool_session_get_global(spool_session* session, const char* name,
                                                spool_results** results);
/* Copies `value`, of the global's type and shape, into the global of its name. */
SPOOL_API spool_status spool_session_set_global(spool_session* session, const spool_tensor* value);
/* Sets text for spool_session_save to write, such as a position in the data. */
SPOOL_API spool_status spool_session_set_metadata(spool_session* session, const char* key,
                                                  const char* value);
/* Writes the tape with the session's present globals: a checkpoint, from which a new session goes
 * on. The file appears whole or not at all. */
SPOOL_API spool_status spool_session_save(spool_session* session, const char* path);

/* ---- Breakpoints ---- */

/* A call that waits at a breakpoint. It, and its locations, are valid until the callback returns.
 */
typedef struct spool_stop spool_stop;

/* Returns NULL to go on, or else a message that fails the call. It must not call into its own
 * session. */
typedef const char* (*spool_break_fn)(void* context, const spool_stop* stop);

/* `where` is a node or a value of the model, or a pattern of those in which `*` stands for any
 * text: the call stops once that has been computed. Or it is a function, or "function:offset": the
 * call stops before that instruction. One that matches nothing is refused, with the nearest names.
 * While a session has a breakpoint, its calls run one at a time and keep all their values. */
SPOOL_API spool_status spool_session_break(spool_session* session, const char* where,
                                           spool_break_fn function, void* context);
/* Removes the breakpoints that were set with this text; NULL removes all. */
SPOOL_API spool_status spool_session_unbreak(spool_session* session, const char* where);

typedef struct spool_location {
  const char* function;
  size_t offset;         /* Of the instruction, as `spool dis` numbers them. */
  const char* operation; /* The primitive of a launch, or else the instruction's name. */
  const char* node;      /* The node of the model that it came from, or "". */
} spool_location;

/* Frame 0 is where the call has stopped, and 1 is that function's caller. NULL past the last. */
SPOOL_API const spool_location* spool_stop_location(const spool_stop* stop, size_t frame);
/* Copies of what the instruction reads, and of what it has written; none if it has yet to run. */
SPOOL_API spool_status spool_stop_inputs(const spool_stop* stop, spool_results** results);
SPOOL_API spool_status spool_stop_results(const spool_stop* stop, spool_results** results);
/* A copy of an input, a constant, a global or a value that has been computed, as a single result.
 */
SPOOL_API spool_status spool_stop_value(const spool_stop* stop, const char* name,
                                        spool_results** results);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* SPOOL_SPOOL_H_ */
