// Finding elements. The output is written in memory order, a row at a time: a row is its innermost
// block, or else its innermost dimension. Offsets wrap at 32 bits. table.py mirrors these structs.

// Counted from the innermost, so that W is the same axis at every rank.
enum { AXIS_W, AXIS_H, AXIS_D, AXIS_C, AXIS_N, AXES };
enum { MOST_BLOCKS = 4, MOST_LEVELS = 8, MOST_VIEWS = 34, MOST_CONSTANTS = 96 };
// How an operand's elements lie along a row.
enum { REPEATED, CONTIGUOUS, SCATTERED };

// The part of a layout that has no sizes, and so can be compiled in.
typedef struct {
  u32 reading, varies, blocks;
  // After every `period` steps along its axis, a block is full and starts again.
  u32 axis[MOST_BLOCKS], period[MOST_BLOCKS];
} Arrangement;

typedef struct {
  Arrangement arrangement;
  // What a step along each axis adds to the offset, and what each full block adds besides.
  u32 stride[AXES], carry[MOST_BLOCKS];
} View;

typedef struct {
  u32 at[AXES];
} Place;

// One of the loops around a row, innermost first.
typedef struct {
  u32 size;
  Place step;
} Level;

typedef struct {
  u32 rows, width, axis, levels, padded, streaming, items_in_row;
  u32 image_width, image_height, image_count;
  Place sizes;
  Level level[MOST_LEVELS];
  View view[MOST_VIEWS];
  float constants[MOST_CONSTANTS];
} Table;

typedef struct {
  Input memory;
  int type;
  GLOBAL const View *view;
#if LAYOUTS_COMPILED_IN
  Arrangement arrangement;
#endif
} Operand;

#if LAYOUTS_COMPILED_IN
#define ARRANGEMENT(operand) (operand).arrangement
#define MAY_VARY(operand, axis) (ARRANGEMENT(operand).varies >> (axis)&1)
#define EACH_BLOCK(block, operand) \
  EACH(block, MOST_BLOCKS)         \
    if (block < ARRANGEMENT(operand).blocks)
#else
#define ARRANGEMENT(operand) (operand).view->arrangement
// A broadcast axis has a stride of 0.
#define MAY_VARY(operand, axis) 1
#define EACH_BLOCK(block, operand) \
  ROLLED for (u32 block = 0; block < ARRANGEMENT(operand).blocks; block++)
#endif

// NVRTC turns a comparison into a variable index, which would put `place` in local memory.
INLINE u32 coordinate(Place place, u32 axis) {
  u32 found = 0;
  EACH(each, AXES) { found += place.at[each] * (1u << axis >> each & 1); }
  return found;
}

INLINE Place advanced(Place place, Place step, u32 times) {
  EACH(axis, AXES) { place.at[axis] += step.at[axis] * times; }
  return place;
}

INLINE Place place_of(GLOBAL const Table *table, u32 row) {
  Place place = {{0}};
  u32 level = 0;
  ROLLED for (; level + 1 < table->levels; level++) {
    place = advanced(place, table->level[level].step, row % table->level[level].size);
    row /= table->level[level].size;
  }
  return advanced(place, table->level[level].step, row);
}

// How many of the row's elements are not padding.
INLINE u32 filled_width(GLOBAL const Table *table, Place place, u32 axis) {
  if (!table->padded) return table->width;
  EACH(each, AXES) {
    if (place.at[each] >= table->sizes.at[each]) return 0;
  }
  const u32 left = table->sizes.at[axis] - coordinate(place, axis);
  return left < table->width ? left : table->width;
}

INLINE u32 locate(Operand operand, Place place) {
  u32 offset = 0;
  EACH(axis, AXES) {
    if (MAY_VARY(operand, axis)) offset += place.at[axis] * operand.view->stride[axis];
  }
  EACH_BLOCK(block, operand) {
    const u32 at = coordinate(place, ARRANGEMENT(operand).axis[block]);
    offset += at / ARRANGEMENT(operand).period[block] * operand.view->carry[block];
  }
  return offset;
}

// The part of an offset that comes from one axis.
INLINE u32 along(Operand operand, u32 axis, u32 at) {
  u32 offset = at * operand.view->stride[axis];
  EACH_BLOCK(block, operand) {
    if (ARRANGEMENT(operand).axis[block] != axis) continue;
    offset += at / ARRANGEMENT(operand).period[block] * operand.view->carry[block];
  }
  return offset;
}

// `count` elements of a row, from `column` on.
typedef struct {
  Place row;
  u32 axis, column;
  int count;
} Cut;

// `start` is the operand's offset for the first element of the row.
INLINE Piece fetch(Operand operand, u32 start, Cut cut) {
  const int type = operand.type;
  if (ARRANGEMENT(operand).reading == CONTIGUOUS) {
    return load_piece(operand.memory, type, start + cut.column, cut.count);
  }
  if (ARRANGEMENT(operand).reading == REPEATED) {
    return piece_of(repeated(element(operand.memory, type, start)), type);
  }
  const u32 first = coordinate(cut.row, cut.axis), rest = start - along(operand, cut.axis, first);
  Stored stored = repeated(0);
  EACH_LANE(lane, cut.count) {
    const u32 offset = rest + along(operand, cut.axis, first + cut.column + lane);
    LANE(stored, lane) = element(operand.memory, type, offset);
  }
  return piece_of(stored, type);
}
