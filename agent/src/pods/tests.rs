//! The index against a mock runtime, and folders that stand for the node's cgroups and logs.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use nodescope_proto::v1::PodTarget;
use tempfile::TempDir;
use tokio::net::UnixListener;

use super::{
    cri::{SOCKETS, mock::MockRuntime},
    index::PodIndex,
    inventory::{Container, ContainerState, Pod, Sandbox},
};
use crate::linux::{cgroups::pod_ids::PodIds, host::Host};

fn listen(root: &Path, socket: &str) -> UnixListener {
    let path = root.join(&socket[1..]);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    UnixListener::bind(path).unwrap()
}

fn index_of(root: &Path) -> PodIndex {
    PodIndex::new(Host::MountedAt(root.into()), vec![])
}

fn uid(number: u32) -> String {
    format!("{number:032x}")
}

fn id(number: u32) -> String {
    format!("{number:064x}")
}

/// `shop/NAME`, with a ready sandbox and one container, `app`. `number` makes its ids.
fn pod(name: &str, number: u32) -> Pod {
    Pod {
        uid: uid(number),
        namespace: "shop".into(),
        name: name.into(),
        containers: vec![Container { id: id(number), name: "app".into(), state: ContainerState::Running }],
        labels: Default::default(),
        runtime_handler: String::new(),
        sandbox: Some(Sandbox { socket: PathBuf::new(), id: id(number + 1000), is_ready: true, created_at: 0 }),
    }
}

fn app(pod: u32, container: u32) -> PodIds {
    PodIds { pod_uid: uid(pod), container_id: Some(id(container)) }
}

fn target(name: &str, container: &str) -> PodTarget {
    PodTarget { namespace: "shop".into(), name: name.into(), container: container.into(), ..Default::default() }
}

async fn uid_of(index: &PodIndex, name: &str) -> Option<String> {
    let target = target(name, "");
    let inventory = index.running(Some(&target)).await.unwrap();
    let [pod] = inventory.matching(&target).ok()?[..] else { panic!("several pods are called {name}") };
    Some(pod.uid.clone())
}

struct TestNode {
    root: TempDir,
    runtime: Arc<MockRuntime>,
    index: Arc<PodIndex>,
}

impl TestNode {
    /// It runs `shop/cart`, whose ids are 1.
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        fs::create_dir_all(root.path().join("sys/fs/cgroup")).unwrap();
        fs::write(root.path().join("sys/fs/cgroup/cgroup.controllers"), "").unwrap();
        let runtime = MockRuntime::serve(listen(root.path(), SOCKETS[0]), vec![pod("cart", 1)]);
        let node = Self { index: Arc::new(index_of(root.path())), root, runtime };
        node.add_cgroup(1, 1);
        node
    }

    fn pod_cgroup(&self, pod: u32) -> PathBuf {
        self.root.path().join(format!("sys/fs/cgroup/kubepods/pod{}", uid(pod)))
    }

    fn add_cgroup(&self, pod: u32, container: u32) {
        fs::create_dir_all(self.pod_cgroup(pod).join(id(container))).unwrap();
    }

    fn set_pods(&self, pods: impl Into<Vec<Pod>>) {
        *self.runtime.pods.lock().unwrap() = pods.into();
    }

    fn listings(&self) -> usize {
        self.runtime.listings.load(SeqCst)
    }
}

#[tokio::test]
async fn the_runtime_is_asked_once_while_nothing_changes() {
    let node = TestNode::new();
    for target in [None, Some(target("cart", "")), Some(target("cart", "app")), None] {
        assert_eq!(node.index.running(target.as_ref()).await.unwrap().owner(&app(1, 1)).container, "app");
    }
    assert_eq!(node.listings(), 1);
}

#[tokio::test]
async fn stopped_pods_are_asked_for_again_only_when_the_kubelets_logs_change() {
    let node = TestNode::new();
    let logs = node.root.path().join("var/log");
    fs::create_dir_all(logs.join("pods/shop_job_2/app")).unwrap();
    let mut finished = pod("job", 2);
    finished.sandbox.as_mut().unwrap().is_ready = false;
    finished.containers[0].state = ContainerState::Exited;
    node.set_pods([pod("cart", 1), finished]);
    for target in [None, Some(target("job", "app")), None] {
        assert!(node.index.all(target.as_ref()).await.unwrap().pod(&uid(2)).is_some());
    }
    assert_eq!(node.listings(), 1);

    // A run that fails to start leaves only its log.
    fs::write(logs.join("pods/shop_job_2/app/1.log"), "").unwrap();
    node.index.all(None).await.unwrap();
    assert_eq!(node.listings(), 2);

    node.set_pods([pod("cart", 1)]);
    fs::remove_dir_all(logs.join("pods/shop_job_2")).unwrap();
    assert!(node.index.all(None).await.unwrap().pod(&uid(2)).is_none());
}

#[tokio::test]
async fn a_pod_that_is_stuck_starting_does_not_make_calls_on_another_ask() {
    let node = TestNode::new();
    fs::create_dir_all(node.pod_cgroup(2)).unwrap();
    let cart = PodTarget { uid: uid(1), ..target("cart", "app") };
    for _ in 0..3 {
        assert!(node.index.running(Some(&cart)).await.unwrap().matching(&cart).is_ok());
    }
    assert_eq!(node.listings(), 1);
}

