//! What a stream does with each target, and the events that it delivers.

use std::sync::Arc;

use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Pod;

use super::{follower::Follower, targets::Member};
use crate::{
    error::{Error, Kind, Result},
    fan_out::CallId,
    target::{Failure, Target},
};

/// Whether a watched pod can be followed in its present state.
pub enum StartDecision {
    /// Now.
    Start,
    /// Not yet, for this reason.
    Wait(Error),
    /// Not now, and the user need not hear of it.
    Skip,
    /// Never, and that is a failure.
    Refuse(Error),
}

impl StartDecision {
    /// From the result of [`running_target`](crate::target::pod::running_target). Waiting cannot fix the lack of a container.
    pub fn from_check(check: Result<Target>) -> Self {
        match check {
            Ok(_) => Self::Start,
            Err(error) if error.kind == Kind::NotFound => Self::Refuse(error),
            Err(error) => Self::Wait(error),
        }
    }
}

/// What a stream does with each of its targets.
pub trait Operation: Send + Sync + 'static {
    /// What it delivers.
    type Item: Send + 'static;

    /// How an error about a target begins, as in "cannot read the logs of pod shop/cart".
    fn error_context(&self, target: &Target) -> String;

    /// Whether it has an end of its own. Cancelling it then cuts its result short, which is a failure.
    fn is_finite(&self) -> bool {
        false
    }

    /// Whether it has more to deliver after cancellation, and then returns by itself.
    fn finishes_when_cancelled(&self) -> bool {
        false
    }

    /// Asked for each watched pod that has no call yet, whenever the pod changes or another call ends.
    fn decide(&self, member: &Member, pod: &Pod) -> StartDecision;

    /// Asked once the stream is over, for a failure that belongs to no single call.
    fn failure_at_end(&self) -> Option<Failure> {
        None
    }

    /// Follows one target until it has gone, or until [`Follower::time_is_up`]. Cancellation drops this future,
    /// unless the agent has answered and the operation [finishes by itself](Operation::finishes_when_cancelled).
    fn follow(&self, follower: &Follower<Self::Item>) -> impl Future<Output = Result<()>> + Send;
}

/// Where an event is from.
#[derive(Clone, Debug)]
pub struct Source {
    /// It differs between two pods that have one name after each other.
    pub id: CallId,
    /// The node or pod.
    pub target: Arc<Target>,
}

/// What a stream over many targets delivers.
#[derive(Debug)]
pub enum Event<T> {
    /// A target is being followed. All that are followed from the beginning come before the first item.
    Started(Source),
    /// What a target's agent sent.
    Item(Source, T),
    /// An agent's next item is seconds late, so its last one may no longer hold.
    Late(Source),
    /// Nothing more comes from a target. If it failed, [`Event::Failed`] came before.
    Ended(Source),
    /// A target has failed, or could not be followed at all. The others go on.
    Failed(Failure),
}

impl<T> Event<T> {
    /// Converts its item, if it has one.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Event<U> {
        match self {
            Self::Started(source) => Event::Started(source),
            Self::Item(source, item) => Event::Item(source, convert(item)),
            Self::Late(source) => Event::Late(source),
            Self::Ended(source) => Event::Ended(source),
            Self::Failed(failure) => Event::Failed(failure),
        }
    }
}

/// A stream over many targets. Dropping it ends its calls and watches at once.
pub type Events<T> = BoxStream<'static, Event<T>>;
