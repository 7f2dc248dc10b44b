//! Builds a table in which each value stands once. Stacks are sent and kept as indexes into such tables of frames.

use std::{collections::HashMap, hash::Hash};

/// Numbers each distinct value by the order in which it first came.
pub struct Numbered<T>(HashMap<T, u32>);

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Hash + Eq> Numbered<T> {
    pub fn number(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Each value is at the index of its number.
    pub fn into_list(self) -> Vec<T> {
        let mut numbered = Vec::from_iter(self.0);
        numbered.sort_unstable_by_key(|(_, number)| *number);
        numbered.into_iter().map(|(value, _)| value).collect()
    }
}
