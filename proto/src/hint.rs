//! A hint tells the user what to do about an error. It is sent beside the error's message, in the gRPC trailer
//! `nodescope-hint-bin`. The trailers `nodescope-only-by-exec` and `nodescope-restarting` are hints for the client itself.

use tonic::{Status, metadata::MetadataValue};

const KEY: &str = "nodescope-hint-bin";
const ONLY_BY_EXEC: &str = "nodescope-only-by-exec";
const RESTARTING: &str = "nodescope-restarting";

/// Sets and reads the hint of a [`Status`].
pub trait Hinted {
    #[must_use]
    fn with_hint(self, hint: impl AsRef<str>) -> Self;
    fn hint(&self) -> Option<String>;
    /// Says that nothing was run, because the agent cannot use the container's runtime. `pods/exec` may work.
    #[must_use]
    fn only_by_exec(self) -> Self;
    fn is_only_by_exec(&self) -> bool;
    /// Says that the call ended only because the agent is shutting down. Its successor may take it.
    #[must_use]
    fn restarting(self) -> Self;
    fn is_restarting(&self) -> bool;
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

    fn restarting(mut self) -> Self {
        self.metadata_mut().insert(RESTARTING, MetadataValue::from_static("true"));
        self
    }

    fn is_restarting(&self) -> bool {
        self.metadata().contains_key(RESTARTING)
    }
}