#[tokio::test]
async fn a_restarted_container_and_a_recreated_pod_are_right_at_once_and_the_old_ones_keep_their_names() {
    let node = TestNode::new();
    assert_eq!(uid_of(&node.index, "cart").await, Some(uid(1)));

    node.set_pods([Pod {
        containers: vec![Container { id: id(7), name: "app".into(), state: ContainerState::Running }],
        ..pod("cart", 1)
    }]);
    fs::remove_dir(node.pod_cgroup(1).join(id(1))).unwrap();
    node.add_cgroup(1, 7);
    assert_eq!(node.index.running(None).await.unwrap().owner(&app(1, 7)).container, "app");

    node.set_pods([pod("cart", 2)]);
    fs::remove_dir_all(node.pod_cgroup(1)).unwrap();
    node.add_cgroup(2, 2);
    assert_eq!(uid_of(&node.index, "cart").await, Some(uid(2)));

    let inventory = node.index.running(None).await.unwrap();
    for owner in [inventory.owner(&app(1, 1)), node.index.owner(&app(1, 7)).await] {
        assert_eq!([owner.pod, owner.container], ["cart", "app"]);
    }
    assert!(inventory.matching(&PodTarget { uid: uid(1), ..target("cart", "") }).is_err());
    assert_eq!(node.listings(), 3);
}

#[tokio::test]
async fn a_cgroup_that_the_runtime_lists_late_is_named_as_soon_as_it_does() {
    let node = TestNode::new();
    node.add_cgroup(2, 2);
    assert_eq!(node.index.running(None).await.unwrap().owner(&app(2, 2)).pod, "");
    node.set_pods([pod("cart", 1), pod("new", 2)]);
    assert_eq!(node.index.running(None).await.unwrap().owner(&app(2, 2)).pod, "new");
}

#[tokio::test]
async fn what_comes_and_goes_without_a_cgroup_is_asked_for() {
    let node = TestNode::new();
    assert_eq!(uid_of(&node.index, "job").await, None);
    let mut finished = pod("job", 2);
    finished.sandbox.as_mut().unwrap().is_ready = false;
    let mut cart = pod("cart", 1);
    node.set_pods([cart.clone(), finished]);
    assert_eq!(uid_of(&node.index, "job").await, Some(uid(2)));

    cart.containers.push(Container { id: id(9), name: "exited".into(), state: ContainerState::Running });
    node.set_pods([cart]);
    let inventory = node.index.running(Some(&target("cart", "exited"))).await.unwrap();
    assert_eq!(inventory.pod(&uid(1)).unwrap().containers.len(), 2);
    assert_eq!(uid_of(&node.index, "job").await, None);
}

#[tokio::test]
async fn the_runtime_is_asked_once_about_another_nodes_container() {
    let node = TestNode::new();
    for _ in 0..3 {
        let owner = node.index.owner(&app(5, 5)).await;
        assert_eq!([owner.pod, owner.pod_uid], [String::new(), uid(5)]);
    }
    assert_eq!(node.listings(), 1);
}

#[tokio::test]
async fn a_pod_that_no_call_saw_is_named_after_it_has_gone() {
    let node = TestNode::new();
    let links = node.root.path().join("var/log/containers");
    fs::create_dir_all(&links).unwrap();
    let index = node.index.clone();
    let watching = tokio::spawn(async move { index.watch().await });
    for (listings, pods) in [(1, vec![pod("cart", 1), pod("brief", 2)]), (2, vec![pod("cart", 1)])] {
        while node.listings() < listings {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        node.set_pods(pods);
        fs::write(links.join(listings.to_string()), "").unwrap();
    }
    fs::remove_dir_all(&links).unwrap();
    assert!(watching.await.unwrap().unwrap_err().message.contains("was removed"));
    assert_eq!(node.index.owner(&app(2, 2)).await.pod, "brief");
}

#[tokio::test]
async fn each_known_socket_is_found_with_no_flag() {
    for socket in SOCKETS {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join("var")).unwrap();
        symlink("/run", root.path().join("var/run")).unwrap();
        MockRuntime::serve(listen(root.path(), &socket.replace("/var/run", "/run")), vec![pod("cart", 1)]);
        assert_eq!(uid_of(&index_of(root.path()), "cart").await, Some(uid(1)), "{socket}");
    }
}

#[tokio::test]
async fn a_sandboxed_pod_says_what_cannot_be_seen() {
    let node = TestNode::new();
    for (handler, sandbox) in [("runsc", Some("gVisor")), ("kata-qemu", Some("Kata")), ("runc", None)] {
        node.set_pods([Pod { runtime_handler: handler.into(), ..pod("cart", 1) }]);
        let notice = node.index.all(None).await.unwrap().pods().next().unwrap().sandbox_notice();
        assert_eq!(notice.as_deref().and_then(|notice| notice.split([' ', ':']).nth(4)), sandbox);
    }
}

#[tokio::test]
async fn with_two_runtimes_both_are_asked() {
    let node = TestNode::new();
    MockRuntime::serve(listen(node.root.path(), SOCKETS[3]), vec![pod("other", 2)]);
    assert_eq!([uid_of(&node.index, "cart").await, uid_of(&node.index, "other").await], [Some(uid(1)), Some(uid(2))]);
}

#[tokio::test]
async fn the_kubelets_files_stand_in_for_a_silent_runtime() {
    let root = TempDir::new().unwrap();
    let _frozen = listen(root.path(), SOCKETS[0]);
    fs::create_dir_all(root.path().join("var/log/pods/shop_cart_from-disk")).unwrap();
    assert_eq!(uid_of(&index_of(root.path()), "cart").await.unwrap(), "from-disk");
}
