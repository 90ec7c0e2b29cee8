// Reading and writing each data type as f32. A type is always a constant, so its branches fold.

enum { F32, F16, BF16, S32, S8, U8 };

typedef GLOBAL const u8 *Input;
typedef GLOBAL u8 *Output;

typedef struct {
  Real part[PARTS];
} Piece;

INLINE int size_of(int type) { return type == F32 || type == S32 ? 4 : type < S32 ? 2 : 1; }

INLINE Real decoded(Bits bits, int type) {
  if (type == F32) return from_bits(bits);
  if (type == F16) return from_halves(bits);
  if (type == BF16) return from_bits(bits << 16);
  return from_whole(type == S8 ? (Whole)(bits << 24) >> 24 : (Whole)bits);
}

// Half to even, for x under 2^22 in size.
INLINE Real nearest(Real x) { return x + 12582912.0f - 12582912.0f; }

INLINE Bits encoded(Real x, int type) {
  const Bits bits = to_bits(x);
  if (type == F32) return bits;
  if (type == F16) return to_halves(x);
  if (type == BF16) return (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16;
  if (type == S8) return (Bits)to_whole(nearest(between(x, -128.0f, 127.0f)));
  if (type == U8) return (Bits)to_whole(nearest(between(x, 0.0f, 255.0f)));
  // Taking out an even whole part leaves a rest that is small enough to round.
  x = between(x, -2147483648.0f, 2147483520.0f);
  const Whole even = to_whole(x) & ~1;
  return (Bits)(even + to_whole(nearest(x - from_whole(even))));
}

INLINE Piece piece_of(Stored stored, int type) {
  Piece piece;
  EACH(n, PARTS) { piece.part[n] = decoded(stored.part[n], type); }
  return piece;
}

INLINE u32 element(Input from, int type, u32 offset) {
  if (size_of(type) == 4) return ((GLOBAL const u32 *)from)[offset];
  return size_of(type) == 2 ? ((GLOBAL const u16 *)from)[offset] : from[offset];
}

INLINE Stored repeated(u32 bits) {
  Stored stored;
  EACH(n, PARTS) { stored.part[n] = spread_bits(bits); }
  return stored;
}

INLINE Stored run_at(Input from, int type, u32 offset, int count) {
  return load_stored(from + (size_t)offset * size_of(type), size_of(type), count);
}

INLINE Piece load_piece(Input from, int type, u32 offset, int count) {
  return piece_of(run_at(from, type, offset, count), type);
}

INLINE void store_piece(Output to, int type, u32 offset, Piece piece, int count, int streaming) {
  Stored stored;
  EACH(n, PARTS) { stored.part[n] = encoded(piece.part[n], type); }
  store_stored(to + (size_t)offset * size_of(type), size_of(type), stored, count, streaming);
}
