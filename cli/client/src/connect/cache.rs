//! What one command leaves for the next in the user's cache folder. Without it, the next only takes a little longer.

use std::{
    fs, io,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use ring::digest::{SHA256, digest};
use serde::{Serialize, de::DeserializeOwned};

/// One file, which only the user can read.
pub struct CacheEntry {
    /// `None` for a user who has no cache folder.
    path: Option<PathBuf>,
}

fn write(path: &Path, value: &impl Serialize, lifetime: Duration) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::NotFound)?;
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    for entry in fs::read_dir(folder)?.flatten() {
        let age = entry.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > lifetime) {
            let _ = fs::remove_file(entry.path());
        }
    }
    // A temporary file has mode 0600 from the start.
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(value)?)?;
    file.persist(path)?;
    Ok(())
}

impl CacheEntry {
    /// The entry for `name` on the cluster at `server`.
    pub fn new(folder: &str, server: &str, name: &str) -> Self {
        let name = hex::encode(digest(&SHA256, format!("{server}\n{name}").as_bytes()));
        Self { path: dirs::cache_dir().map(|cache| cache.join("nodescope").join(folder).join(name)) }
    }

    pub fn load<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&fs::read(self.path.as_ref()?).ok()?).ok()
    }

    /// This also removes the entries of its folder that are older than `lifetime`.
    pub fn save(&self, value: &impl Serialize, lifetime: Duration) {
        let _ = self.path.as_ref().map(|path| write(path, value, lifetime));
    }
}
