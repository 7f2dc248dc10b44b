//! Turns the kernel's records into events, each with its pod and only what the caller may see.
//!
//! This runs on a thread that may block.

use std::{collections::HashMap, sync::Arc};

use nodescope_proto::{
    mask::Masker,
    v1::{
        Owner, ParentProcess, SenderKind, SignalSender, SnoopEvent, SnoopResponse, SyscallCount, snoop_event::Detail,
    },
};

use super::{
    calls, flows,
    networks::Networks,
    owners::{Membership, Owners, Verdict},
    processes,
    secrets::Secrets,
};
use crate::{
    access::sessions::session::Session,
    error::Result,
    linux::{
        bpf::{
            records::{Header, OomRecord, Parent, Record, SignalOrigin, SignalRecord},
            tracer::Subscription,
        },
        users,
    },
};

pub struct Decoder {
    pub subscription: Arc<Subscription>,
    pub networks: Arc<Networks>,
    owners: Owners,
    secrets: Secrets,
    is_for_pod: bool,
    user_names: HashMap<u32, String>,
    /// What turns the kernel programs' times into the wall clock's.
    pub clock_offset: u64,
    /// What has been decoded and not yet taken.
    pub message: SnoopResponse,
}

/// Whose event it is.
struct Subject {
    /// `None` if only the network tells.
    membership: Option<Arc<Membership>>,
    pod: Option<Owner>,
}

impl Decoder {
    /// `pod_uid` is `None` if the target is the node.
    pub fn new(
        session: &Arc<Session>,
        subscription: &Arc<Subscription>,
        networks: Arc<Networks>,
        pod_uid: Option<String>,
        reveal: bool,
    ) -> Self {
        let accounts = if pod_uid.is_none() { users::accounts(&session.node().host) } else { Vec::new() };
        Self {
            subscription: subscription.clone(),
            networks,
            is_for_pod: pod_uid.is_some(),
            owners: Owners::new(session.clone(), subscription.clone(), pod_uid),
            secrets: Secrets::new(session.node().clone(), reveal),
            user_names: accounts.into_iter().rev().map(|account| (account.uid, account.name)).collect(),
            clock_offset: 0,
            message: SnoopResponse::default(),
        }
    }

    fn owner_index(&mut self, owner: Option<&Owner>) -> Option<u32> {
        let (owner, owners) = (owner?, &mut self.message.owners);
        let is_same = |known: &Owner| known.container_id == owner.container_id && known.pod_uid == owner.pod_uid;
        let index = owners.iter().rposition(is_same).unwrap_or_else(|| {
            owners.push(owner.clone());
            owners.len() - 1
        });
        Some(index as u32)
    }

    fn pod_by_network(&self, header: &Header, record: &Record) -> Option<Owner> {
        match record {
            Record::Drop(drop) if drop.network == self.networks.of_node => {
                let addresses = [drop.source.ip(), drop.destination.ip()].into_iter().flatten();
                addresses.into_iter().find_map(|address| self.networks.owner_of_address(address, header.time))
            }
            Record::Drop(drop) if drop.network == 0 => {
                self.networks.owner_of_address(drop.destination.ip()?, header.time)
            }
            Record::Drop(drop) => self.networks.owner_of(drop.network, header.time),
            Record::Tcp(tcp) => self.networks.owner_of(tcp.network, header.time),
            _ => None,
        }
    }

    /// `None` if the event is not to be shown. Unless it is surely not the target's, it is then counted as lost.
    fn subject(&mut self, header: &Header, record: &Record) -> Result<Option<Subject>> {
        let has_process = header.process.pid != 0;
        match has_process.then(|| self.owners.judge(header.process.cgroup)).transpose()? {
            Some(Verdict::Target(membership)) => return Ok(Some(Subject { membership: Some(membership), pod: None })),
            Some(Verdict::OtherContainer) => return Ok(None),
            // A process of the node may open a socket in the pod's network. The event is the pod's, and its process not.
            Some(Verdict::Outside | Verdict::Unknown) | None => {}
        }
        let pod = self.pod_by_network(header, record);
        let is_of_node = !self.is_for_pod && matches!(record, Record::Tcp(_) | Record::Drop(_));
        if pod.is_none() && !is_of_node {
            self.message.lost += 1;
            return Ok(None);
        }
        Ok(Some(Subject { membership: None, pod }))
    }

    fn parent(&mut self, parent: &Parent) -> Option<ParentProcess> {
        processes::parent(parent).filter(|_| parent.is_in_same_cgroup != 0 || self.owners.may_see_node())
    }

    fn sender(&mut self, record: &SignalRecord) -> SignalSender {
        if record.origin() != SignalOrigin::Process {
            return processes::kernel_sender();
        }
        let membership = (record.sender.pid != 0).then(|| self.owners.membership(record.sender.cgroup)).flatten();
        let Some(membership) = membership.filter(|membership| self.owners.may_see(membership)) else {
            let kind = if self.owners.may_see_node() { SenderKind::Unknown } else { SenderKind::Outside };
            return SignalSender { kind: kind.into(), ..Default::default() };
        };
        SignalSender {
            kind: SenderKind::Process.into(),
            pid: Some(record.sender.pid),
            command: Some(processes::command(&record.sender.command)),
            uid: Some(record.sender.uid),
            owner: membership.owner.clone(),
            service: membership.service.clone(),
            parent: self.parent(&record.sender_parent),
        }
    }

