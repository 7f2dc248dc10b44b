//! Reads the use of the whole machine, in the form of a cgroup's counters.

use std::fs;

use super::{
    cgroups::counters::{CgroupCounters, RESOURCES, pressure_in},
    proc_text::{field, numbers},
};

fn read(name: &str) -> String {
    fs::read_to_string(format!("/proc/{name}")).unwrap_or_default()
}

/// The CPU time that was not idle, in microseconds, and the number of CPUs.
fn cpu(stat: &str) -> (Option<u64>, usize) {
    // User, nice, system, idle, iowait, irq and softirq. The rest is stolen, or is counted among those.
    let ticks = Vec::from_iter(numbers::<u64>(stat, "cpu ").take(7));
    let busy = [0, 1, 2, 5, 6].into_iter().try_fold(0u64, |sum, index| sum.checked_add(*ticks.get(index)?));
    let microseconds = busy.and_then(|ticks| ticks.checked_mul(1_000_000 / procfs::ticks_per_second().max(1)));
    (microseconds, stat.lines().filter(|line| line.starts_with("cpu") && !line.starts_with("cpu ")).count())
}

/// Its limits are its CPUs and its memory.
pub fn counters() -> CgroupCounters {
    let (cpu_microseconds, cpus) = cpu(&read("stat"));
    let [memory, paging] = ["meminfo", "vmstat"].map(read);
    let kib = |file: &str, key| numbers::<u64>(file, key).next().map(|kib| kib.saturating_mul(1024));
    let pressure = RESOURCES.map(|resource| pressure_in(&read(&format!("pressure/{resource}"))));
    let threads = read("loadavg").split([' ', '/']).nth(4).and_then(|count| count.parse().ok());
    CgroupCounters {
        cpu_microseconds,
        cpu_limit_cores: (cpus > 0).then_some(cpus as f64),
        memory_bytes: kib(&memory, "MemTotal:").and_then(|total| total.checked_sub(kib(&memory, "MemAvailable:")?)),
        memory_limit_bytes: kib(&memory, "MemTotal:"),
        swap_bytes: kib(&memory, "SwapTotal:").and_then(|total| total.checked_sub(kib(&memory, "SwapFree:")?)),
        oom_kills: numbers(&paging, "oom_kill ").next(),
        pids: threads,
        pids_limit: numbers(&read("sys/kernel/pid_max"), "").next(),
        read_bytes: kib(&paging, "pgpgin "),
        written_bytes: kib(&paging, "pgpgout "),
        pressure: pressure.map(|pressure| pressure.map(|(percent, _)| percent)),
        waited_microseconds: pressure.map(|pressure| pressure.map(|(_, total)| total)),
        ..Default::default()
    }
}

/// What some interfaces have carried since they were made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub received_bytes: u64,
    pub sent_bytes: u64,
    /// Packets that were dropped or failed, in either direction.
    pub errors: u64,
}

/// Adds up the wanted interfaces of a `net/dev` file. `None` if it has none of them.
pub fn traffic_in(file: &str, is_wanted: impl Fn(&str) -> bool) -> Option<Traffic> {
    let interfaces = file.lines().filter_map(|line| line.rsplit_once(':')).filter(|(name, _)| is_wanted(name.trim()));
    interfaces.fold(None, |sum: Option<Traffic>, (_, counts)| {
        let counts = Vec::from_iter(numbers::<u64>(counts, ""));
        let add = |sum: u64, columns: &[usize]| {
            columns.iter().filter_map(|column| counts.get(*column)).fold(sum, |sum, count| sum.saturating_add(*count))
        };
        let sum = sum.unwrap_or_default();
        Some(Traffic {
            received_bytes: add(sum.received_bytes, &[0]),
            sent_bytes: add(sum.sent_bytes, &[8]),
            errors: add(sum.errors, &[2, 3, 10, 11]),
        })
    })
}

/// The interfaces of the default routes in the network of `pid`. Its others would count the pods' packets again.
pub fn uplinks(pid: i32) -> Vec<String> {
    let [ipv4, ipv6] = ["route", "ipv6_route"].map(|file| read(&format!("{pid}/net/{file}")));
    let of_ipv4 = ipv4.lines().filter_map(|line| line.split_once("\t00000000\t")).map(|(name, _)| name);
    let default = format!("{} 00 ", "0".repeat(32));
    let of_ipv6 = ipv6.lines().filter_map(|line| field(line, &default)?.rsplit(' ').next());
    of_ipv4.chain(of_ipv6).filter(|name| *name != "lo" && !name.contains('\t')).map(String::from).collect()
}

pub fn boot_id() -> String {
    read("sys/kernel/random/boot_id").trim().into()
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    const DEVICES: &str =
        "Inter-| Receive\n    lo: 9 1 0 0 0 0 0 0 9 1 0 0 0 0 0 0\n  eth0:100 2 1 2 0 0 0 0 70 1 4 8 0 0 0 0";

    #[test]
    fn busy_time_leaves_out_idle_and_traffic_leaves_out_other_interfaces() {
        let tick = 1_000_000 / procfs::ticks_per_second();
        assert_eq!(cpu("cpu  1 2 4 100 200 8 16 300 1 1\ncpu0 1\ncpu1 1\nintr 5"), (Some(31 * tick), 2));
        let traffic = Traffic { received_bytes: 100, sent_bytes: 70, errors: 15 };
        assert_eq!(traffic_in(DEVICES, |name| name != "lo"), Some(traffic));
        assert_eq!(traffic_in(DEVICES, |name| name == "eth1"), None);
    }

    #[test]
    fn fuzz_machine_files() {
        fuzz([DEVICES, "cpu  1 2 4 100 200 8 16\ncpu0 1"]).text(|file| {
            assert!(cpu(file).1 <= file.lines().count());
            assert_eq!(traffic_in(file, |_| true).is_some(), file.contains(':'));
        });
    }
}
