//! Where the parts of the analysis put what they find.

use crate::{
    dns::Lookups,
    exchange::{Coverage, Detail, Event, Exchange},
};

#[derive(Default)]
pub struct Output {
    pub detail: Detail,
    pub events: Vec<Event>,
    pub coverage: Coverage,
    /// DNS over UDP and over TCP share these, since one lookup may use both.
    pub lookups: Lookups,
}

impl Output {
    pub fn push(&mut self, exchange: Exchange) {
        self.events.push(Event::Exchange(exchange));
    }

    pub fn reveals(&self) -> bool {
        self.detail == Detail::Revealed
    }
}
