//! A hint tells the user what to do about an error. It is sent beside the error's message, in the gRPC trailer
//! `nodescope-hint-bin`. The trailer `nodescope-only-by-exec` is a hint for the client itself.

use tonic::{Status, metadata::MetadataValue};

const KEY: &str = "nodescope-hint-bin";
const ONLY_BY_EXEC: &str = "nodescope-only-by-exec";

/// Sets and reads the hint of a [`Status`].
pub trait Hinted {
    #[must_use]
    fn with_hint(self, hint: impl AsRef<str>) -> Self;
    fn hint(&self) -> Option<String>;
    /// Says that nothing was run, because the agent cannot use the container's runtime. `pods/exec` may work.
    #[must_use]
    fn only_by_exec(self) -> Self;
    fn is_only_by_exec(&self) -> bool;
}

impl Hinted for Status {
    fn with_hint(mut self, hint: impl AsRef<str>) -> Self {
        self.metadata_mut().insert_bin(KEY, MetadataValue::from_bytes(hint.as_ref().as_bytes()));
        self
    }

    fn hint(&self) -> Option<String> {
        let bytes = self.metadata().get_bin(KEY)?.to_bytes().ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn only_by_exec(mut self) -> Self {
        self.metadata_mut().insert(ONLY_BY_EXEC, MetadataValue::from_static("true"));
        self
    }

    fn is_only_by_exec(&self) -> bool {
        self.metadata().contains_key(ONLY_BY_EXEC)
    }
}
