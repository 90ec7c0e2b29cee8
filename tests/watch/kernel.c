// A chain of dependent multiplications that times itself and prints a CSV of
// the result.

#include <stdint.h>
#include <stdio.h>
#include <time.h>

#include "tuning.h"

// The thread's own clock stands still while other work has the processor.
static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

static uint64_t mix(uint64_t x) {
  for (int step = 0; step < PASSES * 50000; step++) { x = (x ^ (x >> 29)) * 0xBF58476D1CE4E5B9u; }
  return x;
}

int main(void) {
  volatile uint64_t state = REVISION + 1;
  double best = 1e9;
  for (int repetition = 0; repetition < 200; repetition++) {
    double started = seconds();
    state = mix(state);
    double took = seconds() - started;
    best = took < best ? took : best;
  }
  printf("name,value,unit\nmix,%.3f,us\n", best * 1e6);
  return 0;
}
