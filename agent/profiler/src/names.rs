//! Gives frames their names. Each file's symbols are read once for all of its frames.

use std::collections::HashMap;

use nodescope_proto::{
    numbered::Numbered,
    v1::{Frame, FrameKind},
};

use crate::{site::Site, target::module::Module, unwind::tables::Tables};

/// Of all perf maps together. Reading that takes a few seconds.
const MAX_PERF_MAP_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// A frame keeps its own address.
    Instruction,
    /// The frames of one function are alike, also if it has no name.
    Function,
}

fn frames_in(module: &'static Module, addresses: &[u64], detail: Detail, tables: &mut Tables) -> Vec<Frame> {
    let blank = Frame {
        module: Some(module.path.clone()),
        build_id: module.elf.build_id(),
        ..Frame::of_kind(FrameKind::Native)
    };
    let frame = |(&address, function): (&u64, Option<String>)| {
        let address = match (detail, &function) {
            (Detail::Instruction, _) => Some(address),
            (Detail::Function, Some(_)) => None,
            (Detail::Function, None) => Some(tables.function_start(module, address).unwrap_or(address)),
        };
        Frame { function, address, ..blank.clone() }
    };
    let frames = addresses.iter().zip(module.elf.names(addresses)).map(frame).collect();
    module.release_pages();
    frames
}

/// The distinct frames, and for each site the index of its own.
pub fn name(sites: &[Site], detail: Detail, tables: &mut Tables) -> (Vec<Frame>, Vec<u32>) {
    let mut frames = Numbered::default();
    let mut indexes = vec![0; sites.len()];
    #[expect(clippy::mutable_key_type, reason = "a module is hashed by its address")]
    let mut in_modules = HashMap::<_, Vec<_>>::new();
    let mut in_perf_maps = HashMap::<_, Vec<_>>::new();
    for (index, site) in sites.iter().enumerate() {
        match site {
            Site::InModule(module, address) => in_modules.entry(*module).or_default().push((*address, index)),
            Site::InPerfMap(map, address) => in_perf_maps.entry(map).or_default().push((*address, index)),
            Site::Named(frame) => indexes[index] = frames.number(Frame::clone(frame)),
        }
    }
    let mut fill = |mut places: Vec<(u64, usize)>, look_up: &mut dyn FnMut(&[u64]) -> Vec<Frame>| {
        places.sort_unstable();
        let found = look_up(&Vec::from_iter(places.iter().map(|(address, _)| *address)));
        places.into_iter().zip(found).for_each(|((_, index), frame)| indexes[index] = frames.number(frame));
    };
    for (module, places) in in_modules {
        fill(places, &mut |addresses| frames_in(module, addresses, detail, tables));
    }
    let mut budget = MAX_PERF_MAP_BYTES;
    for (map, places) in in_perf_maps {
        let or_nameless = |frame: Option<Frame>| frame.unwrap_or_else(|| Frame::of_kind(FrameKind::Jit));
        fill(places, &mut |addresses| map.frames(addresses, &mut budget).into_iter().map(or_nameless).collect());
    }
    (frames.into_list(), indexes)
}
