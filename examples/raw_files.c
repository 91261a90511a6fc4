#include "raw_files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(int holds, const char* subject, const char* otherwise) {
  if (holds) return;
  fprintf(stderr, "%s: %s\n", subject, otherwise != NULL ? otherwise : strerror(errno));
  exit(1);
}

static void* allocate(size_t bytes) {
  void* memory = malloc(bytes > 0 ? bytes : 1);
  require(memory != NULL, "malloc", NULL);
  return memory;
}

static size_t byte_size(const spool_tensor* tensor) {
  static const size_t kElementBytes[] = {
      [SPOOL_BOOL] = 1, [SPOOL_I8] = 1,  [SPOOL_U8] = 1,  [SPOOL_I16] = 2, [SPOOL_U16] = 2,
      [SPOOL_I32] = 4,  [SPOOL_U32] = 4, [SPOOL_I64] = 8, [SPOOL_U64] = 8, [SPOOL_F16] = 2,
      [SPOOL_BF16] = 2, [SPOOL_F32] = 4, [SPOOL_F64] = 8};
  size_t bytes = tensor->dtype <= SPOOL_F64 ? kElementBytes[tensor->dtype] : 1;
  for (size_t axis = 0; axis < tensor->rank; ++axis) {
    const size_t size = (size_t)tensor->shape[axis];
    require(size == 0 || bytes <= SIZE_MAX / size, tensor->name, "the shape is too large");
    bytes *= size;
  }
  return bytes;
}

static spool_tensor read_tensor(const spool_port* port, const char* path, const char* shape_text) {
  int64_t* shape = allocate(strlen(shape_text) * sizeof(int64_t));
  spool_tensor tensor = {.name = port->name, .dtype = port->dtype, .shape = shape};
  for (const char* rest = shape_text; *rest != '\0';) {
    require(*rest >= '0' && *rest <= '9', shape_text, "not a shape, such as 1x128");
    char* end = NULL;
    shape[tensor.rank++] = strtoll(rest, &end, 10);
    rest = *end == 'x' ? end + 1 : end;
  }

  FILE* file = fopen(path, "rb");
  require(file != NULL, path, NULL);
  const size_t bytes = byte_size(&tensor);
  void* data = allocate(bytes);
  require(fread(data, 1, bytes, file) == bytes && fgetc(file) == EOF, path,
          "the file's size does not suit the shape and the input's type");
  fclose(file);
  tensor.data = data;
  return tensor;
}

void check(spool_status status) { require(status == SPOOL_OK, "spool", spool_error()); }

const spool_signature* find_function(const spool_tape* tape, const char* name) {
  for (size_t index = 0;; ++index) {
    const spool_signature* function = spool_tape_function(tape, index);
    require(function != NULL, name, "the tape has no such function");
    if (strcmp(function->name, name) == 0) return function;
  }
}

spool_tensor* read_inputs(const spool_signature* function, char** arguments) {
  spool_tensor* inputs = allocate(function->input_count * sizeof(spool_tensor));
  for (size_t i = 0; i < function->input_count; ++i) {
    inputs[i] = read_tensor(&function->inputs[i], arguments[2 * i], arguments[2 * i + 1]);
  }
  return inputs;
}

void free_inputs(const spool_signature* function, spool_tensor* inputs) {
  for (size_t i = 0; i < function->input_count; ++i) {
    free((void*)inputs[i].shape);
    free((void*)inputs[i].data);
  }
  free(inputs);
}

void write_tensor(const char* path, const spool_tensor* tensor) {
  FILE* file = fopen(path, "wb");
  const size_t bytes = byte_size(tensor);
  require(file != NULL && fwrite(tensor->data, 1, bytes, file) == bytes && fclose(file) == 0, path,
          NULL);
}
