//! Containers that cannot be created.

use nodescope_proto::{quote::command_line, similar::is_near_miss};

use crate::{
    cause::Cause,
    facts::{Container, Event, Pod},
    finding::{Finding, Weight},
    object::{Kind, KindFields, Object},
    text::{between, contains_any, innermost_error, reason_and_message, short_list},
    time::{SETTLING_TIME, duration_text},
};

const RULES: [fn(Container, &str) -> Option<Finding>; 4] = [image, missing_reference, non_root, not_created];

pub fn judge(container: Container) -> Option<Finding> {
    let waiting = container.status.state.waiting.as_ref()?;
    let finding = RULES.iter().find_map(|rule| rule(container, &waiting.message))?;
    Some(
        finding.with_evidence(format!(
            "{container} is waiting: {}",
            reason_and_message(&waiting.reason, &waiting.message)
        )),
    )
}

/// A pull that is still going on.
pub fn for_image_pull(pod: Pod) -> Option<Finding> {
    let event = pod.event(&["Pulling", "Pulled", "Failed"]).filter(|event| event.reason == "Pulling")?;
    let container = pod.containers().find(|container| container.name == event.container)?;
    let is_first_try =
        event.count == 1 && matches!(container.waiting_reason(), "ContainerCreating" | "PodInitializing");
    (is_first_try && event.age >= SETTLING_TIME).then(|| {
        let summary =
            format!("image {} is still being pulled after {}", container.spec.image, duration_text(event.age));
        let fix =
            "wait, or check the registry; by default a node pulls one image at a time, so another may be in the way";
        Finding::new(Cause::ImageSlow, summary).with_evidence(event).fix(fix).weight(Weight::Likely)
    })
}

fn image(container: Container, message: &str) -> Option<Finding> {
    let image = &container.spec.image;
    let node = container.pod.node();
    let failure = container.events("Failed").find(|event| event.message.starts_with("Failed to pull image"));
    let finding = match container.waiting_reason() {
        "InvalidImageName" => {
            Finding::new(Cause::ImageMissing, format!("the image name {image} is not valid")).fix("correct it")
        }
        "ErrImageNeverPull" => Finding::new(
            Cause::ImageMissing,
            format!("image {image} is not on node {node}, and imagePullPolicy is Never"),
        )
        .fix("load the image on the node, or allow pulling it"),
        "ErrImagePull"
        | "ImagePullBackOff"
        | "RegistryUnavailable"
        | "ImageInspectError"
        | "SignatureValidationFailed" => failed_pull(container, message, failure),
        _ => return None,
    };
    let image = &container.spec.image;
    let finding = match similar_image(container) {
        // Whatever the registry says, a slip in the name is the likelier cause.
        Some((other, whose)) if repository(other) != repository(image) => Finding::new(
            Cause::ImageMissing,
            format!("image {image} cannot be pulled, probably because its name is mistyped: {whose} {other}"),
        )
        .with_evidence(&finding.summary)
        .with_evidence_from(&finding.evidence)
        .fix(format!("change it to {other}; if the name is right, {}", finding.fix)),
        Some((other, whose)) => Finding {
            summary: format!("{}; its tag may be wrong, since {whose} {other}", finding.summary),
            fix: format!("if the tag is wrong, change the image to {other}; otherwise {}", finding.fix),
            ..finding
        },
        None => finding,
    };
    Some(finding.with_evidence_from(failure.filter(|event| !message.contains(innermost_error(&event.message)))))
}

fn repository(image: &str) -> &str {
    image.rsplit_once(':').map_or(image, |(repository, _)| repository)
}

/// An image of its workload's templates that differs from its own only by the tag or by a slip, or else one on its node
/// that differs by a slip. With it come the words for where it is.
fn similar_image(container: Container<'_>) -> Option<(&str, &'static str)> {
    let (facts, image) = (container.pod.facts, &*container.spec.image);
    let top = facts.workload_of(container.pod.object);
    let templates = facts.owned_by(top).chain([top]).filter_map(|object| match &object.fields {
        KindFields::Workload(fields) => Some(&fields.spec.template.spec),
        _ => None,
    });
    // What follows a dot would be taken for a file's ending, and ignored.
    let whole = |image: &str| image.replace('.', "/");
    let is_same_repository = |other: &str| repository(other) == repository(image);
    let is_slip = |other: &str| is_near_miss(&whole(image), &whole(other));
    let mut earlier =
        templates.flat_map(|spec| spec.init_containers.iter().chain(&spec.containers)).map(|it| &*it.image);
    let earlier = earlier.find(|other| *other != image && (is_same_repository(other) || is_slip(other)));
    let node = facts.get(Kind::Node, "", container.pod.node()).and_then(Object::as_node);
    let mut present = node.into_iter().flat_map(|node| &node.status.images).flat_map(|it| &it.names);
    // Another tag there is only an earlier release.
    let mut present = || present.find(|other| !is_same_repository(other) && is_slip(other));
    let of_workload = earlier.map(|other| (other, "its workload also has, or had,"));
    of_workload.or_else(|| Some((present()?.as_str(), "its node has")))
}

