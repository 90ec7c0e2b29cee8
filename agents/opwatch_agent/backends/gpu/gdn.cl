// The gated delta rule. The rows of a head's state are independent, so each goes through all the
// tokens in the registers of a team of TEAM work-items, which hold eight of its elements each.

#define TEAM (HEAD_SIZE / 8)
// A load takes longer than a token, so inputs are fetched this many tokens early. It must be even.
#define AHEAD 4

#ifdef __CUDACC__

// Eight f16 numbers, in pairs.
typedef uint4 Halves;

INLINE Halves zero_halves() { return make_uint4(0, 0, 0, 0); }
INLINE Halves load_halves(const u16 *from) { return __ldg((const Halves *)from); }

INLINE u32 pair_product(u32 a, u32 b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

INLINE u32 pair_fused(u32 a, u32 b, u32 c) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

INLINE float pair_dot(u32 a, u32 b) {
  return from_half(a) * from_half(b) + from_half(a >> 16) * from_half(b >> 16);
}

INLINE Halves product(Halves a, Halves b) {
  return make_uint4(pair_product(a.x, b.x), pair_product(a.y, b.y), pair_product(a.z, b.z),
                    pair_product(a.w, b.w));
}

INLINE Halves fused(Halves a, u16 b, Halves c) {
  const u32 both = b * 0x10001u;
  return make_uint4(pair_fused(a.x, both, c.x), pair_fused(a.y, both, c.y),
                    pair_fused(a.z, both, c.z), pair_fused(a.w, both, c.w));
}

INLINE float inner(Halves a, Halves b) {
  return (pair_dot(a.x, b.x) + pair_dot(a.y, b.y)) + (pair_dot(a.z, b.z) + pair_dot(a.w, b.w));
}

INLINE float2 team_sums(float2 x, float2 *) {
  for (int distance = TEAM / 2; distance; distance /= 2) {
    x.x += __shfl_xor_sync(0xFFFFFFFF, x.x, distance);
    x.y += __shfl_xor_sync(0xFFFFFFFF, x.y, distance);
  }
  return x;
}

#else

// Eight f16 numbers, widened, because a device need not compute in f16.
typedef float8 Halves;

INLINE Halves zero_halves(void) { return (Halves)0; }
INLINE Halves load_halves(GLOBAL const u16 *from) {
  return vloada_half8(0, (GLOBAL const half *)from);
}

INLINE Halves rounded(float8 x) {
  ushort8 bits;
  vstorea_half8_rte(x, 0, (half *)&bits);
  return vloada_half8(0, (const half *)&bits);
}

INLINE Halves product(Halves a, Halves b) { return rounded(a * b); }
INLINE Halves fused(Halves a, u16 b, Halves c) { return rounded(a * from_half(b) + c); }
INLINE float inner(Halves a, Halves b) { return dot(a.lo, b.lo) + dot(a.hi, b.hi); }

INLINE float2 team_sums(float2 x, LOCAL float2 *shares) {
  shares[item_index()] = x;
  group_barrier();
  float2 sums = 0;
  EACH(n, TEAM) { sums += shares[item_index() / TEAM * TEAM + n]; }
  return sums;
}

#endif

typedef struct {
  Halves q, k, decay;
  u16 v;
} Token;

// Past the last token the last is repeated, and what is computed from that is never stored.
#define FETCH(into, token)                                             \
  {                                                                    \
    const i64 at = ((token) < tokens ? (token) : tokens - 1) * stride; \
    into.q = load_halves(q + at + part);                               \
    into.k = load_halves(k + at + part);                               \
    into.decay = load_halves(decay + at + part);                       \
    into.v = v[at + row];                                              \
  }

KERNEL(ITEMS)
gdn(GLOBAL const u16 *RESTRICT q, GLOBAL const u16 *RESTRICT k, GLOBAL const u16 *RESTRICT v,
    GLOBAL const u16 *RESTRICT decay, GLOBAL float *RESTRICT out, i64 tokens) {
  // Tokens use the two halves in turn, so one barrier a token is enough.
  LOCAL_ARRAY float2 shares[2 * ITEMS];
  const int member = item_index() % TEAM, row = (group_index() * ITEMS + item_index()) / TEAM;
  const int part = row / HEAD_SIZE * HEAD_SIZE + 8 * member, stride = HEADS * HEAD_SIZE;

  Token fetched[AHEAD];
  EACH(n, AHEAD) { FETCH(fetched[n], n); }
  Halves state = zero_halves();
  // A token's output is summed along with the next token's recall, which halves the waiting.
  float answer = 0;
  for (i64 first = 0; first <= tokens; first += AHEAD) {
    EACH(n, AHEAD) {
      const i64 token = first + n;
      const Token now = fetched[n];
      FETCH(fetched[n], token + AHEAD);
      state = product(state, now.decay);
      const float2 mine = make_float2(inner(state, now.k), answer);
      const float2 sums = team_sums(mine, shares + n % 2 * ITEMS);
      if (!member && token && token <= tokens) out[(token - 1) * stride + row] = sums.y;
      state = fused(now.k, to_half(0.5f * (from_half(now.v) - sums.x)), state);
      answer = inner(state, now.q);
    }
  }
}
