//! Everything that was collected. Rules read this and nothing else.
//!
//! [`Facts`] is the store. [`Pod`], [`Container`] and [`Node`] each join one object with all else that is known of it.

mod config;
mod declared_files;
mod event;
mod examination;
mod node;
mod pod;
mod recorded;
mod store;

pub use self::{
    config::{Declared, Source},
    event::Event,
    examination::{PodExamination, ProbeReplay},
    node::Node,
    pod::{Container, Pod, Role},
    recorded::Recorded,
    store::Facts,
};
