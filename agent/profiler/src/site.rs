//! A frame before it has its name. Names are looked up together, after the stacks have been taken.

use std::rc::Rc;

use nodescope_proto::v1::{Frame, FrameKind};

use crate::{perf_map::PerfMap, target::module::Module};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Site {
    /// With the address in that file.
    InModule(&'static Module, u64),
    /// With the address in the process.
    InPerfMap(Rc<PerfMap>, u64),
    /// Its name could not wait, or needs no looking up.
    Named(Rc<Frame>),
}

impl Site {
    pub fn nameless(kind: FrameKind) -> Self {
        Frame::of_kind(kind).into()
    }

    pub fn named(kind: FrameKind, function: &str) -> Self {
        Frame { function: Some(nodescope_symbols::shorten(function)), ..Frame::of_kind(kind) }.into()
    }

    pub fn function(&self) -> Option<&str> {
        match self {
            Self::Named(frame) => frame.function.as_deref(),
            Self::InModule(..) | Self::InPerfMap(..) => None,
        }
    }
}

impl From<Frame> for Site {
    fn from(frame: Frame) -> Self {
        Self::Named(Rc::new(frame))
    }
}
