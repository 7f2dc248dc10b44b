//! How a frame of a stack is named.

use std::fmt;

use crate::v1::{Frame, FrameKind};

impl Frame {
    /// A frame of this kind, of which nothing else is known.
    pub fn of_kind(kind: FrameKind) -> Self {
        Self { kind: kind.into(), ..Self::default() }
    }

    /// The file name of its program or library.
    pub fn module_name(&self) -> Option<&str> {
        self.module.as_deref()?.rsplit('/').next()
    }

    /// Its function. With no name, its file and address, or else a word in brackets.
    pub fn name(&self) -> String {
        match (&self.function, self.module_name(), self.address) {
            (Some(function), ..) => function.clone(),
            (None, Some(module), Some(address)) => format!("{module}+{address:#x}"),
            (None, Some(module), None) => format!("[{module}]"),
            (None, None, _) => match self.kind() {
                FrameKind::Kernel => "[kernel]",
                FrameKind::Python => "[unknown Python function]",
                FrameKind::Java => "[unknown Java method]",
                FrameKind::Jit => "[generated code]",
                FrameKind::Native | FrameKind::Unknown | FrameKind::Unspecified => "[unknown]",
            }
            .into(),
        }
    }

    /// Where its named function is: a source file with its line, a program or library, or the kernel.
    pub fn place(&self) -> Option<String> {
        self.function.as_ref()?;
        match (&self.file, self.line) {
            (Some(file), Some(line)) => Some(format!("{file}:{line}")),
            (Some(file), None) => Some(file.clone()),
            (None, _) if self.kind() == FrameKind::Kernel => Some("kernel".into()),
            (None, _) => self.module_name().map(Into::into),
        }
    }
}

/// As in `handle (/app/server.py:12)`.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        self.place().map_or(Ok(()), |place| write!(f, " ({place})"))
    }
}
