// A depthwise convolution over H and W. The image has the output's layout.

typedef struct {
  u32 kernel_size, stride, pad;
} Window;

// The lanes of one tap where a row runs along H or W, and so may leave the image. `first` is the
// first lane's coordinate, and `offset` is where the image would have it.
INLINE Piece sliding_tap(GLOBAL const Table *table, Operand image, u32 stride, u32 first,
                         u32 offset, Cut cut) {
  const u32 extent = cut.axis == AXIS_W ? table->image_width : table->image_height;
  const u32 reach = LANES * stride;
  if (ARRANGEMENT(image).blocks == 0 && stride <= 2 && offset < table->image_count &&
      reach <= table->image_count - offset) {
    // Lanes outside the image hold other rows of it, and are cleared.
    Stored stored = run_at(image.memory, image.type, offset, LANES);
    if (stride == 2)
      stored = evens(stored, run_at(image.memory, image.type, offset + LANES, LANES));
    Piece piece = piece_of(stored, image.type);
    if (first < extent && reach <= extent - first) return piece;
    EACH(n, PARTS) {
      const Real zero = spread(0.0f), steps = lane_numbers(n) * (float)stride;
      piece.part[n] = if_less(steps, spread((float)(int)-first), zero, piece.part[n]);
      piece.part[n] = if_less(steps, spread((float)(int)(extent - first)), piece.part[n], zero);
    }
    return piece;
  }
  const u32 rest = offset - along(image, cut.axis, first);
  Stored stored = repeated(0);
  EACH_LANE(lane, cut.count) {
    const u32 at = first + lane * stride;
    if (at >= extent) continue;
    LANE(stored, lane) = element(image.memory, image.type, rest + along(image, cut.axis, at));
  }
  return piece_of(stored, image.type);
}

// The weights are one row of channels for each tap, and the bias is one more such row.
INLINE Piece convolve(GLOBAL const Table *table, Window window, Operand image, Operand weights,
                      Operand bias, Cut cut) {
  Place corner = cut.row;
  EACH(axis, AXES) { corner.at[axis] += axis == cut.axis ? cut.column : 0; }
  corner.at[AXIS_H] = corner.at[AXIS_H] * window.stride - window.pad;
  corner.at[AXIS_W] = corner.at[AXIS_W] * window.stride - window.pad;
  const u32 channel = cut.row.at[AXIS_C], channels = table->sizes.at[AXIS_C];
  const u32 top = corner.at[AXIS_H], left = corner.at[AXIS_W];
  const u32 plane = locate(image, corner) - along(image, AXIS_H, top) - along(image, AXIS_W, left);

  Piece sum = fetch(bias, channel, cut);
  // A coordinate before the image wraps, and so is also past its end.
  for (u32 i = 0; i < window.kernel_size; i++) {
    if (cut.axis != AXIS_H && top + i >= table->image_height) continue;
    const u32 line = plane + along(image, AXIS_H, top + i);
    for (u32 j = 0; j < window.kernel_size; j++) {
      if (cut.axis != AXIS_W && left + j >= table->image_width) continue;
      const u32 offset = line + along(image, AXIS_W, left + j);
      const u32 first = cut.axis == AXIS_W ? left + j : top + i;
      const Piece x = cut.axis == AXIS_W || cut.axis == AXIS_H
                          ? sliding_tap(table, image, window.stride, first, offset, cut)
                          : load_piece(image.memory, image.type, offset, cut.count);
      const Piece weight = fetch(weights, (i * window.kernel_size + j) * channels + channel, cut);
      EACH(n, PARTS) { sum.part[n] += weight.part[n] * x.part[n]; }
    }
  }
  return sum;
}
