//! Objects of any kind, as JSON: how users name them, which kinds a cluster has, and listing them.

mod fields;
mod kinds;
mod query;
pub mod subject;

pub use self::{
    fields::{Fields, Identity},
    kinds::{Catalog, Resource},
    query::{PAGE_SIZE, Query},
};
