//! Describes what a container finds at some paths. Everything here may block.

use std::{
    ffi::OsStr,
    io,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use nix::{
    libc::{S_IFMT, S_IFREG},
    sys::statvfs::{FsFlags, fstatvfs},
};
use nodescope_proto::{
    json::from_bytes,
    mask::Masker,
    similar::is_near_miss,
    v1::{ExamineFilesRequest, FileFacts, PathEvidence, PathRole, ProgramFormat},
};

use super::program_format;
use crate::{
    linux::{host::Host, root, root::Root},
    pods::{
        container_config::{ContainerConfig, Oci},
        container_tree::{ContainerTree, Entry, Walk},
    },
};

const MAX_SIMILAR: usize = 3;
const MAX_NEIGHBOURS: usize = 8;
/// As deep as the kernel follows one interpreter to the next.
const MAX_INTERPRETERS: usize = 4;
const MAY_READ: u32 = 4;
const MAY_RUN: u32 = 1;

struct Examiner<'a> {
    tree: ContainerTree<'a>,
    oci: &'a Oci,
    masker: Masker,
}

/// The kubelet keeps a ConfigMap's or a Secret's files in folders of its own, behind links.
fn is_kubelets(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b"..")
}

impl Examiner<'_> {
    fn shown(&self, path: impl AsRef<Path>) -> String {
        let path = PathBuf::from_iter(path.as_ref().iter().filter(|name| !is_kubelets(name) || *name == ".."));
        from_bytes(&self.masker.path(path.as_os_str().as_bytes()))
    }

    fn allowed(&self, entry: &Entry) -> Option<u32> {
        let (user, mode) = (&self.oci.process.user, entry.stat.st_mode);
        let overrides =
            user.uid == 0 && self.oci.process.capabilities.bounding.iter().any(|it| it == "CAP_DAC_OVERRIDE");
        let is_in_group = user.gid == entry.stat.st_gid || user.additional_gids.contains(&entry.stat.st_gid);
        self.oci.linux.uid_mappings.is_empty().then(|| match () {
            () if overrides => 6 | u32::from(entry.is_folder() || mode & 0o111 != 0),
            () if user.uid == entry.stat.st_uid => mode >> 6 & 7,
            () if is_in_group => mode >> 3 & 7,
            () => mode & 7,
        })
    }

    fn facts(&self, entry: &Entry) -> FileFacts {
        let stat = &entry.stat;
        FileFacts {
            path: self.shown(&entry.path),
            mode: stat.st_mode,
            uid: stat.st_uid,
            gid: stat.st_gid,
            is_empty: stat.st_mode & S_IFMT == S_IFREG && stat.st_size == 0,
            allowed: self.allowed(entry),
        }
    }

    fn is_closed(&self, folder: &Entry) -> bool {
        folder.is_folder() && self.allowed(folder).is_some_and(|allowed| allowed & MAY_RUN == 0)
    }

    /// Whether the path exists, and the container could tell.
    fn can_find(&self, path: &Path) -> bool {
        self.tree
            .walk(path)
            .is_ok_and(|walk| walk.missing.is_none() && !walk.folders.iter().any(|it| self.is_closed(it)))
    }

    fn names_in(&self, folder: &Entry) -> impl Iterator<Item = PathBuf> {
        let may_list = self.allowed(folder).is_none_or(|allowed| allowed & MAY_READ != 0);
        folder.names().into_iter().filter(move |name| may_list && !is_kubelets(name)).map(|name| folder.path.join(name))
    }

    fn near_misses(&self, folder: &Entry, name: &OsStr) -> Vec<PathBuf> {
        let is_near = |path: &PathBuf| {
            is_near_miss(&name.to_string_lossy(), &path.file_name().unwrap_or_default().to_string_lossy())
        };
        self.names_in(folder).filter(is_near).filter(|path| self.can_find(path)).take(MAX_SIMILAR).collect()
    }

    /// Near misses of the name that is missing, and files of the wanted name in the container's volumes.
    fn similar(&self, path: &Path, walk: &Walk, missing: &OsStr) -> Vec<PathBuf> {
        let rest = PathBuf::from_iter(path.iter().skip_while(|name| *name != missing).skip(1));
        let beside =
            self.near_misses(&walk.found, missing).into_iter().map(|near| PathBuf::from_iter(near.iter().chain(&rest)));
        let name = path.file_name().unwrap_or_default();
        let volumes = self.tree.mounts().map(|mount| &mount.destination);
        let elsewhere =
            volumes.flat_map(|at| [Some(at.join(name)), (at.file_name() == Some(name)).then(|| at.clone())]);
        let below = self.names_in(&walk.found).take(MAX_NEIGHBOURS).map(|folder| folder.join(name));
        let below = below.filter(|_| walk.found.mount.is_some());
        beside.chain(elsewhere.flatten()).chain(below).filter(|path| self.can_find(path)).take(MAX_SIMILAR).collect()
    }

    fn describe(&self, asked: &Path, path: &Path, role: PathRole) -> io::Result<(PathEvidence, Walk<'_>)> {
        let walk = self.tree.walk(path)?;
        let mount = walk.found.mount;
        let disk = fstatvfs(&walk.found.handles[0])?;
        let mut evidence = PathEvidence {
            path: from_bytes(&self.masker.path(asked.as_os_str().as_bytes())),
            role: role.into(),
            found: Some(self.facts(&walk.found)),
            closed_folder: walk.folders.iter().find(|it| self.is_closed(it)).map(|it| self.facts(it)),
            mount: mount.map(|mount| self.shown(&mount.destination)).unwrap_or_default(),
            read_only: mount.map_or(self.oci.root.readonly, |mount| mount.has_option("ro"))
                || disk.flags().contains(FsFlags::ST_RDONLY),
            no_exec: mount.is_some_and(|mount| mount.has_option("noexec") || disk.flags().contains(FsFlags::ST_NOEXEC)),
            full: disk.blocks() > 0 && disk.blocks_available() == 0 || disk.files() > 0 && disk.files_available() == 0,
            ..Default::default()
        };
        // The caller learns no more than the container could.
        if let Some(closed) = &evidence.closed_folder {
            return Ok((PathEvidence { found: Some(closed.clone()), ..evidence }, walk));
        }
        if let Some(missing) = &walk.missing {
            let shown_name = |path: PathBuf| self.shown(path.file_name().unwrap_or_default());
            let link = walk.link.as_ref().filter(|(link, _)| link.file_name() == path.file_name());
            evidence.missing = self.shown(missing);
            evidence.similar = self.similar(path, &walk, missing).iter().map(|path| self.shown(path)).collect();
            evidence.similar.dedup();
            evidence.neighbours = self.names_in(&walk.found).take(MAX_NEIGHBOURS).map(shown_name).collect();
            evidence.link =
                link.map(|(link, to)| format!("{} -> {}", self.shown(link), self.shown(to))).unwrap_or_default();
            evidence.hidden_by_mount = mount.is_some_and(|mount| self.tree.without(mount).exists(path));
        }
        Ok((evidence, walk))
    }

    /// A program, and then all that it needs in order to start.
    fn add_program(&self, name: &Path, role: PathRole, items: &mut Vec<PathEvidence>, depth: usize) -> io::Result<()> {
        let process = &self.oci.process;
        let search_path = process.env.iter().rev().find_map(|variable| variable.strip_prefix("PATH="));
        let folders = Vec::from_iter(search_path.unwrap_or_default().split(':').map(|folder| process.cwd.join(folder)));
        let is_searched = !name.as_os_str().as_bytes().contains(&b'/');
        let in_folders = || folders.iter().map(|folder| folder.join(name)).filter(|_| is_searched);
        let image = self.tree.without_mounts();
        let found =
            in_folders().find(|path| self.tree.exists(path)).or_else(|| in_folders().find(|it| image.exists(it)));
        if is_searched && found.is_none() {
            let walks = folders
                .iter()
                .filter_map(|folder| self.tree.walk(folder).ok())
                .filter(|it| it.missing.is_none() && self.can_find(&it.found.path));
            let near = walks.flat_map(|walk| self.near_misses(&walk.found, name.as_os_str()));
            let usual = ["/bin", "/usr/bin", "/usr/local/bin", "/sbin", "/usr/sbin"].map(Path::new).into_iter();
            let others = usual.chain([&*process.cwd]).chain(self.tree.mounts().map(|mount| &*mount.destination));
            let off_path = others.map(|folder| folder.join(name)).filter(|path| self.can_find(path));
            let similar = off_path.chain(near).take(MAX_SIMILAR).map(|path| self.shown(path)).collect();
            let (path, missing) = (self.shown(name), self.shown(name));
            items.push(PathEvidence { path, role: role.into(), missing, similar, ..Default::default() });
            return Ok(());
        }
        let (mut evidence, walk) = self.describe(name, &found.unwrap_or(process.cwd.join(name)), role)?;
        let mut start = Vec::new();
        // Its first line is sent, so only a program is read, which the container may read too and is no Secret's.
        let is_secret = walk.found.mount.is_some_and(|mount| {
            mount.source.iter().any(|name| name == "kubernetes.io~secret" || name == "kubernetes.io~projected")
        });
        let may_be_read = !is_secret
            && evidence.closed_folder.is_none()
            && self.allowed(&walk.found).is_none_or(|allowed| allowed & MAY_READ != 0);
        let mode = walk.found.stat.st_mode;
        if walk.missing.is_none() && may_be_read && mode & S_IFMT == S_IFREG && mode & 0o111 != 0 {
            root::reopen(&walk.found.handles[0])?.take(program_format::START_BYTES).read_to_end(&mut start)?;
        }
        let (format, needed) = program_format::read(&start);
        evidence.set_format(if start.is_empty() { ProgramFormat::Unspecified } else { format });
        items.push(evidence);
        let mut needed =
            needed.into_iter().filter(|_| depth < MAX_INTERPRETERS).map(|it| Path::new(OsStr::from_bytes(it)));
        needed.try_for_each(|name| self.add_program(name, PathRole::Interpreter, items, depth + 1))
    }
}

/// Paths that cannot be looked up from outside, such as those in `/proc`, are left out.
pub fn examine(
    host: &Host,
    config: &ContainerConfig,
    layers: &[PathBuf],
    request: &ExamineFilesRequest,
) -> io::Result<Vec<PathEvidence>> {
    let (node, oci) = (Root::of_node(host)?, &config.oci);
    let masker = Masker::default().with_environment(oci.process.env.iter().map(String::as_bytes));
    let examiner = Examiner { tree: ContainerTree::open(&node, layers, &oci.mounts)?, oci, masker };
    let mut items = Vec::new();
    for name in &request.programs {
        let name = oci.process.args.first().filter(|_| name.is_empty()).unwrap_or(name);
        let _ = examiner.add_program(Path::new(name), PathRole::Program, &mut items, 0);
    }
    for path in request.paths.iter().map(Path::new) {
        let described = examiner.describe(path, &oci.process.cwd.join(path), PathRole::Unspecified);
        items.extend(described.map(|(evidence, _)| evidence));
    }
    Ok(items)
}
