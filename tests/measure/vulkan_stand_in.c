// A Vulkan loader with a software device, an AMD card, and an NVIDIA one that tells only its UUID.
#include <stdint.h>
#include <string.h>

typedef struct Link {
  int32_t type;
  struct Link *next;
  uint32_t fields[];
} Link;

int vkCreateInstance(const Link *request, void *allocator, void **instance) {
  return request->type != 1;
}

int vkEnumeratePhysicalDevices(void *instance, uint32_t *count, uintptr_t *devices) {
  for (*count = 0; *count < 3; ++*count) devices[*count] = *count + 1;
  return 0;
}

void vkGetPhysicalDeviceProperties2(uintptr_t device, Link *link) {
  for (; link; link = link->next) {
    if (link->type == 1000071004) memset(link->fields, 0x11 * device, 16);
    if (link->type == 1000212000 && device == 2) link->fields[1] = 0xc3;
  }
}
