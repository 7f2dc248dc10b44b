//! Refuses options that cannot work on the target, before anything is created.

use serde_json::Value;

use super::{Mode, PodBuilder};
use crate::{
    debug::{
        inherit::{SourceContainer, no_such_container},
        options::refuse,
    },
    error::{Error, Result},
    objects::Fields,
    pods::{PodRef, named},
};

impl PodBuilder<'_> {
    /// An ephemeral container stays in its pod for good, so everything that can be known is checked first.
    fn check_ephemeral(&self) -> Result<()> {
        let options = self.options;
        let pod = self.original();
        let flags = [
            ("--rm", options.remove),
            ("--deadline", options.deadline.is_some()),
            ("--priority-class", options.priority_class.is_some()),
        ];
        let copy =
            format!("debug a copy: add --copy-to {}", nodescope_proto::names::name_with_suffix(pod.name(), "debug"));
        refuse(&flags, "does not apply to an ephemeral container", &copy)?;
        let obstacle = match pod["status"]["phase"].text() {
            "Succeeded" | "Failed" => Some("it has finished"),
            _ if pod["metadata"]["deletionTimestamp"].is_string() => Some("it is being deleted"),
            _ if pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_string() => {
                Some("it is a static pod")
            }
            _ if pod["spec"]["nodeName"].is_null() => Some("it has no node yet"),
            _ => None,
        };
        let lacks_sandbox =
            |condition: &Value| condition["type"] == "PodReadyToStartContainers" && condition["status"] == "False";
        if obstacle.is_none() && pod["status"]["conditions"].items().iter().any(lacks_sandbox) {
            let PodRef { namespace, name, .. } = PodRef::of(pod);
            return Err(Error::new("it has no sandbox yet, so an ephemeral container could only wait")
                .hint(format!("try again once it has started, or see: nodescope -n {namespace} why {name}")));
        }
        if let Some(obstacle) = obstacle {
            return Err(Error::new(format!("{obstacle}, so an ephemeral container would never start")).hint(copy));
        }
        if let Some(secret) =
            options.image_pull_secrets.iter().find(|name| named(&pod["spec"]["imagePullSecrets"], name).is_none())
        {
            let message =
                format!("an ephemeral container is pulled with the pod's own secrets only, and {secret} is not one");
            return Err(Error::new(message).hint(copy));
        }
        if let Some(name) = options.container.as_ref().filter(|name| self.has_container(name)) {
            let hint = format!("choose another name; to see a container's processes, give --target {name}");
            return Err(
                Error::new(format!("it has a container {name} already, and a name cannot be used twice")).hint(hint)
            );
        }
        match &options.target {
            Some(name) if !SourceContainer::find(pod, Some(name))?.status["state"]["running"].is_object() => {
                let PodRef { namespace, name: pod, .. } = PodRef::of(pod);
                Err(Error::new(format!("container {name} is not running, so its processes cannot be shared")).hint(
                    format!("leave out --target, or open its files: nodescope -n {namespace} shell {pod} -c {name}"),
                ))
            }
            _ => Ok(()),
        }
    }

    pub fn check(&self) -> Result<()> {
        let options = self.options;
        let pod = self.original();
        match self.mode() {
            Mode::Ephemeral => self.check_ephemeral(),
            Mode::Node => {
                let flags = [
                    ("--copy-to", options.copy_to.is_some()),
                    ("--target", options.target.is_some()),
                    ("--inherit", options.inherit),
                    ("--reattach", options.reattach),
                    ("--share-processes", options.share_processes.is_some()),
                    ("--keep-labels", options.keep_labels),
                    ("--keep-label", !options.kept_labels.is_empty()),
                    ("--keep-annotations", options.keep_annotations),
                    ("--keep-liveness", options.keep_liveness),
                    ("--keep-readiness", options.keep_readiness),
                    ("--keep-startup", options.keep_startup),
                    ("--keep-init-containers", options.keep_init_containers.is_some()),
                ];
                refuse(&flags, "does not apply to a node", "name a pod")
            }
            Mode::Copy => {
                let is = |list: &str, name: &str| named(&pod["spec"][list], name).is_some();
                let mut names = options.set_images.iter().map(|(name, _)| name);
                if let Some(name) =
                    names.find(|name| *name != "*" && !is("containers", name) && !is("initContainers", name))
                {
                    return Err(no_such_container(pod, name));
                }
                match &options.container {
                    Some(name) if is("initContainers", name) => Err(Error::new(format!("{name} is an init container"))
                        .hint(format!("leave out -c, and give: --inherit={name} --keep-init-containers=false"))),
                    // More likely a slip than a wish for a container with the default image.
                    Some(name) if !is("containers", name) && options.image.is_none() => {
                        let error = no_such_container(pod, name);
                        let hint = format!("{}; to add one, give --image", error.hint.as_deref().unwrap_or_default());
                        Err(error.hint(hint))
                    }
                    _ => Ok(()),
                }
            }
        }
    }
}
