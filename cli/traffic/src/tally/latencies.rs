//! Percentiles in bounded memory.

use sketches_ddsketch::{Config, DDSketch};

/// Up to this many, each value is kept.
const MAX_EXACT: usize = 512;
const RELATIVE_ERROR: f64 = 0.01;
/// Enough for a microsecond to a day.
const MAX_BINS: u32 = 1280;

/// In microseconds.
#[derive(Clone)]
pub enum Latencies {
    Exact(Vec<u64>),
    Sketched(Box<DDSketch>),
}

impl Default for Latencies {
    fn default() -> Self {
        Self::Exact(Vec::new())
    }
}

impl Latencies {
    fn sketch(&mut self) -> Option<&mut DDSketch> {
        if let Self::Exact(values) = self {
            let mut sketch = DDSketch::new(Config::new(RELATIVE_ERROR, MAX_BINS, 0.5));
            values.iter().for_each(|value| sketch.add(*value as f64));
            *self = Self::Sketched(sketch.into());
        }
        if let Self::Sketched(sketch) = self { Some(sketch) } else { None }
    }

    pub fn add(&mut self, microseconds: u64) {
        match self {
            Self::Exact(values) if values.len() < MAX_EXACT => values.push(microseconds),
            _ => self.sketch().into_iter().for_each(|sketch| sketch.add(microseconds as f64)),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        match other {
            Self::Exact(values) => values.iter().for_each(|value| self.add(*value)),
            // Only sketches with other settings fail to merge.
            Self::Sketched(other) => drop(self.sketch().map(|sketch| sketch.merge(other))),
        }
    }

    /// The least value that at least this share of them do not exceed.
    pub fn percentile(&mut self, percent: usize) -> Option<u64> {
        let index_among = |count: usize| (count * percent).div_ceil(100).checked_sub(1);
        match self {
            Self::Exact(values) => {
                let index = index_among(values.len())?;
                Some(*values.select_nth_unstable(index).1)
            }
            Self::Sketched(sketch) => {
                // The sketch rounds a rank down.
                let share = (index_among(sketch.count())? as f64 + 0.5) / (sketch.count() - 1) as f64;
                sketch.quantile(share.min(1.0)).ok()?.map(|value| value.round() as u64)
            }
        }
    }
}

#[test]
fn percentiles_are_exact_for_few_values_and_within_a_percent_for_many() {
    for count in [1, 10, 500, 100_000] {
        let [mut odd, mut even] = <[Latencies; 2]>::default();
        (1..=count).for_each(|value| if value % 2 == 1 { &mut odd } else { &mut even }.add(value * 100));
        odd.merge(&even);
        for percent in [50, 99] {
            let exact = (count * percent).div_ceil(100) * 100;
            let error = odd.percentile(percent as usize).unwrap().abs_diff(exact);
            assert!(error <= if count > 500 { exact / 100 } else { 0 }, "{count} {percent} {error}");
        }
    }
}
