// A ggml with two CUDA cards. Both are full, so asking for either's properties aborts, as it does
// in builds that check the result of cudaMemGetInfo.
#include <stdio.h>
#include <stdlib.h>

void ggml_backend_load_all_from_path(const char *folder) {}
size_t ggml_backend_reg_count(void) { return 1; }
size_t ggml_backend_reg_get(size_t index) { return 1; }
const char *ggml_backend_reg_name(size_t registry) { return "CUDA"; }
size_t ggml_backend_reg_dev_count(size_t registry) { return 2; }
size_t ggml_backend_reg_dev_get(size_t registry, size_t index) { return index + 1; }
size_t ggml_backend_dev_backend_reg(size_t device) { return 1; }
const char *ggml_backend_dev_name(size_t device) { return device == 1 ? "CUDA0" : "CUDA1"; }
const char *ggml_backend_dev_description(size_t device) { return "NVIDIA Simulated"; }
int ggml_backend_dev_type(size_t device) { return 1; }
void ggml_backend_dev_get_props(size_t device, void *properties) { abort(); }

int cudaDeviceGetPCIBusId(char *address, int size, int card) {
  snprintf(address, size, "0000:%02X:00.0", 0xA1 + card);
  return 0;
}
