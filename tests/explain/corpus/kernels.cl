// Defining a kernel's name in capitals plants a slowdown in it. The others stay untouched.
#define ITEM __builtin_amdgcn_workitem_id_x()

__kernel void reverse_block(__global float *x, int n) {
#ifdef REVERSE_BLOCK
    __local float tile[8192];
#else
    __local float tile[256];
#endif
    tile[ITEM] = x[ITEM];
    __builtin_amdgcn_s_barrier();
    x[ITEM] = tile[n - ITEM];
}

__kernel void pick(__global float *x, int n) {
    float row[100];
    for (int i = 0; i < 100; i++) row[i] = x[ITEM + i];
#ifdef PICK
    x[ITEM] = row[n];
#else
    x[ITEM] = row[7];
#endif
}

__kernel void scale(__global float *x, float factor) { x[ITEM] *= factor; }
