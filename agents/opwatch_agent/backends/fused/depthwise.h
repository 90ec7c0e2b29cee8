// A depthwise convolution over H and W. The image has the output's layout. The weights are one row
// of channels for each tap, and the bias is one more such row.
//
// A coordinate before the image wraps, and so is also past its end.

typedef struct {
  u32 kernel_size, stride, pad;
} Window;

// Where the first lane's window starts: its channel, its corner, and the offset of its plane.
typedef struct {
  u32 channel, top, left, plane;
} Corner;

INLINE u32 tap_offset(Operand image, Corner corner, u32 i, u32 j) {
  return corner.plane + along(image, AXIS_H, corner.top + i) +
         along(image, AXIS_W, corner.left + j);
}

INLINE u32 weight_offset(GLOBAL const Table *table, Window window, Corner corner, u32 i, u32 j) {
  return (i * window.kernel_size + j) * table->sizes.at[AXIS_C] + corner.channel;
}

// For unblocked rows along W, with a stride of 1 or 2. Each tap loads whole pieces, which may run
// on into other rows of the image. Those lanes are left out once for each column of taps.
INLINE Piece add_whole_taps(Piece sum, GLOBAL const Table *table, Window window, Operand image,
                            Operand weights, Corner corner) {
  const u32 first = tap_offset(image, corner, 0, 0), pitch = image.view->stride[AXIS_H];
  for (u32 j = 0; j < window.kernel_size; j++) {
    Piece column = piece_of(repeated(0), F32);
    EACH(i, (int)window.kernel_size) {
      if (corner.top + i >= table->image_height) continue;
      const u32 offset = first + i * pitch + j, at = weight_offset(table, window, corner, i, j);
      Stored stored = run_at(image.memory, image.type, offset, LANES);
      if (window.stride == 2) {
        stored = evens(stored, run_at(image.memory, image.type, offset + LANES, LANES));
      }
      const Piece x = piece_of(stored, image.type);
      const Real weight =
          decoded(spread_bits(element(weights.memory, weights.type, at)), weights.type);
      EACH(n, PARTS) { column.part[n] += weight * x.part[n]; }
    }
    EACH(n, PARTS) {
      const Real zero = spread(0.0f), width = spread((float)table->image_width);
      const Real w = lane_numbers(n) * (float)window.stride + (float)(int)(corner.left + j);
      sum.part[n] += if_less(w, zero, zero, if_less(w, width, column.part[n], zero));
    }
  }
  return sum;
}

// One tap, lane by lane, where a row runs along H or W and so may leave the image.
INLINE Piece gathered_tap(Operand image, u32 offset, u32 first, u32 stride, u32 extent, Cut cut) {
  const u32 rest = offset - along(image, cut.axis, first);
  Stored stored = repeated(0);
  EACH_LANE(lane, cut.count) {
    const u32 at = first + lane * stride;
    if (at >= extent) continue;
    LANE(stored, lane) = element(image.memory, image.type, rest + along(image, cut.axis, at));
  }
  return piece_of(stored, image.type);
}

INLINE Piece add_taps(Piece sum, GLOBAL const Table *table, Window window, Operand image,
                      Operand weights, Corner corner, Cut cut) {
  const u32 extent = cut.axis == AXIS_W ? table->image_width : table->image_height;
  for (u32 i = 0; i < window.kernel_size; i++) {
    if (cut.axis != AXIS_H && corner.top + i >= table->image_height) continue;
    for (u32 j = 0; j < window.kernel_size; j++) {
      if (cut.axis != AXIS_W && corner.left + j >= table->image_width) continue;
      const u32 offset = tap_offset(image, corner, i, j);
      const u32 first = cut.axis == AXIS_W ? corner.left + j : corner.top + i;
      const Piece x = cut.axis == AXIS_W || cut.axis == AXIS_H
                          ? gathered_tap(image, offset, first, window.stride, extent, cut)
                          : load_piece(image.memory, image.type, offset, cut.count);
      const Piece weight = fetch(weights, weight_offset(table, window, corner, i, j), cut);
      EACH(n, PARTS) { sum.part[n] += weight.part[n] * x.part[n]; }
    }
  }
  return sum;
}

INLINE Piece convolve(GLOBAL const Table *table, Window window, Operand image, Operand weights,
                      Operand bias, Cut cut) {
  Place place = cut.row;
  EACH(axis, AXES) { place.at[axis] += axis == cut.axis ? cut.column : 0; }
  const u32 top = place.at[AXIS_H] * window.stride - window.pad;
  const u32 left = place.at[AXIS_W] * window.stride - window.pad;
  place.at[AXIS_H] = place.at[AXIS_W] = 0;
  const Corner corner = {cut.row.at[AXIS_C], top, left, locate(image, place)};
  const Piece sum = fetch(bias, corner.channel, cut);

  if (cut.axis == AXIS_W && ARRANGEMENT(image).blocks == 0 && window.stride <= 2) {
    const u32 first = tap_offset(image, corner, 0, 0);
    const u32 reach = (window.kernel_size - 1) * (image.view->stride[AXIS_H] + 1);
    // Whole pieces stay inside the buffer, but for those near its two ends.
    if (first < table->image_count && reach + LANES * window.stride <= table->image_count - first) {
      return add_whole_taps(sum, table, window, image, weights, corner);
    }
  }
  return add_taps(sum, table, window, image, weights, corner, cut);
}
