// softmax(Q K^T / sqrt(HEAD_SIZE) + mask) V in f32, by tiles, with an online softmax.
//
// A group takes QUERIES queries of one head through the keys, KEYS at a time. Its work-items form a
// square: the one at (line, column) keeps in registers the scores of queries line + SIDE i against
// keys column + SIDE j, and those queries' outputs in the float4s column + SIDE n.

#define ITEMS (SIDE * SIDE)
#define QUERIES (SIDE * QUERIES_EACH)
#define KEYS (SIDE * KEYS_EACH)
#define QUERY_TILES ((TOKENS + QUERIES - 1) / QUERIES)
// Sizes in float4s. One more in each row of Q and K puts neighbouring rows in different banks.
#define HEAD (HEAD_SIZE / 4)
#define PADDED (HEAD + 1)
#define OUTPUTS_EACH (HEAD / SIDE)
#define TOKEN (3 * HEADS * HEAD)
#define LOG2_E 1.44269504f

#if SIDE != 8 || HEAD % SIDE || QUERIES > 4 * PADDED
#error "the tiles do not suit these sizes"
#endif

// Past the last token the last is repeated: those rows are masked, but must be finite.
INLINE void load_tile(LOCAL float4 *tile, int pitch, int rows, GLOBAL const float4 *from, int first,
                      float scale) {
  const int part = item_index() % HEAD;
  EACH(n, rows * HEAD / ITEMS) {
    const int row = item_index() / HEAD + n * (ITEMS / HEAD);
    tile[row * pitch + part] = from[min(first + row, TOKENS - 1) * TOKEN + part] * scale;
  }
}

INLINE float add_dot(float sum, float4 a, float4 b) {
  return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

INLINE float largest(float4 x) { return fmax(fmax(x.x, x.y), fmax(x.z, x.w)); }

KERNEL(ITEMS)
flash_attn(GLOBAL const float4 *RESTRICT qkv, GLOBAL const u16 *RESTRICT mask,
           GLOBAL float4 *RESTRICT out) {
  LOCAL_ARRAY float4 queries[QUERIES * PADDED], keys[KEYS * PADDED], values[KEYS * HEAD];
  // One number from each of the work-items that share a query.
  LOCAL_ARRAY float4 shares[QUERIES * SIDE / 4];
  // The last even and the last odd tile in which some work-item saw an unmasked key.
  LOCAL_ARRAY int seen[2];
  // A tile's weights, [query, key], take the place of its keys.
  LOCAL float4 *const weights = keys;

  // Heads come first, because they share a mask. The late queries, which see the most keys, are
  // next.
  const int head = group_index() % HEADS;
  const int first_query = (QUERY_TILES - 1 - group_index() / HEADS % QUERY_TILES) * QUERIES;
  const i64 batch_item = group_index() / (HEADS * QUERY_TILES);
  // In any four neighbouring work-items two share a line and two a column, so their reads merge.
  const int item = item_index();
  const int column = (item & 1) | (item >> 1 & 6), line = (item >> 1 & 1) | (item >> 3 & 6);
  const int query = first_query + line;

  qkv += batch_item * TOKENS * TOKEN + head * HEAD;
  mask += (batch_item * TOKENS + query) * TOKENS + column;
  out += ((batch_item * TOKENS + query) * HEADS + head) * HEAD + column;

  // Scores are in units of log 2. `peak` starts finite, so that a masked score has weight 0.
  float peak[QUERIES_EACH], total[QUERIES_EACH];
  float4 sum[QUERIES_EACH][OUTPUTS_EACH];
  EACH(i, QUERIES_EACH) {
    peak[i] = -1e30f;
    total[i] = 0;
    EACH(n, OUTPUTS_EACH) { sum[i][n] = splat(0); }
  }
  load_tile(queries, PADDED, QUERIES, qkv, first_query, LOG2_E * SCALE);
  if (item < 2) seen[item] = -1;
  group_barrier();

  for (int tile = 0; tile * KEYS < TOKENS; tile++) {
    const int first_key = tile * KEYS;
    float score[QUERIES_EACH][KEYS_EACH], highest = -INFINITY;
    EACH(i, QUERIES_EACH) {
      EACH(j, KEYS_EACH) {
        const bool inside = query + SIDE * i < TOKENS && first_key + column + SIDE * j < TOKENS;
        const int at = SIDE * i * TOKENS + first_key + SIDE * j;
        score[i][j] = LOG2_E * from_half(inside ? mask[at] : (u16)0xFC00);
        highest = fmax(highest, score[i][j]);
      }
    }
    if (highest > -INFINITY) seen[tile & 1] = tile;
    group_barrier();
    if (seen[tile & 1] != tile) continue;

    load_tile(keys, PADDED, KEYS, qkv + HEADS * HEAD, first_key, 1);
    load_tile(values, HEAD, KEYS, qkv + 2 * HEADS * HEAD, first_key, 1);
    group_barrier();

#pragma unroll 2
    for (int part = 0; part < HEAD; part++) {
      float4 k[KEYS_EACH];
      EACH(j, KEYS_EACH) { k[j] = keys[(column + SIDE * j) * PADDED + part]; }
      EACH(i, QUERIES_EACH) {
        const float4 q = queries[(line + SIDE * i) * PADDED + part];
        EACH(j, KEYS_EACH) { score[i][j] = add_dot(score[i][j], q, k[j]); }
      }
    }
    EACH(i, QUERIES_EACH) {
      float mine = peak[i];
      EACH(j, KEYS_EACH) { mine = fmax(mine, score[i][j]); }
      ((LOCAL float *)shares)[(line + SIDE * i) * SIDE + column] = mine;
    }
    group_barrier();

    EACH(i, QUERIES_EACH) {
      const int row = line + SIDE * i;
      const float higher = fmax(largest(shares[2 * row]), largest(shares[2 * row + 1]));
      const float shrink = exp2(peak[i] - higher);
      peak[i] = higher;
      total[i] *= shrink;
      EACH(n, OUTPUTS_EACH) { sum[i][n] = sum[i][n] * shrink; }
      EACH(j, KEYS_EACH) {
        const float weight = exp2(score[i][j] - higher);
        total[i] += weight;
        ((LOCAL float *)weights)[row * KEYS + column + SIDE * j] = weight;
      }
    }
    group_barrier();

#pragma unroll 2
    for (int key = 0; key < KEYS; key += 4) {
      float4 v[OUTPUTS_EACH][4];
      EACH(n, OUTPUTS_EACH) {
        EACH(j, 4) { v[n][j] = values[(key + j) * HEAD + column + SIDE * n]; }
      }
      EACH(i, QUERIES_EACH) {
        const float4 w = weights[((line + SIDE * i) * KEYS + key) / 4];
        EACH(n, OUTPUTS_EACH) {
          sum[i][n] = sum[i][n] + v[n][0] * w.x + v[n][1] * w.y + v[n][2] * w.z + v[n][3] * w.w;
        }
      }
    }
  }

  EACH(i, QUERIES_EACH) { ((LOCAL float *)shares)[(line + SIDE * i) * SIDE + column] = total[i]; }
  group_barrier();
  EACH(i, QUERIES_EACH) {
    const float4 parts = shares[2 * (line + SIDE * i)] + shares[2 * (line + SIDE * i) + 1];
    const float inverse = 1 / (parts.x + parts.y + parts.z + parts.w);
    EACH(n, OUTPUTS_EACH) {
      if (query + SIDE * i < TOKENS) out[SIDE * (i * HEADS * HEAD + n)] = sum[i][n] * inverse;
    }
  }
}
