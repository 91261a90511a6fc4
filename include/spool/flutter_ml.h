// libspool_flutter_ml: the native engine that the Dart package flutter_ml calls.
//
// An executor maps names to dense f32 tensors on one device, and runs flutter_ml's tapes on them.
// Names are NUL-terminated UTF-8, and every pointer is borrowed for the call only. Any thread may
// call; the calls on one executor take turns.
//
// flutter_ml's functions cannot return an error. A call that is refused changes nothing, writes one
// line to standard error, and leaves its message for `spool_flutter_ml_error`.
#pragma once

#include <spool/spool.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// The ten functions of flutter_ml 3.1.0.

/// A new executor on the device that SPOOL_FLUTTER_ML_DEVICE names, by default "cpu"; or 0 if that
/// cannot be opened. With `debug`, it tells standard error its device and each tape it compiles.
SPOOL_API int64_t create_executor(bool debug);
/// Ignores 0.
SPOOL_API void free_executor(int64_t executor);

/// Creates or replaces a tensor. With rank 0 it has one element, and `shape` is not read.
SPOOL_API void load_tensor_h2d(int64_t executor, const char* name, const float* data, int32_t rank,
                               const int32_t* shape);
/// Copies the whole tensor to `out`.
SPOOL_API void retrieve_tensor_d2h_into(int64_t executor, const char* name, float* out);
/// Runs all of the tape, or none of it.
SPOOL_API void run_tape(int64_t executor, const uint8_t* tape, int32_t byte_count);
/// Ignores an unknown name.
SPOOL_API void free_tensor(int64_t executor, const char* name);

/// The names in order of their bytes, with commas between them; NULL for a bad handle. A name that
/// holds a comma is left out. Release the result with `free_string`.
SPOOL_API const char* get_tensor_names(int64_t executor);
/// Ignores NULL.
SPOOL_API void free_string(const char* text);

/// dst[i] += src[i], in the host's memory.
SPOOL_API void add_pointers(float* dst, const float* src, int32_t count);
/// Overwrites a tensor with numbers from -scale to scale, which depend on the seed and their place.
SPOOL_API void init_random_uniform(int64_t executor, const char* name, float scale, int32_t seed);

// Spool's own.

/// Takes the message of the executor's latest refusal; NULL if there has been none since it was
/// last taken. For 0, it is that of a call without a valid executor, such as a `create_executor`
/// that failed. Release the result with `free_string`.
SPOOL_API const char* spool_flutter_ml_error(int64_t executor);

/// How many tapes the executor has compiled; -1 for a bad handle. It stays level while the cache
/// serves every tape.
SPOOL_API int64_t spool_flutter_ml_compilations(int64_t executor);

#ifdef __cplusplus
}
#endif
