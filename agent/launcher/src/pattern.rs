//! Expands a shell's pattern. The `glob` crate passes over names that are not UTF-8, and a copy must lose none.

use std::{
    ffi::OsStr,
    fs, io,
    io::ErrorKind::{NotADirectory, NotFound},
    path::{Path, PathBuf},
};

use crate::sys;

const MAX_MATCHES: usize = 100_000;

pub fn has_wildcard(text: &OsStr) -> bool {
    text.as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

/// What is not there matches nothing. What cannot be read may hold a match, and is an error.
fn if_present<T>(outcome: io::Result<T>, path: &Path) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))),
        Ok(found) => Ok(Some(found)),
    }
}

fn add_matches(folder: &Path, part: &OsStr, found: &mut Vec<PathBuf>) -> io::Result<()> {
    if !has_wildcard(part) {
        let path = folder.join(part);
        found.extend(if_present(path.symlink_metadata(), &path)?.map(|_| path));
        return Ok(());
    }
    for entry in if_present(fs::read_dir(Path::new(".").join(folder)), folder)?.into_iter().flatten() {
        let name = entry?.file_name();
        found.extend(sys::matches_pattern(part, &name).then(|| folder.join(name)));
        if found.len() > MAX_MATCHES {
            return Err(io::Error::other(format!("more than {MAX_MATCHES} paths match: copy their folder")));
        }
    }
    Ok(())
}

/// The paths in `folder` that match, sorted.
pub fn expand(folder: &Path, pattern: &Path, only_folders: bool) -> io::Result<Vec<PathBuf>> {
    let mut paths = vec![folder.to_owned()];
    for part in pattern {
        for folder in std::mem::take(&mut paths) {
            add_matches(&folder, part, &mut paths)?;
        }
    }
    paths.retain(|path| !only_folders || path.is_dir());
    paths.sort();
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use std::{os::unix::ffi::OsStrExt, process::Command};

    use super::*;

    #[test]
    fn a_pattern_matches_what_it_does_in_a_shell() {
        let top = tempfile::tempdir().unwrap();
        for file in [&b"a/1.log"[..], b"a/.2.log", b"a/\xff.log", b"b/1.log", b"b/c/3.txt", b"file"] {
            let path = top.path().join(OsStr::from_bytes(file));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        for pattern in ["a/*.log", "*/1.log", "[!a]/*", "a/.*.log", "?/*/?.txt", "*"] {
            let script = format!("LC_ALL=C; printf '%s\\n' {}", top.path().join(pattern).display());
            let lines = expand(top.path(), pattern.as_ref(), false)
                .unwrap()
                .into_iter()
                .map(|path| [path.as_os_str().as_bytes(), b"\n"].concat());
            assert_eq!(
                Vec::from_iter(lines.flatten()),
                Command::new("sh").args(["-c", &script]).output().unwrap().stdout
            );
        }
        assert_eq!(expand(top.path(), "f*".as_ref(), true).unwrap(), [] as [PathBuf; 0]);
    }
}
