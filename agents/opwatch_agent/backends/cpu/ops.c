// The four memory-bound operators. Outputs are aligned, and workers never share a line of them.
#include "task.h"
#include "vmath.h"

typedef struct {
  const float *in, *bias;
  float *out;
  int64_t rows, width, streaming;
} AddBias;

// The width is a whole number of lines.
TASK(add_bias, AddBias) {
  const AddBias a = *args;
  const Span rows = share(a.rows, 1, worker, workers);
  for (int64_t row = rows.begin; row < rows.end; row++) {
    const float *in = a.in + row * a.width;
    float *out = a.out + row * a.width;
    for (int64_t i = 0; i < a.width; i += LANES) {
      put(out + i, load(in + i) + load(a.bias + i), a.streaming);
    }
  }
  stream_fence();
}

typedef struct {
  const float *left, *right;
  float *out;
  int64_t count, streaming;
} AddRes;

TASK(add_res, AddRes) {
  const AddRes a = *args;
  const Span span = share(a.count, LINE_FLOATS, worker, workers);
  int64_t i = span.begin;
  for (; i + LANES <= span.end; i += LANES) {
    put(a.out + i, load(a.left + i) + load(a.right + i), a.streaming);
  }
  const int64_t rest = span.end - i;
  store_part(a.out + i, load_part(a.left + i, rest) + load_part(a.right + i, rest), rest);
  stream_fence();
}

typedef struct {
  const float *in;
  float *out;
  int64_t count, streaming;
} Gelu;

TASK(gelu_erf, Gelu) {
  const Gelu a = *args;
  const Span span = share(a.count, LINE_FLOATS, worker, workers);
  int64_t i = span.begin;
  for (; i + LANES <= span.end; i += LANES) put(a.out + i, gelu(load(a.in + i)), a.streaming);
  store_part(a.out + i, gelu(load_part(a.in + i, span.end - i)), span.end - i);
  stream_fence();
}

typedef struct {
  const float *left, *right;
  float *out;
  int64_t rows;
} Concat;

// LEFT and RIGHT are the widths. Compiled in, they turn each copy into a few vector moves.
TASK(concat, Concat) {
  const Concat a = *args;
  const Span rows = share(a.rows, LINE_FLOATS, worker, workers);
  for (int64_t row = rows.begin; row < rows.end; row++) {
    float *out = a.out + row * (LEFT + RIGHT);
    memcpy(out, a.left + row * LEFT, 4 * LEFT);
    memcpy(out + LEFT, a.right + row * RIGHT, 4 * RIGHT);
  }
}
