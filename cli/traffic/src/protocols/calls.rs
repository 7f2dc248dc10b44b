//! The open requests of a protocol that answers them in order.
//!
//! After a gap, or on a connection joined midway, an answer may be that of a request which the capture lacks. So a
//! pair is then reported at once only if its request was alone. Others wait until the counts have come out even.

use std::collections::VecDeque;

use super::decoder::{Context, Ending, Moment};
use crate::{
    exchange::{Exchange, Side},
    frame::distance,
};

const MAX_OPEN: usize = 20_000;

pub struct Call<K> {
    pub exchange: Exchange,
    /// What its protocol must remember of it.
    pub kind: K,
    /// Whether its answer has begun, and has given it a status.
    pub is_being_answered: bool,
    /// See [`Ending::of_half_answered`].
    pub owed_since: Option<u64>,
    /// Whether it is no request by itself, and is reported only if it fails.
    pub is_silent: bool,
    seq: u32,
    counted_bytes: usize,
}

pub struct Calls<K> {
    open: VecDeque<Call<K>>,
    /// Pairs that may be off by one, while `is_unsure`.
    unconfirmed: Vec<Exchange>,
    unconfirmed_bytes: usize,
    is_unsure: bool,
    held_bytes: usize,
}

pub fn memory_of(exchange: &Exchange) -> usize {
    let texts = [&exchange.route].into_iter().chain(&exchange.request).chain(&exchange.revealed);
    2 * size_of::<Exchange>() + texts.map(|text| size_of::<String>() + text.capacity()).sum::<usize>()
}

fn unseen(exchange: Exchange) -> Exchange {
    Ending::Unseen.of_unanswered(Exchange { duration: None, is_answered: false, ..exchange })
}

impl<K> Calls<K> {
    pub fn new(is_from_start: bool) -> Self {
        Self {
            open: VecDeque::new(),
            unconfirmed: Vec::new(),
            unconfirmed_bytes: 0,
            is_unsure: !is_from_start,
            held_bytes: 0,
        }
    }

    pub fn held_bytes(&self) -> usize {
        // Only the first can have gained the headers of an answer.
        self.held_bytes + self.unconfirmed_bytes + self.open.front().map_or(0, |call| memory_of(&call.exchange))
    }

    pub fn push(&mut self, exchange: Exchange, kind: K, at: Moment, context: &mut Context) -> Option<&mut Call<K>> {
        if self.open.is_empty() && !self.unconfirmed.is_empty() {
            std::mem::take(&mut self.unconfirmed).into_iter().for_each(|pair| context.report(pair));
            (self.is_unsure, self.unconfirmed_bytes) = (false, 0);
        }
        if self.open.len() + self.unconfirmed.len() >= MAX_OPEN {
            self.lose(Side::Server, context);
        }
        let counted_bytes = memory_of(&exchange);
        self.held_bytes += counted_bytes;
        self.open.push_back(Call {
            exchange,
            kind,
            is_being_answered: false,
            owed_since: None,
            is_silent: false,
            seq: at.seq,
            counted_bytes,
        });
        self.open.back_mut()
    }

    pub fn first(&mut self) -> Option<&mut Call<K>> {
        self.open.front_mut()
    }

    /// Whether an answer that was sent at this moment can be that of the first open request.
    pub fn awaits(&self, at: Moment) -> bool {
        let was_received = |call: &Call<K>| at.ack.is_none_or(|ack| distance(ack, call.seq) > 0);
        self.open.front().is_some_and(|call| !self.is_unsure || was_received(call))
    }

    /// The request of the answer that begins at this moment. An answer that has none is counted.
    pub fn answered(&mut self, at: Moment, context: &mut Context) -> Option<&mut Call<K>> {
        if !self.awaits(at) {
            context.out.coverage.answers_without_request += 1;
            self.unconfirmed.drain(..).for_each(|pair| context.report(unseen(pair)));
            self.unconfirmed_bytes = 0;
            return None;
        }
        self.open.front_mut()
    }

    /// Takes out the open request at this place without a word.
    pub fn remove_if(&mut self, index: usize, is_meant: impl FnOnce(&K) -> bool) -> Option<Call<K>> {
        self.open.get(index).filter(|call| is_meant(&call.kind))?;
        let call = self.open.remove(index)?;
        self.held_bytes -= call.counted_bytes;
        if self.open.is_empty() {
            self.open.shrink_to_fit();
        }
        Some(call)
    }

    /// The first request's answer is whole. Returns what kind it was.
    pub fn complete(&mut self, time: u64, context: &mut Context) -> Option<K> {
        let call = self.remove_if(0, |_| true)?;
        let exchange = call.exchange.answered_at(time);
        if call.is_silent {
            return Some(call.kind);
        }
        if self.is_unsure && (self.open.iter().take(2).any(|it| !it.is_silent) || !self.unconfirmed.is_empty()) {
            self.unconfirmed_bytes += memory_of(&exchange);
            self.unconfirmed.push(exchange);
        } else {
            context.report(exchange);
        }
        Some(call.kind)
    }

    /// This side's bytes are lacking, or make no sense. Lost requests leave the open ones right, and lost answers do not.
    pub fn lose(&mut self, side: Side, context: &mut Context) {
        if side == Side::Server {
            self.unconfirmed.iter_mut().for_each(|pair| *pair = unseen(pair.clone()));
            self.end(Ending::Unseen, context);
            *self = Self::new(false);
        }
        self.is_unsure = true;
    }

    pub fn end(&self, ending: Ending, context: &mut Context) {
        self.unconfirmed.iter().for_each(|pair| context.report(pair.clone()));
        for call in self.open.iter().filter(|call| !call.is_silent) {
            let exchange = call.exchange.clone();
            context.report(match call.is_being_answered {
                true if exchange.verdict.is_failure() => exchange,
                true => ending.of_half_answered(exchange, call.owed_since),
                false => ending.of_unanswered(exchange),
            });
        }
    }
}
