// Times mul_mat in a plain loop over copies of the weights: TYPE ROWS TOKENS COPIES THREADS.
// For each number on standard input, it makes that many calls and prints their mean seconds.
#include <ggml-cpu.h>
#include <ggml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COLUMNS = 4096 };

static void randomise(float *x, size_t count) {
  for (size_t i = 0; i < count; i++) x[i] = rand() / (float)RAND_MAX - 0.5f;
}

int main(int argc, char **argv) {
  const int type = atoi(argv[1]), rows = atoi(argv[2]), tokens = atoi(argv[3]);
  const int copies = atoi(argv[4]), threads = atoi(argv[5]);
  const size_t row_bytes = ggml_row_size(type, COLUMNS);
  const size_t room = copies * (rows * (row_bytes + 4ul * tokens) + (1 << 20)) + (64 << 20);
  struct ggml_context *context = ggml_init((struct ggml_init_params){room, NULL, false});
  struct ggml_tensor *x = ggml_new_tensor_2d(context, GGML_TYPE_F32, COLUMNS, tokens);
  float row[COLUMNS];
  char stored[2 * COLUMNS];
  randomise(x->data, COLUMNS * tokens);
  randomise(row, COLUMNS);
  ggml_quantize_chunk(type, row, stored, 0, 1, COLUMNS, NULL);

  struct ggml_cgraph *graphs[copies];
  for (int copy = 0; copy < copies; copy++) {
    struct ggml_tensor *weights = ggml_new_tensor_2d(context, type, COLUMNS, rows);
    for (int n = 0; n < rows; n++) memcpy((char *)weights->data + n * row_bytes, stored, row_bytes);
    struct ggml_tensor *product = ggml_mul_mat(context, weights, x);
    memset(product->data, 0, ggml_nbytes(product));
    ggml_build_forward_expand(graphs[copy] = ggml_new_graph(context), product);
  }
  struct ggml_cplan plan = ggml_graph_plan(graphs[0], threads, NULL);
  plan.work_data = calloc(1, plan.work_size);

  for (int calls, copy = 0; scanf("%d", &calls) == 1; fflush(stdout)) {
    const int64_t started = ggml_time_us();
    for (int call = 0; call < calls; call++) ggml_graph_compute(graphs[copy++ % copies], &plan);
    printf("%g\n", (ggml_time_us() - started) * 1e-6 / calls);
  }
}
