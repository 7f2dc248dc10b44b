//! Targets as kubectl users type them: `deploy web` as well as `deploy/web`, and `pods` for all of them.

use nodescope_client::target::TargetName;
use nodescope_proto::names::is_object_name;

const CLAIM_KINDS: [&str; 3] = ["pvc", "persistentvolumeclaim", "persistentvolumeclaims"];
/// The other kinds that `why` has rules for.
const OTHER_KINDS: [&str; 18] = [
    "pv",
    "persistentvolume",
    "persistentvolumes",
    "ns",
    "namespace",
    "namespaces",
    "cj",
    "cronjob",
    "cronjobs",
    "hpa",
    "horizontalpodautoscaler",
    "horizontalpodautoscalers",
    "pdb",
    "poddisruptionbudget",
    "poddisruptionbudgets",
    "ing",
    "ingress",
    "ingresses",
];

/// What a kind with no name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum All {
    Pods,
    Nodes,
}

fn as_kind(word: &str) -> Option<TargetName> {
    format!("{word}/any").parse().ok()
}

pub fn is_kind(word: &str) -> bool {
    let lower = word.to_lowercase();
    as_kind(word).is_some() || CLAIM_KINDS.contains(&&*lower) || OTHER_KINDS.contains(&&*lower)
}

/// The name in `pvc/NAME`.
pub fn claim(word: &str) -> Option<&str> {
    let (kind, name) = word.split_once('/')?;
    (CLAIM_KINDS.contains(&&*kind.to_lowercase()) && is_object_name(name)).then_some(name)
}

/// For `pods` or `nodes` alone, in any of their spellings.
pub fn all_of(words: &[String]) -> Option<All> {
    let [word] = words else { return None };
    match as_kind(word)? {
        TargetName::Pod(_) => Some(All::Pods),
        TargetName::Node(_) => Some(All::Nodes),
        TargetName::Workload(..) => None,
    }
}

/// Writes `KIND NAME...` as `KIND/NAME...`. Other words stay as they are.
pub fn with_kinds(words: &[String]) -> Vec<String> {
    match words {
        [kind, names @ ..] if is_kind(kind) && !names.is_empty() && names.iter().all(|name| !name.contains('/')) => {
            names.iter().map(|name| format!("{kind}/{name}")).collect()
        }
        _ => words.into(),
    }
}

/// The one target that `KIND NAME`, `KIND/NAME` or a pod's name stands for.
pub fn one_target(words: &[String]) -> Result<TargetName, String> {
    match &with_kinds(words)[..] {
        [word] => word.parse(),
        _ => Err("give one target, as NAME, KIND/NAME or KIND NAME".into()),
    }
}

#[test]
fn only_a_first_word_before_bare_names_is_a_kind() {
    let read = |line: &str| with_kinds(&Vec::from_iter(line.split(' ').map(String::from))).join(" ");
    assert_eq!(read("deploy web db"), "deploy/web deploy/db");
    for line in ["job", "web job", "job pod/web", "pod/job web"] {
        assert_eq!(read(line), line);
    }
}
