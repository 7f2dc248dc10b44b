use std::fs;

use super::*;

/// Lays out cgroup files that were recorded as lines of `PATH:TEXT`.
fn node_with(recording: &str) -> (tempfile::TempDir, Host) {
    let root = tempfile::tempdir().unwrap();
    for (path, line) in recording.lines().filter_map(|line| line.split_once(':')) {
        let path = root.path().join("sys/fs/cgroup").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, fs::read_to_string(&path).unwrap_or_default() + line + "\n").unwrap();
    }
    let host = Host::MountedAt(root.path().into());
    (root, host)
}

#[test]
fn a_pod_recorded_on_cgroup_v2_keeps_the_oom_kills_of_its_dead_container() {
    let (_root, host) =
        node_with(&format!("cgroup.controllers:cpu\n{}", include_str!("../../../fixtures/cgroup-v2.txt")));
    let all = counters::read(&host, None);
    let (pod_ids, pod) = all.iter().find(|(_, it)| it.memory_limit_bytes == Some(32 << 20)).unwrap();
    assert_eq!((&pod_ids.container_id, pod.oom_kills, pod.cpu_limit_cores), (&None, Some(3), Some(0.25)));
    assert_eq!((pod.memory_bytes, pod.pids, pod.pids_limit), (Some(274_432), Some(1), None));
    assert_eq!((pod.cpu_microseconds, pod.periods, pod.throttled_periods), (Some(9_469_219), Some(396), Some(372)));
    assert_eq!(pod.pressure, [Some(0.0); 3]);
    assert_eq!(all.keys().filter(|it| it.container_id.is_some()).count(), 1);
}

#[test]
fn rates_come_from_two_samples_and_a_reset_counter_gives_none() {
    let at = |cpu, periods, throttled| CgroupCounters {
        cpu_microseconds: Some(cpu),
        cpu_limit_cores: Some(0.5),
        periods: Some(periods),
        throttled_periods: Some(throttled),
        ..Default::default()
    };
    let rates = |now, earlier| usage(&now, Some(&earlier), Duration::from_secs(2));
    let rising = rates(at(1_500_000, 30, 6), at(500_000, 10, 1));
    assert_eq!((rising.cpu_cores, rising.throttled_percent), (Some(0.5), Some(25.0)));
    assert_eq!(rates(at(1, 1, 1), at(9, 9, 9)).cpu_cores, None);
}
