//! Finds the audit log of the API server on this node, and its rotated files.

use std::{
    fs::{self, File},
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use rustix::fs::{Dir, Mode, OFlags, ResolveFlags};

use crate::{
    fault::{Attempt, Kind, Result},
    node::{Host, Inventory, Placement, process},
};

/// Any pod can name its process kube-apiserver, and virtual clusters run real ones. Only these namespaces are believed.
const CONTROL_PLANE_NAMESPACES: &[&str] = &["kube-system", "openshift-kube-apiserver"];
const FLAG: &str = "audit-log-path";
const USE_PATH: &str = "give the log's path on the node with --path";

/// A log's path, and the root that it is spelled from: an API server in a container has mounts of its own.
pub struct Log {
    root: OwnedFd,
    path: PathBuf,
}

/// `None` if this is not an API server's command line. Otherwise its log's path, if it has one.
fn log_flag(arguments: &[&str]) -> Option<Option<String>> {
    let program = arguments.first()?.rsplit('/').next()?;
    let is_server = match program {
        "kube-apiserver" | "kubelite" => true,
        "hyperkube" => arguments.get(1).is_some_and(|part| part.ends_with("apiserver")),
        // k3s rewrites its command line as one word.
        _ => program == "k3s server" || (program == "k3s" && arguments.get(1) == Some(&"server")),
    };
    let value = |(index, argument): (usize, &&str)| {
        let rest = argument.trim_start_matches("--kube-apiserver-arg=").trim_start_matches('-').strip_prefix(FLAG)?;
        if rest.is_empty() { arguments.get(index + 1).copied() } else { rest.strip_prefix('=') }.map(String::from)
    };
    is_server.then(|| arguments.iter().enumerate().rev().find_map(value).filter(|path| !path.is_empty()))
}

/// Whether `name` is an older file of the log `current`: as the API server rotates it, or as logrotate does.
fn is_rotation_of(current: &str, name: &str) -> bool {
    let name = name.strip_suffix(".gz").unwrap_or(name);
    let (stem, extension) = current.split_at(current.rfind('.').unwrap_or(current.len()));
    let is_stamp = |text: &str| {
        text.starts_with(['-', '.'])
            && text.len() > 1
            && text.bytes().all(|byte| byte.is_ascii_digit() || b"-.T".contains(&byte))
    };
    name.strip_prefix(stem).and_then(|rest| rest.strip_suffix(extension)).is_some_and(is_stamp)
        || name.strip_prefix(current).is_some_and(is_stamp)
}

impl Log {
    fn under(root: &Path, path: PathBuf) -> Result<Self> {
        let root =
            rustix::fs::open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).attempting("open the log's root")?;
        Ok(Self { root, path })
    }

    pub fn at(host: &Host, path: &str) -> Result<Self> {
        if !path.starts_with('/') {
            return Err(Kind::Invalid.because(format!("{path:?} is not an absolute path")));
        }
        Self::under(host.root(), path.into())
    }

    pub fn find(inventory: &Inventory) -> Result<Self> {
        let is_trusted = |pid| match Placement::of(pid) {
            Some(placement) => CONTROL_PLANE_NAMESPACES.contains(&&*inventory.owner(&placement).namespace),
            None => true,
        };
        let servers = process::pids()?.into_iter().filter_map(|pid| {
            // Reading a command line can hang on a stuck process, and its short name cannot.
            let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
            ["kube-apiserver", "kubelite", "hyperkube", "k3s"].iter().find(|known| name.starts_with(**known))?;
            let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
            let flag = log_flag(&String::from_utf8_lossy(&line).split('\0').map(str::trim_end).collect::<Vec<_>>())?;
            is_trusted(pid).then_some((pid, flag))
        });
        match servers.min_by_key(|(pid, flag)| (flag.is_none(), *pid)) {
            None => Err(Kind::NotFound.because("no API server runs on the node").hint(format!("pick another with --node, or {USE_PATH}"))),
            Some((_, None)) => Err(Kind::Unsuitable
                .because("the API server's command line has no --audit-log-path")
                .hint(format!("turn auditing on with that flag and --audit-policy-file; if a configuration file sets them, {USE_PATH}"))),
            Some((_, Some(path))) if path == "-" => Err(Kind::Unsuitable
                .because("the API server writes its audit log to standard output")
                .hint("pipe it in: kubectl -n kube-system logs API_SERVER_POD | nodescope who-deleted KIND/NAME --log -")),
            Some((pid, Some(path))) => {
                let folder = fs::read_link(format!("/proc/{pid}/cwd")).attempting("find the API server's working folder")?;
                Self::under(Path::new(&format!("/proc/{pid}/root")), folder.join(path))
            }
        }
    }

    /// Links resolve inside the root, and nothing but a file or a folder is really opened.
    fn open_any(&self, path: &Path) -> io::Result<File> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let handle = match rustix::fs::openat2(&self.root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
            // Before Linux 5.6.
            Err(rustix::io::Errno::NOSYS) => {
                rustix::fs::open(Host::MountedAt(own_path(&self.root)).path(path), flags, Mode::empty())
            }
            other => other,
        }?;
        let kind = fs::metadata(own_path(&handle))?;
        if kind.is_file() || kind.is_dir() {
            File::open(own_path(&handle))
        } else {
            Err(io::Error::other("it is not a regular file"))
        }
    }

    /// The file and its size. `None` if it was rotated away since it was listed.
    pub fn open(&self, path: &Path) -> Result<Option<(File, u64)>> {
        match self.open_any(path).and_then(|file| Ok((file.metadata()?, file))) {
            Ok((kind, file)) if kind.is_file() => Ok(Some((file, kind.len()))),
            Ok(_) => Err(Kind::Invalid
                .because(format!("{} is a folder", path.display()))
                .hint("give the path of the log in it")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).attempting(format_args!("open {}", path.display())),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn rotated(&self) -> Result<Vec<PathBuf>> {
        let (Some(folder), Some(current)) = (self.path.parent(), self.path.file_name()) else { return Ok(Vec::new()) };
        let entries = match self.open_any(folder).and_then(|folder| Ok(Dir::new(folder)?)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.attempting(format_args!("list {}", folder.display()))?,
        };
        let names = entries.filter_map(|entry| Some(entry.ok()?.file_name().to_str().ok()?.to_string()));
        let mut paths: Vec<_> = names
            .filter(|name| is_rotation_of(&current.to_string_lossy(), name))
            .map(|name| folder.join(name))
            .collect();
        paths.sort();
        Ok(paths)
    }
}

fn own_path(descriptor: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(descriptor)).into()
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn the_flag_is_found_however_it_is_spelled() {
        let flag = |line: &str| log_flag(&line.split(' ').collect::<Vec<_>>());
        for line in [
            "/usr/local/bin/kube-apiserver --audit-log-path=/a.log",
            "kube-apiserver --audit-log-path /old.log --audit-log-path /a.log --audit-log-maxage 3",
            "k3s server --kube-apiserver-arg=audit-log-path=/a.log",
            "k3s server --kube-apiserver-arg audit-log-path=/a.log",
        ] {
            assert_eq!(flag(line), Some(Some("/a.log".into())), "{line}");
        }
        assert_eq!(flag("kube-apiserver --secure-port 6443"), Some(None));
        assert_eq!(flag("grep kube-apiserver --audit-log-path=/a.log"), None);
    }

    #[test]
    fn only_rotations_of_the_log_are_taken_from_its_folder() {
        for name in [
            "audit-2019-04-09T00-12-19.834.log",
            "audit-2019-04-09T00-12-19.834.log.gz",
            "audit.log.1",
            "audit.log-20190409.gz",
        ] {
            assert!(is_rotation_of("audit.log", name), "{name}");
        }
        for name in ["audit.log", "audit-policy.log", "audit.log.bak", "kube-audit.log", "audit-.yaml"] {
            assert!(!is_rotation_of("audit.log", name), "{name}");
        }
    }

    #[test]
    fn fuzz_command_lines() {
        fuzz([
            "kube-apiserver --audit-log-path /a.log",
            "k3s server --kube-apiserver-arg=audit-log-path=a",
            "a.log a-2019T1.log.gz",
        ])
        .text(|line| {
            let words = Vec::from_iter(line.split(' '));
            assert!(log_flag(&words).flatten().is_none_or(|path| line.contains(FLAG) && line.contains(&path)));
            let (current, other) = line.split_once(' ').unwrap_or_default();
            assert!(!is_rotation_of(current, other) || other.len() > current.len());
        });
    }
}
