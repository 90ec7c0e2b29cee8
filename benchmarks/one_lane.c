// The dot4 chain as one would first write it: one lane at a time, for the compiler's -O2.
#include "task.h"

typedef struct {
  uint32_t *out;
  int64_t lanes, steps, seed;
} Lanes;

static uint32_t mix(uint32_t v) {
  v = (v ^ v >> 16) * 0x7FEB352D;
  v = (v ^ v >> 15) * 0x846CA68B;
  return v ^ v >> 16;
}

TASK(one_lane, Lanes) {
  for (uint32_t lane = 0; lane < args->lanes; lane++) {
    uint32_t x = mix(lane ^ args->seed), y = x ^ 0x5BD1E995, acc = mix(x);
    for (uint32_t step = 0; step < args->steps; step++) {
      acc += (int8_t)x * (int8_t)y + (int8_t)(x >> 8) * (int8_t)(y >> 8) +
             (int8_t)(x >> 16) * (int8_t)(y >> 16) + (int8_t)(x >> 24) * (int8_t)(y >> 24);
      x = x * 0x9E3779B1 + acc;
      y = (y << 7 | y >> 25) ^ (acc + step);
    }
    args->out[lane] = acc ^ x ^ y;
  }
}
