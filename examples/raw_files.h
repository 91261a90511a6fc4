/* What the C examples share: tensors in files of bare elements, as NumPy's tofile writes them.
 * On any failure these functions print why and exit with status 1. */
#ifndef SPOOL_EXAMPLES_RAW_FILES_H_
#define SPOOL_EXAMPLES_RAW_FILES_H_

#include <spool/spool.h>

void check(spool_status status);

const spool_signature* find_function(const spool_tape* tape, const char* name);

/* `arguments` has a FILE and a SHAPE, such as "1x128" or "" for a scalar, for each input. */
spool_tensor* read_inputs(const spool_signature* function, char** arguments);
void free_inputs(const spool_signature* function, spool_tensor* inputs);

void write_tensor(const char* path, const spool_tensor* tensor);

#endif /* SPOOL_EXAMPLES_RAW_FILES_H_ */
