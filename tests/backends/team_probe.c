// Tasks that show where and in which order a team's workers run.
#define _GNU_SOURCE
#include <sched.h>

#include "task.h"

typedef struct {
  double *counts, amount;
} Count;

TASK(count, Count) { args->counts[worker] += args->amount; }

typedef struct {
  double *counts, *total;
} Sum;

TASK(add_up, Sum) {
  for (int other = 0; worker == 0 && other < workers; other++) *args->total += args->counts[other];
}

#ifdef __linux__
TASK(locate, int64_t *) { (*args)[worker] = sched_getcpu(); }
#endif
