// Starts and pins a team of threads, and only then times the tasks that they run.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

enum { SPINS_BEFORE_YIELDING = 2000, STACK_BYTES = 8 << 20 };

typedef void (*Task)(const void *args, int worker, int workers);

typedef struct {
  const Task *tasks;
  const void *const *arguments;
  int steps, calls, workers;
  double seconds;
  atomic_int abandoned;
  _Alignas(128) atomic_int arrived;
  _Alignas(128) atomic_uint round;
} Team;

typedef struct {
  Team *team;
  int number, core, pin_error;
  pthread_t thread;
} Worker;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static int pin(int core) {
#ifdef __linux__
  cpu_set_t set;
  CPU_ZERO(&set);
  if (core >= CPU_SETSIZE) return EINVAL;
  CPU_SET(core, &set);
  return pthread_setaffinity_np(pthread_self(), sizeof set, &set);
#else
  return ENOTSUP;
#endif
}

// Spinning is the quickest way to meet; yielding lets workers that share a core get there.
// The last to arrive reads the clock before it lets the others go.
static void meet(Team *team, double clock_sign) {
  const unsigned round = atomic_load(&team->round);
  if (atomic_fetch_add(&team->arrived, 1) == team->workers - 1) {
    if (clock_sign) team->seconds += clock_sign * now();
    atomic_store(&team->arrived, 0);
    atomic_store(&team->round, round + 1);
    return;
  }
  for (long spins = 0; atomic_load(&team->round) == round && !team->abandoned; spins++) {
    if (spins > SPINS_BEFORE_YIELDING) sched_yield();
  }
}

static void *work(void *self) {
  Worker *worker = self;
  Team *team = worker->team;
  worker->pin_error = pin(worker->core);
  meet(team, 0);
  if (team->abandoned) return NULL;
  meet(team, -1);
  for (int call = 1; call <= team->calls; call++) {
    for (int step = 0; step < team->steps; step++) {
      team->tasks[step](team->arguments[step], worker->number, team->workers);
      meet(team, call == team->calls && step == team->steps - 1);
    }
  }
  return NULL;
}

// Returns 0, or the error that kept a thread from starting.
int run_team(const Task *tasks, const void *const *arguments, int steps, int calls,
             const int *cores, int *pin_errors, int workers, double *seconds) {
  Team team = {tasks, arguments, steps, calls, workers};
  Worker members[workers];
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  int started = 0, error = 0;
  while (started < workers && !error) {
    members[started] = (Worker){&team, started, cores[started]};
    error = pthread_create(&members[started].thread, &attributes, work, &members[started]);
    started += !error;
  }
  team.abandoned = error;
  for (int number = 0; number < started; number++) {
    pthread_join(members[number].thread, NULL);
    pin_errors[number] = members[number].pin_error;
  }
  pthread_attr_destroy(&attributes);
  *seconds = team.seconds;
  return error;
}
