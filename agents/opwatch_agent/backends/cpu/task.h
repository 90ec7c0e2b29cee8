// How a kernel is declared, and how it finds its share of the work.
#pragma once

#include <stdint.h>
#include <string.h>

// Every worker runs a task once in each call. `args` is a struct of 8-byte fields.
#define TASK(name, Args) void name(Args const *args, int worker, int workers)

// A task that tells CpuBackend.ask a fact about how the library was built.
#define ANSWER(name, text) \
  TASK(name, char *) { strcpy(*args, text); }

typedef struct {
  int64_t begin, end;
} Span;

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// One worker's part of `count` items, cut at multiples of `grain`.
static inline Span share(int64_t count, int64_t grain, int worker, int workers) {
  const int64_t groups = (count + grain - 1) / grain;
  return (Span){smaller(groups * worker / workers * grain, count),
                smaller(groups * (worker + 1) / workers * grain, count)};
}
