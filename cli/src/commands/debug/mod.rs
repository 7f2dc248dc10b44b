//! `debug`: an ephemeral container, a copy of a pod, or a pod on a node.

mod console;
mod flags;
mod values;

use std::{io, io::IsTerminal};

use console::OwnConsole;
pub use flags::Debug;
use nodescope_client::{
    Client, debug,
    debug::DebugTarget,
    error::{Context, Error, Kind, Result},
};
use nodescope_proto::SESSION_FAILED;

use crate::{
    args::manifests::{NamedTarget, read_targets},
    output,
    output::manifest::{ManifestFormat, print_yaml},
    signals,
    status::CLOSED_PIPE,
};

impl Debug {
    /// The targets in the arguments and in the manifests. `namespace` is the one that `-n` gave.
    fn named_targets(&self, namespace: Option<&str>) -> Result<Vec<NamedTarget>> {
        let mut found =
            Vec::from_iter(self.targets.iter().map(|name| NamedTarget { name: name.clone(), namespace: None }));
        found.extend(read_targets(&self.filename)?);
        let mut namespaces = found.iter().filter_map(|named| named.namespace.as_deref());
        if let Some(other) = namespaces.find(|other| namespace.is_some_and(|given| given != *other)) {
            return Err(Error::new(format!("a manifest names namespace {other}, and -n another")).hint("leave out -n"));
        }
        match found.len() {
            0 => Err(Error::new("the manifests name no target").hint("give a manifest of a pod, a workload or a node")),
            2.. if self.copy_to.is_some() => Err(Error::new("--copy-to names one pod, so it takes one target")),
            _ => Ok(found),
        }
    }

    /// An ephemeral container cannot be removed, so every name is looked up before any target is changed.
    async fn resolve_all(
        client: &Client,
        names: Vec<NamedTarget>,
        options: &debug::Options,
    ) -> Result<Vec<DebugTarget>> {
        let mut targets = Vec::new();
        for NamedTarget { name, namespace } in names {
            match DebugTarget::resolve(client, &name, namespace.as_deref(), options).await {
                Ok(target) => targets.push(target),
                Err(error) if error.kind == Kind::NotFound && !targets.is_empty() && options.command.is_empty() => {
                    let hint = error.hint.iter().map(|hint| format!("{hint}\n")).collect::<String>();
                    return Err(error.hint(hint + "if that is a command, put -- before it"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(targets)
    }

    async fn debug_one(&self, client: &Client, target: &DebugTarget, options: &debug::Options) -> Result<u8> {
        let Some(dry_run) = self.dry_run() else { return debug::run(client, target, options, &OwnConsole).await };
        let pod = debug::preview(client, target, options, dry_run).await?;
        match self.output {
            Some(ManifestFormat::Json) => output::Syntax::Json.print(&pod)?,
            Some(ManifestFormat::Yaml) | None => print_yaml(&pod)?,
        }
        Ok(0)
    }

    /// Debugs the targets one after another, and returns the highest exit status.
    pub async fn run(&self, client: &Client) -> Result<u8> {
        let config = client.config();
        let mut options = self.options(io::stdin().is_terminal())?;
        let names = self.named_targets(config.namespace.as_deref())?;
        // A credential plugin may prompt, and Ctrl-C must still end that.
        client.cluster().await?;
        // Once one session has listened for signals, they no longer end the program by themselves.
        signals::catch_from_now();
        let targets = Self::resolve_all(client, names, &options).await?;
        // Beside a pod, -n says where that pod is, and not where a privileged one may go.
        let only_nodes = targets.iter().all(|target| matches!(target, DebugTarget::Node(_)));
        options.privileged_namespace =
            config.on_demand.namespace.clone().or(config.namespace.clone().filter(|_| only_nodes));
        let mut highest = 0;
        for (index, mut target) in targets.into_iter().enumerate() {
            let outcome = async {
                // The sessions before this one may have lasted for hours.
                if index > 0 {
                    target.refresh(client).await?;
                }
                self.debug_one(client, &target, &options).await
            };
            let status = match outcome.await.context(format_args!("cannot debug {target}")) {
                Ok(status) => status,
                // Output that nobody took is not a success.
                Err(error) if error.is_closed_pipe() => return Ok(CLOSED_PIPE),
                Err(error) => {
                    output::error(&error);
                    SESSION_FAILED
                }
            };
            highest = highest.max(status);
            if signals::any_came() {
                break;
            }
        }
        Ok(highest)
    }
}
