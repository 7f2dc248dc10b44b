// The profiler's kernel programs, compiled as one object. They only read, and nothing pins them.
#include "python.c"
#include "threads.c"

// The kernel lets only GPL-compatible programs read its memory.
char licence[] SEC("license") = "Dual BSD/GPL";
