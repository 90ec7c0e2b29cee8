#define FIELD(name) Input name;
#define ARGUMENT(name) , a.name

typedef struct {
  const Table *table;
  Output out;
  INPUTS(FIELD)
} Arguments;

TASK(postops, Arguments) {
  const Arguments a = *args;
  // No store can change this copy, so what is read from it stays in registers.
  const Table table = *a.table;
  const Level inner = table.level[0];
  const Span rows = share(table.rows, 1, worker, workers);
  // Rows can be as short as a vector, so only the first of a run is found by dividing.
  for (u32 row = rows.begin; row < rows.end;) {
    const u32 end = smaller(row - row % inner.size + inner.size, rows.end);
    for (Place place = place_of(&table, row); row < end; row++) {
      compute_row(row, place, 0, 1, &table, a.out INPUTS(ARGUMENT));
      place = advanced(place, inner.step, 1);
    }
  }
#if defined(__x86_64__)
  __asm__ volatile("sfence" ::: "memory");
#endif
}
