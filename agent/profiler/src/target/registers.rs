//! A thread's general registers, numbered as DWARF numbers them on this machine's architecture.

pub const IS_X86: bool = cfg!(target_arch = "x86_64");

pub const STACK_POINTER: u16 = if IS_X86 { 7 } else { 31 };
pub const FRAME_POINTER: u16 = if IS_X86 { 6 } else { 29 };
/// On arm64 this is the link register. On x86 it is only a column of the unwinding tables.
pub const RETURN_ADDRESS: u16 = if IS_X86 { 16 } else { 30 };

/// The registers to ask of a perf sample. On x86 that leaves out the flags and the segments.
pub const PERF_MASK: u64 = if IS_X86 { 0xff_01ff } else { (1 << 33) - 1 };
/// The number of words in the kernel's `user_regs_struct`.
pub const USER_WORDS: usize = if IS_X86 { 27 } else { 34 };

/// Where a list of registers has the program counter, and on x86 each register in DWARF's order.
struct Order {
    pc: usize,
    x86: [usize; 16],
}

const IN_SAMPLE: Order =
    Order { pc: if IS_X86 { 8 } else { 32 }, x86: [0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16] };
const IN_USER_WORDS: Order =
    Order { pc: if IS_X86 { 16 } else { 32 }, x86: [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0] };

#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    pub pc: u64,
    values: [u64; 32],
    /// One bit for each value that is known.
    known: u32,
}

impl Order {
    fn places(&self) -> impl Iterator<Item = (u16, usize)> {
        let count = if IS_X86 { 16 } else { 32 };
        (0..count).map(|number| (number, if IS_X86 { self.x86[usize::from(number)] } else { number.into() }))
    }

    fn read(&self, words: &[u64]) -> Option<Registers> {
        let mut registers = Registers { pc: *words.get(self.pc)?, ..Default::default() };
        self.places().for_each(|(number, place)| registers.set(number, words.get(place).copied()));
        Some(registers)
    }
}

impl Registers {
    /// The two that `/proc/PID/syscall` gives.
    pub fn with_only(pc: u64, stack_pointer: u64) -> Self {
        let mut registers = Self { pc, ..Self::default() };
        registers.set(STACK_POINTER, Some(stack_pointer));
        registers
    }

    pub fn from_sample(words: &[u64]) -> Option<Self> {
        IN_SAMPLE.read(words)
    }

    /// From a `user_regs_struct`, or the start of a `pt_regs`.
    pub fn from_user_words(words: &[u64]) -> Option<Self> {
        IN_USER_WORDS.read(words)
    }

    /// As a `user_regs_struct`, with zero for what is not known.
    pub fn to_user_words(self) -> [u64; USER_WORDS] {
        let mut words = [0; USER_WORDS];
        words[IN_USER_WORDS.pc] = self.pc;
        IN_USER_WORDS.places().for_each(|(number, place)| words[place] = self.get(number).unwrap_or(0));
        words
    }

    pub fn get(&self, number: u16) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known >> number & 1 == 1)
    }

    pub fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(place) = self.values.get_mut(usize::from(number)) {
            *place = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u32::from(value.is_some()) << number;
        }
    }

    pub fn stack_pointer(&self) -> u64 {
        self.values[usize::from(STACK_POINTER)]
    }
}
