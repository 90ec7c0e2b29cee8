// A piece is four neighbouring elements of one work-item. CUDA and OpenCL compile the same text.

#define LANES 4
#define PARTS 4
#define ROLLED _Pragma("unroll 1")
#define EACH_LANE(lane, count) \
  EACH(lane, LANES)            \
    if (lane < (count))

typedef float Real;
typedef i32 Whole;
typedef u32 Bits;

typedef struct {
  Bits part[PARTS];
} Stored;
#define LANE(stored, lane) (stored).part[lane]

INLINE Real spread(float x) { return x; }
INLINE Bits spread_bits(u32 bits) { return bits; }
INLINE Real from_bits(Bits bits) { return as_float(bits); }
INLINE Bits to_bits(Real x) { return as_uint(x); }
INLINE Real from_whole(Whole whole) { return (Real)whole; }
INLINE Whole to_whole(Real x) { return (Whole)x; }
INLINE Real from_halves(Bits bits) { return from_half((u16)bits); }
INLINE Bits to_halves(Real x) { return to_half(x); }
INLINE Real if_less(Real a, Real b, Real yes, Real no) { return a < b ? yes : no; }
INLINE Real lane_numbers(int part) { return part; }

// A whole piece at an aligned address moves in one instruction.
#define MOVERS(Element, Four)                                                 \
  INLINE Stored load_##Element(GLOBAL const Element *from, int count) {       \
    if (count == LANES && (u64)from % sizeof(Four) == 0) {                    \
      const Four four = *(GLOBAL const Four *)from;                           \
      const Stored whole = {{four.x, four.y, four.z, four.w}};                \
      return whole;                                                           \
    }                                                                         \
    Stored some;                                                              \
    EACH(lane, LANES) { LANE(some, lane) = lane < count ? from[lane] : 0; }   \
    return some;                                                              \
  }                                                                           \
  INLINE void store_##Element(GLOBAL Element *to, Stored stored, int count) { \
    if (count == LANES && (u64)to % sizeof(Four) == 0) {                      \
      const Four four = {(Element)stored.part[0], (Element)stored.part[1],    \
                         (Element)stored.part[2], (Element)stored.part[3]};   \
      *(GLOBAL Four *)to = four;                                              \
      return;                                                                 \
    }                                                                         \
    EACH(lane, LANES) {                                                       \
      if (lane < count) to[lane] = (Element)LANE(stored, lane);               \
    }                                                                         \
  }
MOVERS(u32, uint4)
MOVERS(u16, ushort4)
MOVERS(u8, uchar4)

INLINE Stored load_stored(GLOBAL const u8 *from, int size, int count) {
  if (size == 4) return load_u32((GLOBAL const u32 *)from, count);
  return size == 2 ? load_u16((GLOBAL const u16 *)from, count) : load_u8(from, count);
}

INLINE void store_stored(GLOBAL u8 *to, int size, Stored stored, int count, int streaming) {
  if (size == 4) store_u32((GLOBAL u32 *)to, stored, count);
  if (size == 2) store_u16((GLOBAL u16 *)to, stored, count);
  if (size == 1) store_u8(to, stored, count);
}

// The even lanes of two pieces.
INLINE Stored evens(Stored low, Stored high) {
  const Stored even = {{low.part[0], low.part[2], high.part[0], high.part[2]}};
  return even;
}
