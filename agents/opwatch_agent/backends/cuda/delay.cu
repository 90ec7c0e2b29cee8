// Keeps a stream busy while the host fills it with the launches that are to be timed.

INLINE i64 now() {
  i64 nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

KERNEL(1) delay(i64 nanoseconds) {
  const i64 start = now();
  while (now() - start < nanoseconds) {}
}
