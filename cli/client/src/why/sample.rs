//! Takes a short capture of the target's pods, for the requests that they serve and make.

use std::time::Duration;

use nodescope_diagnose::{facts::Pod, object::Object, rules};

use nodescope_proto::units::count;

use super::{
    collector::Collector,
    subject::{Objects, Subject},
};
use crate::{
    error::{Error, Result},
    requests,
    target::{Selection, TargetName},
};

const EVIDENCE: &str = "a sample of requests";

/// Fails for what is never captured.
pub fn selection(subject: &Subject) -> Result<Selection> {
    let target = match subject {
        Subject::InCluster(Objects::Named(names)) if names.len() == 1 => names[0].target.clone(),
        _ => None,
    };
    let target = target.filter(|target| !matches!(target, TargetName::Node(_)));
    let refusal =
        || Error::new("--sample takes one Service, workload or pod").hint("for others, use: nodescope requests");
    Ok(Selection::named(target.ok_or_else(refusal)?))
}

impl Collector {
    pub async fn sample(&self, selection: &Selection, targets: &[Object], duration: Duration) {
        let any_pod = |fits: fn(Pod) -> bool| {
            let facts = self.facts();
            targets.iter().flat_map(|target| rules::pods_of(&facts, target)).any(|pod| fits(Pod::new(&facts, pod)))
        };
        if any_pod(|pod| pod.spec.host_network) {
            let error =
                Error::new("its pods share their nodes' networks, so their requests cannot be told from others'");
            return self
                .record_missing(EVIDENCE, error.hint("pick them by port: nodescope requests TARGET -- port NUMBER"));
        }
        // A capture would wait for one.
        if !any_pod(|pod| pod.is_ready()) {
            return self.record_missing(EVIDENCE, Error::new("no pod is ready to take requests"));
        }
        self.client.notices().info(format_args!("capturing for {}", humantime::format_duration(duration)));
        match requests::sample(&self.client, selection, duration).await {
            Err(error) => self.record_missing(EVIDENCE, error),
            Ok((report, errors)) => {
                errors.into_iter().for_each(|error| self.record_missing("the requests of some pods", error));
                if let unknown @ 1.. = report.coverage.unknown_statuses {
                    let error = Error::new("the capture lacks the earlier headers of their HTTP/2 connections")
                        .hint("sample while its clients connect anew");
                    self.record_missing(format!("the statuses of {}", count(unknown, "request")), error);
                }
                self.record_checked(EVIDENCE);
                self.facts_mut().traffic = Some(report);
            }
        }
    }
}
