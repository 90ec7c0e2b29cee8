// Runs the cpu backend's steps under qemu, on memory that a file shares with the test.
// Arguments: FILE CALLS WORKERS, then for each step LIBRARY TASK COUNT and COUNT words.
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int run_team(void **tasks, void **arguments, int steps, int calls, const int *cores,
             int *pin_errors, int workers, double *seconds);

int main(int argc, char **argv) {
  const int file = open(argv[1], O_RDWR), calls = atoi(argv[2]), workers = atoi(argv[3]);
  char *memory = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) err(1, "%s", argv[1]);

  void *tasks[argc], *arguments[argc];
  int64_t fields[argc];
  int steps = 0;
  for (int at = 4; at < argc; steps++) {
    void *library = dlopen(argv[at], RTLD_NOW);
    if (!library || !(tasks[steps] = dlsym(library, argv[at + 1]))) errx(1, "%s", dlerror());
    const int end = at + 3 + atoi(argv[at + 2]);
    arguments[steps] = &fields[at + 3];
    for (at += 3; at < end; at++) {
      fields[at] = argv[at][0] == '@' ? (int64_t)(memory + atoll(argv[at] + 1)) : atoll(argv[at]);
    }
  }

  int cores[workers], pin_errors[workers];
  for (int worker = 0; worker < workers; worker++) cores[worker] = worker;
  double seconds;
  if (run_team(tasks, arguments, steps, calls, cores, pin_errors, workers, &seconds)) return 1;
  printf("%.9f\n", seconds);
}
