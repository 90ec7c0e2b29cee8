#define ARGUMENT(name) , name

KERNEL(GROUP_SIZE)
postops(GLOBAL const Table *RESTRICT table, Output out INPUTS(PARAMETER)) {
  const u32 index = (u32)global_index(), items = table->items_in_row, row = index / items;
  if (row >= table->rows) return;
  compute_row(row, place_of(table, row), index % items, items, table, out INPUTS(ARGUMENT));
}
