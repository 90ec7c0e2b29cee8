// Defining a function's name in capitals plants a slowdown in it. The others stay untouched.
#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
    if (!(condition)) stop(__FILE__, __LINE__, #condition)

#ifdef EXTRA_FUNCTION
static long unused_counts[1000];
float unused_table[777] = {1};
long count_unused(int slot) {
    printf("slot %d of %f\n", slot, unused_table[slot] * 2.75f);
    return ++unused_counts[slot];
}
#endif

static float weights[4096];
static int calls;
static _Thread_local int depth;
long total_events;

__attribute__((noinline, noreturn)) void stop(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: %s\n", file, line, what);
    abort();
}

// A missing `restrict` makes each store a possible change to `*gain`, and to `*count`.
#ifdef APPLY_GAIN
void apply_gain(int *out, const int *in, const int *gain, const int *count) {
#else
void apply_gain(int *restrict out, const int *in, const int *gain, const int *count) {
#endif
    for (int i = 0; i < *count; i++) out[i] = in[i] * *gain;
}

void normalise(float *restrict x, int n, float sum) {
    float inverse = 1 / sum;
#ifdef NORMALISE
    for (int i = 0; i < n; i++) x[i] /= sum;
#else
    for (int i = 0; i < n; i++) x[i] *= inverse;
#endif
}

void blend(float *restrict out, const float *restrict a, const float *restrict b, int n) {
#ifdef BLEND
    for (int i = 0; i < n; i++) out[i] = 0.3 * a[i] + 0.7 * b[i];
#else
    for (int i = 0; i < n; i++) out[i] = 0.3f * a[i] + 0.7f * b[i];
#endif
}

#ifdef HASH_ALL
__attribute__((noinline))
#endif
static uint64_t mix(uint64_t hash, uint64_t word) {
    return (hash ^ word ^ hash >> 29) * 0x100000001b3;
}

uint64_t hash_all(const uint64_t *words, size_t n) {
    uint64_t hash = 7;
    for (size_t i = 0; i < n; i++) hash = mix(hash, words[i]);
    return hash;
}

void bucket(unsigned *counts, const unsigned *keys, int n, unsigned size) {
#ifdef BUCKET
    for (int i = 0; i < n; i++) counts[keys[i] % size]++;
#else
    for (int i = 0; i < n; i++) counts[keys[i] & (size - 1)]++;
#endif
}

void record_events(const unsigned char *kinds, long *counts, int n) {
#ifdef RECORD_EVENTS
    for (int i = 0; i < n; i++) __atomic_fetch_add(&counts[kinds[i]], 1, __ATOMIC_SEQ_CST);
#else
    for (int i = 0; i < n; i++) counts[kinds[i]]++;
#endif
    total_events += n;
}

void cube(float *x, int n) {
#ifdef CUBE
    for (int i = 0; i < n; i++) x[i] = powf(x[i], 3);
#else
    for (int i = 0; i < n; i++) x[i] = x[i] * x[i] * x[i];
#endif
}

long sum_bytes(const unsigned char *bytes, int n) {
#ifdef SUM_BYTES
    volatile
#endif
    long sum = 0;
    for (int i = 0; i < n; i++) sum += bytes[i];
    return sum;
}

double refine(double x) {
#ifdef REFINE
    for (int step = 0; step < 5000000; step++) x = 0.5 * x + 1 / x;
#else
    for (int step = 0; step < 1000000; step++) x = 0.5 * x + 1 / x;
#endif
    return x;
}

int count_spaces(char *text) {
    int spaces = 0;
#ifdef COUNT_SPACES
    for (size_t i = 0; i < strlen(text); i++)
#else
    for (size_t i = 0, n = strlen(text); i < n; i++)
#endif
        if (text[i] == '\t') text[i] = ' ', spaces++;
    return spaces;
}

float dot(const float *a, const float *b, int n) {
    assert(n >= 0);
    float sum = 0;
    for (int i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}

void set_weight(int index, float weight) {
    CHECK(index >= 0);
    CHECK(index < 4096);
    weights[index] = weight;
    calls++;
}

float weigh(const float *x) {
    float sum = 0;
    for (int i = 0; i < 4096; i++) sum += weights[i] * x[i] + 0.125f;
    return sum + calls;
}

int enter(void) { return ++depth; }

const char *type_name(int type) {
    switch (type) {
    case 0: return "f32";
    case 1: return "f16";
    case 2: return "q4";
    case 3: return "q8";
    default: return "unknown";
    }
}

float activate(int kind, float x) {
    switch (kind) {
    case 0: return x > 0 ? x : 0;
    case 1: return tanhf(x);
    case 2: return 1 / (1 + expf(-x));
    case 3: return x * 0.01f + weights[3];
    case 4: return erff(x) * 1.7f;
    case 5: calls++; return x;
    default: stop(__FILE__, __LINE__, "unknown activation");
    }
}

static int by_value(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

void sort_values(int *values, int n) { qsort(values, n, sizeof *values, by_value); }

float *copy_of(const float *x, size_t n) {
    float *copy = malloc(n * sizeof *x);
    if (!copy) fprintf(stderr, "out of memory at %s:%d\n", __FILE__, __LINE__), exit(1);
    return memcpy(copy, x, n * sizeof *x);
}

void transpose(float *restrict out, const float *restrict in, int rows, int columns) {
    assert(rows > 0 && columns > 0);
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < columns; column++)
            out[column * rows + row] = in[row * columns + column];
}

int search(const int *sorted, int n, int key) {
    int low = 0, high = n;
    while (low < high) {
        int middle = (low + high) / 2;
        if (sorted[middle] < key) low = middle + 1;
        else high = middle;
    }
    return low;
}

long tree_size(const long *children, long node) {
    if (node < 0) return 0;
    return 1 + tree_size(children, children[2 * node]) + tree_size(children, children[2 * node + 1]);
}

int main(int count, char **words) {
    printf("%s got %d words\n", words[0], count);
    return 0;
}