    /// For an event that a process always has.
    fn process_detail(&mut self, header: &Header, record: &Record, membership: &Membership) -> Option<Detail> {
        let process = &header.process;
        let since = self.subscription.since;
        let user = || self.user_names.get(&process.uid).filter(|_| membership.pod_ids.is_none()).cloned();
        Some(match record {
            Record::Exec(exec) => {
                let user = user();
                let masker = exec.arguments_and_environment.and_then(|(_, environment)| {
                    self.secrets.for_arguments(process, &exec.parent, environment, membership)
                });
                let mut event = processes::exec(exec, masker.as_ref());
                (event.parent, event.user) = (self.parent(&exec.parent), user);
                Detail::Exec(event)
            }
            Record::FailedExec(call) => {
                let user = user();
                let mut event = calls::failed_exec(call, &self.secrets.for_path(process, membership));
                event.user = user;
                Detail::Exec(event)
            }
            Record::Exit(exit) => {
                let command = processes::command(&process.command);
                if command.starts_with("runc:[") || command == "crun" {
                    let masker = self.secrets.for_path(process, membership);
                    let cause = self.owners.why_it_did_not_start(membership);
                    self.message.notices.extend(cause.map(|cause| masker.text(&cause).into_owned()));
                }
                let mut event = processes::exit(exit);
                event.parent = self.parent(&exit.parent);
                Detail::Exit(event)
            }
            Record::Signal(signal) => Detail::Signal(processes::signal(signal, self.sender(signal))),
            Record::File(call) => Detail::File(calls::file(call, since, &self.secrets.for_path(process, membership))?),
            Record::Syscall(call) if calls::has_text(call) => {
                Detail::Syscall(calls::syscall(call, since, &self.secrets.for_path(process, membership)))
            }
            Record::Syscall(call) => Detail::Syscall(calls::syscall(call, since, &Masker::default())),
            Record::OomVictim(_) | Record::Tcp(_) | Record::Drop(_) => return None,
        })
    }

    fn mark_oom_kill(&mut self, mark: &OomRecord) {
        let of_victim =
            |event: &&mut SnoopEvent| event.process.as_ref().is_some_and(|it| it.pid == mark.header.process.pid);
        let kill = self.message.events.iter_mut().rev().filter(of_victim).find_map(|event| match &mut event.detail {
            Some(Detail::Signal(signal)) if signal.sender.as_ref()?.kind() == SenderKind::Kernel => Some(signal),
            _ => None,
        });
        if let Some(kill) = kill {
            let cgroup = self.subscription.cgroup_path(mark.header.process.cgroup).unwrap_or_default();
            kill.reason = Some(processes::oom_reason(mark, &cgroup));
        }
    }

    pub fn add(&mut self, header: &Header, record: &Record) -> Result<()> {
        if let Record::OomVictim(mark) = record {
            self.mark_oom_kill(mark);
            return Ok(());
        }
        let Some(Subject { membership, pod }) = self.subject(header, record)? else { return Ok(()) };
        let detail = match record {
            Record::Tcp(tcp) => flows::tcp(tcp).map(Detail::Tcp),
            Record::Drop(drop) => {
                Some(Detail::Drop(flows::drop(drop, self.subscription.drop_reason(drop.reason), self.networks.of_node)))
            }
            _ => membership.as_ref().and_then(|membership| self.process_detail(header, record, membership)),
        };
        if detail.is_none() {
            self.message.lost += 1;
            return Ok(());
        }
        let owner = membership.as_ref().map_or(pod.as_ref(), |membership| membership.owner.as_ref());
        let is_in_container = owner.is_some_and(|owner| !owner.container_id.is_empty());
        let event = SnoopEvent {
            time: header.time.wrapping_add(self.clock_offset),
            owner: self.owner_index(owner),
            process: membership.is_some().then(|| processes::process(&header.process, is_in_container)),
            error: (header.error != 0).then(|| calls::error_name(header.error)),
            detail,
        };
        self.message.events.push(event);
        Ok(())
    }

    pub fn add_counts(&mut self) -> Result<()> {
        for (key, summary) in self.subscription.take_counts()? {
            let membership = match self.owners.judge(key.cgroup)? {
                Verdict::Target(membership) => membership,
                Verdict::OtherContainer => continue,
                Verdict::Outside | Verdict::Unknown => {
                    self.message.lost += summary.count;
                    continue;
                }
            };
            let count = SyscallCount {
                owner: self.owner_index(membership.owner.as_ref()),
                name: calls::name_in_summary(key.number.into(), key.is_32_bit != 0),
                bits: processes::bits(key.is_32_bit != 0),
                count: summary.count,
                errors: summary.errors,
                timed: summary.timed,
                total_nanoseconds: summary.total_time,
                longest_nanoseconds: summary.longest_time,
            };
            self.message.counts.push(count);
        }
        Ok(())
    }
}
