//! Counts what users hold, against a limit for each and a limit for all.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use crate::error::{Error, Result};

type Counts = Arc<Mutex<HashMap<String, usize>>>;

pub struct Quota {
    /// What is counted, such as "sessions", as it appears in the agent's flags.
    noun: &'static str,
    total: usize,
    per_user: usize,
    counts: Counts,
}

/// One unit of a quota, returned when dropped.
pub struct Slot {
    user: String,
    counts: Counts,
}

impl Quota {
    pub fn new(noun: &'static str, total: usize, per_user: usize) -> Self {
        Self { noun, total, per_user, counts: Counts::default() }
    }

    pub fn take(&self, user: &str) -> Result<Slot> {
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        let noun = self.noun;
        let (message, flag) = if counts.get(user).copied().unwrap_or(0) >= self.per_user {
            (format!("you have {} {noun} on this node, which is the limit for one user", self.per_user), "-per-user")
        } else if counts.values().sum::<usize>() >= self.total {
            (format!("this node has {} {noun}, which is its limit", self.total), "")
        } else {
            *counts.entry(user.into()).or_default() += 1;
            return Ok(Slot { user: user.into(), counts: self.counts.clone() });
        };
        let hint = format!("end some (see `nodescope sessions`), or raise the agent's --max-{noun}{flag}");
        Err(Error::resource_exhausted(message).hint(hint))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        match counts.get_mut(&self.user) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(counts.remove(&self.user)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_limits_hold_and_slots_come_back() {
        let quota = Quota::new("sessions", 3, 2);
        let ann = [quota.take("ann").unwrap(), quota.take("ann").unwrap()];
        assert!(quota.take("ann").err().unwrap().message.contains("limit for one user"));
        let _bob = quota.take("bob").unwrap();
        assert!(quota.take("bob").err().unwrap().message.contains("has 3 sessions"));
        drop(ann);
        assert!(quota.take("bob").is_ok());
    }
}
