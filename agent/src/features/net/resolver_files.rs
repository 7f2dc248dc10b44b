//! The resolv.conf and the hosts file that a program in the target would read.

use nodescope_proto::v1::ResolverConfig;

use crate::{
    error::Result,
    linux::{proc_handle::ProcHandle, root::Root},
    pods::{kubelet_files::KUBELET_ROOTS, view::TargetView},
};

const MAX_HOSTS_BYTES: u64 = 1 << 20;
const MAX_RESOLVER_BYTES: u64 = 16 << 10;

/// Only settings are kept, so a link from resolv.conf to some other file shows nothing of it.
pub fn parse_resolver(file: &str) -> ResolverConfig {
    let mut config = ResolverConfig::default();
    for line in file.lines() {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with(['#', ';'])).map(String::from);
        match words.next().as_deref() {
            Some("nameserver") => config.nameservers.extend(words.next()),
            Some("search" | "domain") => config.search = words.collect(),
            Some("options") => config.options.extend(words),
            _ => {}
        }
    }
    config
}

pub fn config(view: &TargetView) -> Result<Option<ResolverConfig>> {
    Ok(read_own(view, "/etc/resolv.conf", MAX_RESOLVER_BYTES)?.map(|file| parse_resolver(&file)))
}

/// The text of a resolv.conf with these settings.
pub fn resolver_text(ResolverConfig { nameservers, search, options }: &ResolverConfig) -> String {
    let servers = nameservers.iter().map(|server| format!("nameserver {server}\n"));
    let lists = [("search", search), ("options", options)].into_iter().filter(|(_, words)| !words.is_empty());
    servers.chain(lists.map(|(key, words)| format!("{key} {}\n", words.join(" ")))).collect()
}

/// The start of a file of the node, or of the first container in view that has it.
fn read_own(view: &TargetView, path: &str, limit: u64) -> Result<Option<String>> {
    let read = |(pid, root): (u32, Root)| root.read_start(pid, path, limit).ok()?;
    if view.pod.is_none() {
        return Ok(Root::of_node(&view.host).ok().and_then(|root| read((0, root))));
    }
    // The pause process is the oldest, and may have no such file.
    let mut main_processes = view.main_processes()?;
    main_processes.sort_by_key(|main_process| view.owner(main_process).is_none_or(|owner| owner.container.is_empty()));
    // While a container is being created, its first process still has the node's root.
    let nodes_root = view.host_process()?.root();
    let own_root = |main_process: &ProcHandle| {
        main_process.root().filter(|root| nodes_root.as_ref().is_none_or(|node| !root.is_same(node)))
    };
    Ok(main_processes
        .iter()
        .filter_map(|main_process| Some((main_process.pid, own_root(main_process)?)))
        .find_map(read))
}

/// While no container runs, a pod has the one that the kubelet would give it.
pub fn hosts(view: &TargetView) -> Result<String> {
    let kubelets = || {
        let pod = view.inventory.matching(view.pod.as_ref()?).ok()?.pop()?;
        KUBELET_ROOTS.iter().find_map(|root| {
            let path = format!("{root}/pods/{}/etc-hosts", pod.uid);
            Root::of_node(&view.host).ok()?.read_start(0, &path, MAX_HOSTS_BYTES).ok()?
        })
    };
    Ok(read_own(view, "/etc/hosts", MAX_HOSTS_BYTES)?.or_else(kubelets).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_resolvers_settings_are_kept() {
        let file =
            "# c\r\nnameserver\t10.0.0.1 # x\r\nsearch old\nsearch a b\noptions ndots:5\ntoken secret\nnameserver";
        let ResolverConfig { nameservers, search, options } = parse_resolver(file);
        assert_eq!([nameservers, search, options].map(|words| words.join(" ")), ["10.0.0.1", "a b", "ndots:5"]);
    }
}
