//! What a container finds in a ConfigMap's or a Secret's volume, worked out from the API objects.
//!
//! The kubelet removes the volumes of a pod that has ended, so the agent cannot look there.

use std::path::Path;

use nodescope_proto::v1::{FileFacts, PathEvidence, PathRole, ProgramFormat};

use super::pod::Container;
use crate::text::near_misses;

const FILE: u32 = 0o100_000;
const FOLDER: u32 = 0o040_755;

impl Container<'_> {
    /// Root owns such a file. The pod's fsGroup becomes its group, and may read it.
    fn declared_facts(&self, path: &str, mode: u32) -> FileFacts {
        let fs_group = self.pod.spec.security_context.fs_group;
        let (gid, mode) = fs_group.map_or((0, mode), |group| (group as u32, mode | 0o440));
        let allowed = self.setup().map(|setup| match () {
            () if setup.uid == 0 => mode >> 6 & 7,
            () if setup.groups.contains(&gid) => mode >> 3 & 7,
            () => mode & 7,
        });
        FileFacts { path: path.into(), mode, gid, allowed, ..Default::default() }
    }

    /// Empty unless the path is directly in such a volume, whose keys are known. A program may have a second item.
    pub fn declared_file(&self, path: &str, role: PathRole) -> Vec<PathEvidence> {
        let look_up = || {
            let mount = self.mount_of(path).filter(|mount| mount.sub_path.is_empty())?;
            let (source, folder) = (self.source_of(mount)?, mount.mount_path.trim_end_matches('/'));
            let name =
                Path::new(path).strip_prefix(folder).ok()?.to_str().filter(|it| !it.is_empty() && !it.contains('/'))?;
            let items = &source.reference.items;
            let names = if items.is_empty() { source.keys()? } else { items.iter().map(|item| &*item.path).collect() };
            let base = PathEvidence {
                path: path.into(),
                role: role.into(),
                mount: folder.into(),
                read_only: true,
                ..Default::default()
            };
            if !names.iter().any(|other| Path::new(other).starts_with(name)) {
                let similar = near_misses(name, names.clone()).iter().map(|near| format!("{folder}/{near}")).collect();
                let (found, neighbours) =
                    (Some(self.declared_facts(folder, FOLDER)), names.into_iter().map(Into::into).collect());
                return Some(vec![PathEvidence { found, missing: name.into(), similar, neighbours, ..base }]);
            }
            let item = items.iter().find(|item| item.path == name);
            let mode = item.and_then(|item| item.mode).or(source.reference.default_mode).unwrap_or(0o644);
            let content = source.value(item.map_or(name, |item| &item.key));
            let mut file = PathEvidence {
                found: Some(FileFacts { is_empty: content == Some(""), ..self.declared_facts(path, FILE | mode) }),
                ..base
            };
            let first_line = content.filter(|_| role == PathRole::Program).and_then(|text| text.split('\n').next());
            file.set_format(match first_line {
                Some(line) if line.starts_with("#!") => ProgramFormat::Runnable,
                Some(line) if line.starts_with("\u{feff}#!") => ProgramFormat::ByteOrderMark,
                Some(_) => ProgramFormat::Other,
                None => ProgramFormat::Unspecified,
            });
            let with_cr = first_line
                .and_then(|line| line.strip_prefix("#!"))
                .filter(|it| it.ends_with('\r') && !it.trim().contains(' '));
            let interpreter = with_cr.map(|it| PathEvidence {
                path: it.trim_start().into(),
                role: PathRole::Interpreter.into(),
                ..Default::default()
            });
            Some([file].into_iter().chain(interpreter).collect())
        };
        look_up().unwrap_or_default()
    }
}
