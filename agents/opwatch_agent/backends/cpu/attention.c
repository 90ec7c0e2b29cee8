// Masked attention in f32, one head at a time, for HEAD_SIZE channels.
//
// K and V are packed into panels that stay in the second-level cache. Then a few queries at a time
// get their whole rows of scores, which stay in the first, so the softmax needs no rescaling.
#include <math.h>

#include "task.h"
#include "vmath.h"

// A tile of ROWS by ACROSS vectors of sums, and its operands, fill the registers.
#if defined(__AVX512F__)
enum { ROWS = 6, ACROSS = 4 };
#elif defined(__aarch64__)
enum { ROWS = 5, ACROSS = 4 };
#else
enum { ROWS = 6, ACROSS = 2 };
#endif
enum { PANEL = ACROSS * LANES, MINUS_INFINITY = 0xFC00, ROWS_AHEAD = 12 };

static const float LOG2_E = 1.44269504f;

typedef struct {
  const float *qkv;     // [batch, token, 3, head, channel]
  const uint16_t *mask; // [batch, query, key], f16
  float *out;           // [batch, token, head, channel]
  float *scratch;       // [worker, 3, padded, channel]
  int64_t batch, tokens, heads;
  int64_t padded; // The tokens, rounded up to a multiple of 64
} Attention;

typedef struct {
  float *keys;   // [key / PANEL, channel, key % PANEL]
  float *values; // [channel / PANEL, key, channel % PANEL]
  float *scores; // [ROWS, padded]
} Scratch;

// out[r][v] = the sum over i of left[r][i] panel[i][v]
INLINE void multiply(const float *left, int64_t left_stride, const float *panel, int64_t depth,
                     float *out, int64_t out_stride, int across) {
  vf32 sums[ROWS][ACROSS];
  UNROLLED for (int r = 0; r < ROWS; r++) {
    UNROLLED for (int v = 0; v < across; v++) sums[r][v] = splat(0);
  }
  for (int64_t i = 0; i < depth; i++) {
    vf32 right[ACROSS];
    UNROLLED for (int v = 0; v < across; v++) right[v] = load(panel + i * PANEL + v * LANES);
    UNROLLED for (int r = 0; r < ROWS; r++) {
      const vf32 factor = splat(left[r * left_stride + i]);
      UNROLLED for (int v = 0; v < across; v++) sums[r][v] += factor * right[v];
    }
  }
  UNROLLED for (int r = 0; r < ROWS; r++) {
    UNROLLED for (int v = 0; v < across; v++) store(out + r * out_stride + v * LANES, sums[r][v]);
  }
}

// A head's rows lie pages apart, too far for the hardware to fetch the next by itself.
INLINE void fetch_row(const float *row) {
  UNROLLED for (int c = 0; c < HEAD_SIZE; c += LINE_FLOATS) __builtin_prefetch(row + c, 0, 2);
}

static void pack(const Attention *a, const float *head, Scratch s) {
  const int64_t width = a->heads * HEAD_SIZE;
  for (int64_t key = 0; key < a->tokens; key++) {
    const float *k = head + (3 * key + 1) * width, *v = k + width;
    fetch_row(k + ROWS_AHEAD * 3 * width);
    fetch_row(v + ROWS_AHEAD * 3 * width);
    float *column = s.keys + key / PANEL * PANEL * HEAD_SIZE + key % PANEL;
    for (int c = 0; c < HEAD_SIZE; c++) column[c * PANEL] = k[c];
    for (int c = 0; c < HEAD_SIZE; c += PANEL) {
      memcpy(s.values + c * a->padded + key * PANEL, v + c, 4 * PANEL);
    }
  }
}

static int all_masked(const uint16_t *mask) {
  uint64_t words[8], differing = 0;
  memcpy(words, mask, sizeof words);
  for (int i = 0; i < 8; i++) differing |= words[i] ^ MINUS_INFINITY * 0x0001000100010001u;
  return !differing;
}

