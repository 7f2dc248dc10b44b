//! What a thread is doing, in words. `stacks` prints them, and `why` quotes them.

use crate::v1::{AwaitedFile, Holder, ThreadGroup, ThreadWait, WaitReason};

impl Holder {
    fn in_words(&self) -> String {
        let name = self.command();
        let place = self.owner.as_ref().map(|owner| format!(" of pod {}", owner.pod_label())).unwrap_or_default();
        match (self.tid, self.pid) {
            (Some(tid), _) => format!("thread {tid} ({name})"),
            (None, Some(pid)) => format!("process {pid} ({name}){place}"),
            (None, None) => "a process outside the pod".into(),
        }
    }
}

impl AwaitedFile {
    fn in_words(&self) -> String {
        let descriptor = self.fd.map(|fd| format!("fd {fd} ")).unwrap_or_default();
        let peer = self.peer_name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let other_end = self.other_end.as_ref().map(|holder| format!(" to {}", holder.in_words())).unwrap_or_default();
        format!("{descriptor}{}{peer}{other_end}", self.name)
    }
}

impl ThreadWait {
    fn in_words(&self) -> String {
        let mut files = Vec::from_iter(self.files.iter().map(AwaitedFile::in_words));
        files.extend((self.more_files > 0).then(|| format!("and {} more", self.more_files)));
        let files = files.join(", ");
        let call = self.call.as_ref().map(|call| format!(" in {call}")).unwrap_or_default();
        match (self.reason(), self.holder.as_ref().map(Holder::in_words)) {
            (WaitReason::Stopped, Some(debugger)) => format!("stopped by its debugger, {debugger}"),
            (WaitReason::Stopped, None) => "stopped".into(),
            (WaitReason::Lock, Some(holder)) if files.is_empty() => format!("waiting for a lock that {holder} holds"),
            (WaitReason::Lock, Some(holder)) => format!("waiting{call} for a lock on {files}, which {holder} holds"),
            (WaitReason::Lock, None) if files.is_empty() => format!("waiting{call} for a lock or a condition"),
            (WaitReason::Child, child) => format!("waiting{call} for {}", child.unwrap_or("a child".into())),
            _ if !files.is_empty() => format!("waiting{call} on {files}"),
            (WaitReason::Sleep, _) => format!("sleeping{call}"),
            (WaitReason::Disk, _) => format!("waiting{call} for a disk"),
            _ => format!("waiting{call}"),
        }
    }
}

impl ThreadGroup {
    /// As in `running`, or `waiting in read on fd 3 /data/queue`.
    pub fn activity(&self) -> String {
        let words = self.wait.as_ref().map_or("running".into(), ThreadWait::in_words);
        if self.state == "D" { words + ", in state D" } else { words }
    }

    pub fn is_deadlocked(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.deadlocked)
    }
}
