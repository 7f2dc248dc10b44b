// The agent's kernel programs, compiled as one object. They only read, and nothing pins them.
#include "calls.c"
#include "drops.c"
#include "processes.c"
#include "tcp.c"
#include "troubles.c"

// The kernel lets only GPL-compatible programs read its memory.
char licence[] SEC("license") = "Dual BSD/GPL";
