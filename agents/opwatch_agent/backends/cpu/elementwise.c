// add, sub and mul over four strided dimensions. No two workers write to one line of the output.
#include "simd.h"
#include "task.h"

enum { ADD, SUB, MUL };
enum { BAND_ROWS = 4, STRIP_FLOATS = 128, FLOATS_AHEAD = 768, LONGEST_WRAPPED = 4096 };

// Sizes and byte strides, innermost first.
typedef struct {
  const char *data;
  int64_t ne[4], nb[4];
} Operand;

typedef struct {
  Operand first, second;
  float *out;
  const int64_t *ops;
  int64_t count, streaming;
} Batch;

// Writes the output a whole line at a time, wherever its rows end, as streaming stores need.
typedef struct {
  float *line;
  int64_t held, streaming;
  float *pending;
} Writer;

INLINE vf32 combine(int op, vf32 x, vf32 y) {
  return op == ADD ? x + y : op == SUB ? x - y : x * y;
}

// `count` elements that lie `step` bytes apart. Nothing behind them is read.
INLINE vf32 gather(const char *from, int64_t step, int64_t count) {
  if (step == 4) return load_part((const float *)from, count);
  if (step == 0) return splat(*(const float *)from);
  vf32 value = {0};
  for (int lane = 0; lane < count; lane++) value[lane] = *(const float *)(from + lane * step);
  return value;
}

// Takes elements, no more than the pending line has room for.
INLINE void add_to_line(int op, Writer *to, const char *x, int64_t x_step, const char *y,
                        int64_t y_step, int64_t count) {
  for (int64_t i = 0; i < count; i += LANES) {
    const int64_t part = smaller(LANES, count - i);
    const vf32 left = gather(x + i * x_step, x_step, part);
    store(to->pending + to->held + i, combine(op, left, gather(y + i * y_step, y_step, part)));
  }
  to->held += count;
  if (to->held < LINE_FLOATS) return;
  for (int i = 0; i < LINE_FLOATS; i += LANES) {
    put(to->line + i, load(to->pending + i), to->streaming);
  }
  to->line += LINE_FLOATS;
  to->held = 0;
}

INLINE void whole_lines(int op, Writer *to, const float *x, const float *y, int y_moves,
                        int64_t count) {
  float *const out = to->line;
  const vf32 fixed = splat(*y);
  // Prefetching gains when both operands miss L1, and loses when the second is short.
  const int prefetch = y_moves && count >= STRIP_FLOATS;
  for (int64_t i = 0; i < count; i += LANES) {
    if (prefetch) __builtin_prefetch(x + i + FLOATS_AHEAD, 0, 2);
    put(out + i, combine(op, load(x + i), y_moves ? load(y + i) : fixed), to->streaming);
  }
  to->line += count;
}

// A stretch over which both operands move by a constant step.
INLINE void stretch(int op, Writer *to, const char *x, int64_t x_step, const char *y,
                    int64_t y_step, int64_t count) {
  const int dense = x_step == 4 && (y_step == 4 || y_step == 0);
  while (count) {
    int64_t taken = count / LINE_FLOATS * LINE_FLOATS;
    if (dense && taken && !to->held) {
      whole_lines(op, to, (const float *)x, (const float *)y, y_step, taken);
    } else {
      taken = smaller(count, LINE_FLOATS - to->held);
      add_to_line(op, to, x, x_step, y, y_step, taken);
    }
    x += taken * x_step;
    y += taken * y_step;
    count -= taken;
  }
}

// Rows of whole lines that share one row of the second operand. A long one does not stay in L1, so
// they take turns at each strip of it.
INLINE void band(int op, Writer *to, const char *x, int64_t x_stride, const float *y,
                 int64_t width) {
  for (int64_t column = 0; column < width; column += STRIP_FLOATS) {
    for (int row = 0; row < BAND_ROWS; row++) {
      Writer strip = {to->line + row * width + column, 0, to->streaming, NULL};
      const float *left = (const float *)(x + row * x_stride) + column;
      whole_lines(op, &strip, left, y + column, 1, smaller(STRIP_FLOATS, width - column));
    }
  }
  to->line += BAND_ROWS * width;
}

// A flat first operand, and a second that is one row whose length is no multiple of a line. With
// that row's start repeated behind its end, no line has to be put together from two rows.
INLINE void wrapped(int op, Writer *to, const float *x, const float *y, int64_t period,
                    int64_t count) {
  float row[LONGEST_WRAPPED + LINE_FLOATS];
  memcpy(row, y, 4 * period);
  memcpy(row + period, y, 4 * LINE_FLOATS);
  const int64_t whole = count / LINE_FLOATS * LINE_FLOATS;
  int64_t column = 0;
  for (int64_t i = 0; i < whole; i += LANES) {
    put(to->line + i, combine(op, load(x + i), load(row + column)), to->streaming);
    column += column + LANES < period ? LANES : LANES - period;
  }
  to->line += whole;
  add_to_line(op, to, (const char *)(x + whole), 4, (const char *)(row + column), 4, count - whole);
}

