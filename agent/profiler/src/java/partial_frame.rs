//! Where a compiled method has its return address while it builds its frame or takes it down, on x86. A short method
//! spends much of its time there.

const PUSH_RBP: u8 = 0x55;
const POP_RBP: u8 = 0x5d;
const RETURN: u8 = 0xc3;

#[derive(Debug, PartialEq, Eq)]
pub enum FrameState {
    /// The return address is on top of the stack.
    Absent,
    /// The saved frame pointer is on top, and the return address next.
    OnlyRecord,
    /// It has its full size, and the frame pointer is still the caller's.
    Reserved,
}

/// `run` is the code from the method's entry up to the next instruction.
pub fn in_prologue(mut run: &[u8]) -> Option<FrameState> {
    // These touch the pages below the stack.
    while let [0x89, 0x84, 0x24, _, _, _, _, rest @ ..] = run {
        run = rest;
    }
    match run {
        [] => Some(FrameState::Absent),
        [PUSH_RBP] | [PUSH_RBP, 0x48, 0x8b, 0xec] => Some(FrameState::OnlyRecord),
        // sub rsp, N
        [0x48, 0x81 | 0x83, 0xec, ..] | [PUSH_RBP, 0x48, 0x81 | 0x83, 0xec, ..] => Some(FrameState::Reserved),
        _ => None,
    }
}

/// `next` is the code from the next instruction on. `None` anywhere but in an epilogue.
pub fn in_epilogue(next: &[u8]) -> Option<FrameState> {
    match next {
        [POP_RBP, ..] => Some(FrameState::OnlyRecord),
        // The check for a safepoint that comes before the return: cmp rsp, [r15 + N], and ja.
        [RETURN, ..] | [0x49, 0x3b, 0xa7 | 0x67, ..] | [0x0f, 0x87, _, _, _, _, RETURN, ..] => Some(FrameState::Absent),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_instruction_of_a_method_of_the_optimizing_compiler_has_its_state() {
        let entry = [0x89, 0x84, 0x24, 0, 0xc0, 0xfe, 0xff, PUSH_RBP, 0x48, 0x83, 0xec, 0x10];
        let states = [FrameState::Absent, FrameState::Absent, FrameState::OnlyRecord, FrameState::Reserved];
        assert_eq!([0, 7, 8, 12].map(|end| in_prologue(&entry[..end])), states.map(Some));
        let exit = [0x48, 0x83, 0xc4, 0x10, POP_RBP, 0x49, 0x3b, 0xa7, 0x40, 3, 0, 0, 0x0f, 0x87, 1, 0, 0, 0, RETURN];
        let states = [FrameState::OnlyRecord, FrameState::Absent, FrameState::Absent, FrameState::Absent];
        assert_eq!([4, 5, 12, 18].map(|start| in_epilogue(&exit[start..])), states.map(Some));
        assert_eq!(in_epilogue(&exit), None);
    }
}
