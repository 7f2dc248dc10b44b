//! What a copy in a container must keep to, beside its path: the folder of a claim, and the volumes that are gone.
//!
//! This guards against a mistake, and is no barrier: whoever copies may also run commands there.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{pattern, sys};

#[derive(Default)]
pub struct Bounds {
    pub claim_folder: Option<PathBuf>,
    /// What is at these paths now is not what the container saw.
    pub lost_volumes: Vec<PathBuf>,
}

/// The path with no links in it, as far as it exists.
fn real(path: &Path) -> PathBuf {
    let resolve =
        |start: &Path| Some(Path::new(".").join(start).canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.into())
}

fn taken_down(volume: &Path) -> String {
    format!("the kubelet has taken down the volume at {}", volume.display())
}

impl Bounds {
    /// Splits a path into what is never a pattern, and what may be one.
    pub fn split<'a>(&'a self, path: &'a Path) -> (&'a Path, &'a Path) {
        let inside = self.claim_folder.as_deref().and_then(|folder| Some((folder, path.strip_prefix(folder).ok()?)));
        inside.unwrap_or((Path::new(""), path))
    }

    /// Fails if the path leads out of the claim, or into a lost volume.
    pub fn check(&self, path: &Path) -> io::Result<()> {
        if self.claim_folder.as_ref().is_some_and(|folder| !real(path).starts_with(real(folder))) {
            return Err(io::Error::other(format!("{} leads out of the claim", self.split(path).1.display())));
        }
        match self.lost_volumes.iter().find(|volume| real(path).starts_with(real(volume))) {
            Some(volume) => {
                let hint = "if it was a claim, its files are at pvc/NAME:PATH, with --mount";
                Err(io::Error::other(format!("{}; {hint}", taken_down(volume))))
            }
            None => Ok(()),
        }
    }

    /// Names each lost volume that lies in one of the `sources`, or in which the pattern `asked` could have matched.
    pub fn lost_in(&self, asked: &Path, sources: &[PathBuf]) -> Vec<String> {
        let wanted = Vec::from_iter(sources.iter().filter(|_| !self.lost_volumes.is_empty()).map(|path| real(path)));
        let could_match = |volume: &Path| {
            pattern::has_wildcard(asked.as_os_str())
                && real(asked).iter().zip(volume).all(|(part, name)| sys::matches_pattern(part, name))
        };
        let is_missed = |volume: &&PathBuf| {
            let volume = real(volume);
            could_match(&volume) || wanted.iter().any(|source| volume.starts_with(source))
        };
        self.lost_volumes.iter().filter(is_missed).map(|volume| taken_down(volume)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn no_link_or_pattern_gets_round_a_bound() {
        let top = tempfile::tempdir().unwrap();
        let at = |path: &str| top.path().join(path);
        fs::create_dir_all(at("claim/lost")).unwrap();
        symlink("lost", at("claim/link")).unwrap();
        symlink("/etc", at("claim/out")).unwrap();
        let bounds = Bounds { claim_folder: Some(at("claim")), lost_volumes: vec![at("claim/lost")] };
        let refusal = |path| bounds.check(&at(path)).err().map(|error| error.to_string()).unwrap_or_default();
        assert_eq!([refusal("claim/."), refusal("claim/new/file")], ["", ""]);
        assert!(["claim/../x", "claim/out/new"].iter().all(|path| refusal(path).ends_with("out of the claim")));
        assert!(["claim/link", "claim/lost/*"].iter().all(|path| refusal(path).contains("taken down")));
        let missed = |asked, source| bounds.lost_in(&at(asked), &[at(source)]).len();
        assert_eq!(
            [missed("claim", "claim"), missed("claim/*/log", "claim/a"), missed("claim/a*", "claim/a")],
            [1, 1, 0]
        );
    }
}