static int can_wrap(const Operand *y) {
  const int one_row = y->ne[1] * y->ne[2] * y->ne[3] == 1 && y->nb[0] == 4;
  return one_row && y->ne[0] % LINE_FLOATS && LINE_FLOATS < y->ne[0] && y->ne[0] <= LONGEST_WRAPPED;
}

// The part of an operand that goes with a row of an output whose sizes are `ne`.
static const char *row_of(const Operand *operand, const int64_t *ne, int64_t row) {
  const char *start = operand->data;
  for (int axis = 1; axis < 4; row /= ne[axis++]) {
    start += row % ne[axis] % operand->ne[axis] * operand->nb[axis];
  }
  return start;
}

// Whether an operand is laid out just as the output is, in all four dimensions.
static int is_flat(const Operand *operand, const int64_t *ne) {
  int64_t stride = 4;
  for (int axis = 0; axis < 4; stride *= ne[axis++]) {
    if (operand->ne[axis] != ne[axis] || (ne[axis] > 1 && operand->nb[axis] != stride)) return 0;
  }
  return 1;
}

INLINE void apply(int op, const Operand *x, const Operand *y, float *out, Span span,
                  int64_t streaming) {
  float pending[LINE_FLOATS + LANES];
  Writer to = {out + span.begin, 0, streaming, pending};
  const int64_t width = x->ne[0], x_step = x->nb[0];
  if (is_flat(x, x->ne) && is_flat(y, x->ne)) {
    const int64_t at = 4 * span.begin;
    stretch(op, &to, x->data + at, 4, y->data + at, 4, span.end - span.begin);
  } else if (is_flat(x, x->ne) && can_wrap(y)) {
    const float *first = (const float *)x->data + span.begin;
    wrapped(op, &to, first, (const float *)y->data, y->ne[0], span.end - span.begin);
  } else {
    const int64_t period = y->ne[0] == 1 ? width : y->ne[0], y_step = y->ne[0] == 1 ? 0 : y->nb[0];
    const int banded = x_step == 4 && y_step == 4 && period == width && y->ne[1] == 1 &&
                       width % LINE_FLOATS == 0;
    for (int64_t row = span.begin / width, end = span.end / width; row < end; row++) {
      const char *left = row_of(x, x->ne, row), *right = row_of(y, x->ne, row);
      if (banded && BAND_ROWS <= smaller(end - row, x->ne[1] - row % x->ne[1])) {
        band(op, &to, left, x->nb[1], (const float *)right, width);
        row += BAND_ROWS - 1;
        continue;
      }
      for (int64_t column = 0; column < width; column += period) {
        stretch(op, &to, left + column * x_step, x_step, right, y_step, period);
      }
    }
  }
  memcpy(to.line, pending, 4 * to.held);
  stream_fence();
}

// The elements of the output that are this worker's.
static Span own_part(const Batch *batch, int worker, int workers) {
  const int64_t *ne = batch->first.ne, rows = ne[1] * ne[2] * ne[3];
  if (is_flat(&batch->first, ne) && is_flat(&batch->second, ne)) {
    return share(ne[0] * rows, LINE_FLOATS, worker, workers);
  }
  // 16 / gcd(ne0, 16) rows end on a line's end, and that divisor is ne0's lowest bit.
  const int64_t group = LINE_FLOATS / smaller(ne[0] & -ne[0], LINE_FLOATS);
  const Span own = share(rows, group, worker, workers);
  return (Span){own.begin * ne[0], own.end * ne[0]};
}

// Each op after the first works in place on the worker's own lines, so no worker waits for another.
TASK(run_ops, Batch) {
  const Span span = own_part(args, worker, workers);
  Operand x = args->first;
  for (int64_t i = 0; i < args->count; i++) {
    const Operand *y = &args->second;
    if (args->ops[i] == ADD) apply(ADD, &x, y, args->out, span, args->streaming);
    if (args->ops[i] == SUB) apply(SUB, &x, y, args->out, span, args->streaming);
    if (args->ops[i] == MUL) apply(MUL, &x, y, args->out, span, args->streaming);
    x.data = (const char *)args->out;
    x.nb[0] = 4;
    for (int axis = 1; axis < 4; axis++) x.nb[axis] = x.nb[axis - 1] * x.ne[axis - 1];
  }
}
