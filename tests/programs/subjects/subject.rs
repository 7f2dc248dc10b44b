//! Spends three quarters of its time in `subject::heavy`.

use std::hint::black_box;

#[inline(always)]
fn burn(steps: u64) -> u64 {
    (0..steps).fold(black_box(1), |value: u64, _| value.wrapping_mul(31).wrapping_add(value >> 7))
}

#[inline(never)]
fn heavy() -> u64 {
    burn(300_000)
}

#[inline(never)]
fn light() -> u64 {
    burn(100_000)
}

fn main() {
    println!("started");
    loop {
        black_box((heavy(), light()));
    }
}
