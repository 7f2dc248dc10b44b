// Spends three quarters of its time in shop::Cart<long>::heavy.
#include <cstdio>

volatile long sink = 1;

namespace shop {
template <typename T> struct Cart {
    template <int steps> static inline __attribute__((always_inline)) void burn() {
        T value = sink;
        for (int step = 0; step < steps; step++)
            value = (value * 31 + (value >> 7)) & 0xffffff;
        sink = value;
    }
    __attribute__((noipa)) static void heavy() {
        burn<300000>();
    }
    __attribute__((noipa)) static void light() {
        burn<100000>();
    }
};
} // namespace shop

int main() {
    std::puts("started");
    std::fflush(stdout);
    for (;;) {
        shop::Cart<long>::heavy();
        shop::Cart<long>::light();
    }
}