/// `failure` is the event of the last pull. During a back-off, it has the error that the status leaves out.
fn failed_pull(container: Container, message: &str, failure: Option<&Event>) -> Finding {
    let pod = container.pod;
    let image = &container.spec.image;
    let node = pod.node();
    // The image's own name may hold any of the phrases.
    let detail = format!("{message} {}", failure.map_or("", |event| &event.message)).replace(image, "");
    let says = |phrases: &[&str]| contains_any(&detail, phrases);
    let cannot = |cause, reason: &str| Finding::new(cause, format!("image {image} cannot be pulled: {reason}"));
    if says(&["short name mode is enforcing", "short-name"]) {
        cannot(Cause::ImageMissing, "the runtime refuses a name with no registry")
            .fix("give the full name, such as docker.io/library/NAME")
    } else if says(&["no match for platform", "no matching manifest", "no image found in"]) {
        cannot(Cause::WrongArchitecture, "it is not built for the node's CPU architecture")
            .fix("build it for that platform too, or select nodes by kubernetes.io/arch")
    } else if says(&["too many requests", "toomanyrequests", "qps exceeded"]) {
        cannot(Cause::RegistryUnreachable, "pulls are being rate-limited")
            .fix("log in with imagePullSecrets or use a mirror; for `pull QPS`, raise the kubelet's registryPullQPS")
    } else if says(&["access denied", "unauthorized", "403 forbidden", "no basic auth", "denied: "]) {
        let secrets = short_list(pod.spec.image_pull_secrets.iter().map(|secret| &secret.name));
        cannot(
            Cause::RegistryCredentials,
            "the registry denies access, as it also does for a repository that does not exist",
        )
        .with_evidence(format!("the pod's imagePullSecrets: {}", if secrets.is_empty() { "none" } else { &secrets }))
        .with_evidence_from(pod.event(&["FailedToRetrieveImagePullSecret"]))
        .fix("check the image's name, then give the pod valid imagePullSecrets")
    } else if says(&["x509", "tls:", "http response to https"]) {
        cannot(Cause::RegistryUnreachable, "TLS with the registry fails")
            .fix("give the node's runtime the registry's CA, or fix the registry's certificate")
    } else if says(&["dial tcp", "i/o timeout", "deadline exceeded", "service unavailable", "bad gateway"])
        || container.waiting_reason() == "RegistryUnavailable"
    {
        cannot(Cause::RegistryUnreachable, &format!("node {node} cannot reach the registry"))
            .fix("check the registry's name, and the node's DNS, proxy and firewall")
    } else if says(&["not found", "manifest unknown", "name unknown"]) {
        cannot(Cause::ImageMissing, "the registry has no such image or tag")
            .fix("correct the name or the tag, or push it")
    } else {
        cannot(Cause::ImagePull, innermost_error(failure.map_or(message, |event| &event.message)))
            .fix(format!("check the node's disk and runtime: nodescope why node/{node}"))
    }
}

fn missing_reference(container: Container, message: &str) -> Option<Finding> {
    if container.waiting_reason() != "CreateContainerConfigError" {
        return None;
    }
    let absent = |phrase, kind| Some(format!("{kind} {} does not exist", between(message, phrase, "\" not found")?));
    let key = between(message, "couldn't find key ", "\n").and_then(|rest| rest.split_once(" in "));
    let key = key.map(|(key, object)| format!("{object} has no key {key}"));
    let reason = key.or(absent("configmap \"", "ConfigMap")).or(absent("secret \"", "Secret"))?;
    let wanted = between(message, "couldn't find key ", " in ");
    let source = container.sources().into_iter().find(|source| wanted == Some(&source.reference.key));
    let keys = source.and_then(|source| Some(format!("{source} has the keys {}", short_list(source.keys()?))));
    let finding = Finding::new(Cause::EnvReference, format!("{container} cannot get its environment: {reason}"));
    Some(finding.with_evidence_from(keys).fix("create it, or correct the reference"))
}

fn non_root(container: Container, message: &str) -> Option<Finding> {
    let reasons = [
        ("non-numeric user", "its image names its user, and only a number can be checked"),
        ("will run as root", "its image runs as root"),
        ("breaks non-root policy", "its runAsUser is 0"),
    ];
    let (_, reason) = reasons.into_iter().find(|(phrase, _)| message.contains(phrase))?;
    let finding = Finding::new(Cause::RunAsNonRoot, format!("{container} has runAsNonRoot, but {reason}"));
    Some(finding.fix("set securityContext.runAsUser to a number other than 0"))
}

fn not_created(container: Container, message: &str) -> Option<Finding> {
    let reasons = ["CreateContainerConfigError", "CreateContainerError", "PreCreateHookError", "PreStartHookError"];
    if !reasons.contains(&container.waiting_reason()) {
        return None;
    }
    Some(if message.contains("no command specified") {
        Finding::new(Cause::CannotStart, format!("{container} has no command, and neither has its image"))
            .fix("set its command")
    } else if contains_any(message, &["not a shared or slave mount", "not a shared mount"]) {
        let mount = between(message, "is mounted on \"", "\"").unwrap_or("/");
        Finding::new(
            Cause::CannotCreate,
            format!("{container} asks for mount propagation, and {mount} is a private mount on its node"),
        )
        .with_evidence(format!("the runtime says: {}", innermost_error(message)))
        .fix(format!(
            "run this on the node, and have it run at boot: {}",
            command_line(&["mount", "--make-rshared", mount])
        ))
    } else if let Some(program) = between(message, "executable file `", "`") {
        // CRI-O looks for the command as it creates the container, and these are crun's words.
        Finding::new(
            Cause::CannotStart,
            format!("{container} cannot start: its command {program:?} is not in the image, or not executable"),
        )
        .fix("correct the command or the image, and check that no volume hides it")
    } else if let Some(program) = between(message, "exec: \"", "\": ") {
        Finding::new(
            Cause::CannotStart,
            format!("{container} cannot start: its command {program:?}: {}", innermost_error(message)),
        )
        .fix("correct the command or the image, and check that no volume hides it")
    } else {
        Finding::new(Cause::CannotCreate, format!("{container} cannot be created: {}", innermost_error(message)))
            .fix("correct the mount or the security setting that the message names")
    })
}
