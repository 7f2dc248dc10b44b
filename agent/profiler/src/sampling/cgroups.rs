//! The cgroups that are sampled. A sample has its cgroup's id, which is the inode number of its folder.

use std::{collections::HashMap, fs, os::unix::fs::MetadataExt, path::PathBuf, rc::Rc};

use crate::target::folder::cgroup_members;

/// A container can make cgroups below its own.
const MAX_CGROUPS: usize = 50_000;

pub struct Cgroups {
    pub top: PathBuf,
    /// If there are any, only the cgroups whose paths have one of these count.
    marks: Vec<String>,
    /// `None` for one that had gone before it was looked for.
    folders: HashMap<u64, Option<Rc<PathBuf>>>,
}

impl Cgroups {
    pub fn below(top: PathBuf, marks: &[String]) -> Self {
        let mut cgroups = Self { top, marks: marks.into(), folders: HashMap::new() };
        cgroups.walk();
        cgroups
    }

    fn walk(&mut self) {
        if self.folders.len() >= MAX_CGROUPS {
            self.folders.clear();
        }
        // Level by level, so that the limit leaves out only the deepest.
        let mut folders = std::collections::VecDeque::from([self.top.clone()]);
        while let Some(folder) = folders.pop_front().filter(|_| self.folders.len() < MAX_CGROUPS) {
            let Ok(id) = folder.metadata().map(|folder| folder.ino()) else { continue };
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            folders.extend(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
            self.folders.insert(id, Some(Rc::new(folder)));
        }
    }

    pub fn folder(&mut self, id: u64) -> Option<Rc<PathBuf>> {
        if !self.folders.contains_key(&id) {
            self.walk();
        }
        self.folders.entry(id).or_default().clone()
    }

    pub fn counts(&self, folder: &std::path::Path) -> bool {
        self.marks.is_empty() || self.marks.iter().any(|mark| folder.to_string_lossy().contains(mark))
    }

    /// Each process, with its cgroup's folder.
    pub fn processes(&self) -> Vec<(u32, Rc<PathBuf>)> {
        let of =
            |folder: &Rc<PathBuf>| Vec::from_iter(cgroup_members(folder).into_iter().map(|pid| (pid, folder.clone())));
        self.folders.values().flatten().filter(|folder| self.counts(folder)).flat_map(of).collect()
    }
}
