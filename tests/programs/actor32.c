// A 32-bit x86 program with no C library. Its call 5 is open, where a 64-bit program's is fstat.
static void call(int number, int first, int second) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second) : "memory");
}

void _start(void) {
    call(5, (int)"/missing-32", 0);
    call(1, 9, 0);
}