// How many keys matter to these queries: all the later ones are masked.
static int64_t keys_in_reach(const uint16_t *mask, int64_t tokens, int64_t rows) {
  int64_t reach = 0;
  for (int64_t r = 0; r < rows; r++, mask += tokens) {
    int64_t end = tokens;
    while (end - 32 >= reach && all_masked(mask + end - 32)) end -= 32;
    while (end > reach && mask[end - 1] == MINUS_INFINITY) end--;
    reach = end;
  }
  return reach;
}

// Turns base-2 scores into weights in place, and returns their sum.
static float weigh(float *scores, const uint16_t *mask, int64_t keys) {
  uint16_t tail[LANES];
  const int64_t whole = keys / LANES * LANES;
  for (int i = 0; i < LANES; i++) tail[i] = whole + i < keys ? mask[whole + i] : MINUS_INFINITY;
  vf32 top = splat(-INFINITY), sum = splat(0);
  for (int64_t i = 0; i < keys; i += LANES) {
    const vf32 score = load(scores + i) + load_halves(i < whole ? mask + i : tail) * LOG2_E;
    store(scores + i, score);
    top = maximum(top, score);
  }
  const float largest = largest_lane(top);
  for (int64_t i = 0; i < keys; i += LANES) {
    const vf32 weight = power_of_two(load(scores + i) - largest);
    store(scores + i, weight);
    sum += weight;
  }
  return sum_of_lanes(sum);
}

static void score(const float *queries, Scratch s, int64_t keys, int64_t padded) {
  int64_t key = 0;
  for (; keys - key > PANEL / 2; key += PANEL) {
    multiply(queries, HEAD_SIZE, s.keys + key * HEAD_SIZE, HEAD_SIZE, s.scores + key, padded,
             ACROSS);
  }
  for (int v = 0; key + v * LANES < keys; v++) {
    multiply(queries, HEAD_SIZE, s.keys + key * HEAD_SIZE + v * LANES, HEAD_SIZE,
             s.scores + key + v * LANES, padded, 1);
  }
}

static void attend(const Attention *a, const float *q, const uint16_t *mask, float *out,
                   int64_t rows, Scratch s) {
  const int64_t width = a->heads * HEAD_SIZE, keys = keys_in_reach(mask, a->tokens, rows);
  const float scale = LOG2_E / sqrtf(HEAD_SIZE);
  _Alignas(64) float tile[ROWS][HEAD_SIZE];
  float sums[ROWS];
  for (int64_t r = 0; r < ROWS; r++) {
    // A last, short tile repeats its last query.
    const float *query = q + smaller(r, rows - 1) * 3 * width;
    for (int c = 0; c < HEAD_SIZE; c += LANES) store(&tile[r][c], load(query + c) * scale);
    fetch_row(query + ROWS * 3 * width);
    fetch_row(out + r * width);
  }
  score(tile[0], s, keys, a->padded);
  for (int64_t r = 0; r < rows; r++) {
    sums[r] = weigh(s.scores + r * a->padded, mask + r * a->tokens, keys);
  }
  for (int c = 0; c < HEAD_SIZE; c += PANEL) {
    multiply(s.scores, a->padded, s.values + c * a->padded, keys, &tile[0][c], HEAD_SIZE, ACROSS);
  }
  for (int64_t r = 0; r < rows; r++) {
    const float inverse = 1 / sums[r];
    for (int c = 0; c < HEAD_SIZE; c += LANES)
      store(out + r * width + c, load(&tile[r][c]) * inverse);
  }
}

TASK(flash_attn, Attention) {
  const Attention *a = args;
  const int64_t width = a->heads * HEAD_SIZE, part = a->padded * HEAD_SIZE;
  float *own = a->scratch + 3 * part * worker;
  const Scratch s = {own, own + part, own + 2 * part};
  const Span heads = share(a->batch * a->heads, 1, worker, workers);
  for (int64_t index = heads.begin; index < heads.end; index++) {
    const int64_t first = index / a->heads * a->tokens, column = index % a->heads * HEAD_SIZE;
    pack(a, a->qkv + first * 3 * width + column, s);
    for (int64_t token = first; token < first + a->tokens; token += ROWS) {
      attend(a, a->qkv + token * 3 * width + column, a->mask + token * a->tokens,
             a->out + token * width + column, smaller(ROWS, first + a->tokens - token), s);
    }
  }
}
