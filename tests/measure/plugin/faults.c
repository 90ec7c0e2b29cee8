// Kernels that should write each element's index, and mostly do not.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "task.h"

typedef struct {
  float *out;
  int64_t count;
} Args;

TASK(right, Args) {
  const Span span = share(args->count, 1, worker, workers);
  for (int64_t i = span.begin; i < span.end; i++) args->out[i] = i;
}

TASK(broken, Args) {
  for (int64_t i = 0; i < args->count; i++) args->out[i] = i + (i == 7);
}

TASK(crashing, Args) { *(volatile float *)8 = 0; }

TASK(aborting, Args) {
  fputs("assertion \033[31mfailed\n", stderr);
  abort();
}

TASK(hanging, Args) {
  for (;;) pause();
}
