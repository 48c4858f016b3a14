//! The rank-based inverse normal transform, for many vectors of one length.

use statrs::distribution::{ContinuousCDF, Normal};

/// Blom's offset, the default of `RankNorm()`.
const OFFSET: f64 = 0.375;
/// Sums of the same terms in another order or unit differ by rounding, and must still tie.
const TIE_TOLERANCE: f64 = 1e-11;
const DIGIT_BITS: u32 = 11;

/// `qnorm((rank - 3/8) / (n + 1/4))` for every rank that averaging ties can give.
pub struct NormalScores {
    /// Element `i` is for rank `(i + 1) / 2`.
    by_half_rank: Vec<f64>,
}

#[derive(Default)]
pub struct RankWorkspace {
    /// A coarse sort key in the high half and a position in the low half.
    entries: Vec<u64>,
    spare: Vec<u64>,
    sorted: Vec<f64>,
}

impl NormalScores {
    pub fn new(n: usize) -> Self {
        let normal = Normal::standard();
        let score = |i| {
            normal.inverse_cdf(((i + 1) as f64 / 2.0 - OFFSET) / (n as f64 + 1.0 - 2.0 * OFFSET))
        };
        let lower: Vec<f64> = (0..n).map(score).collect();
        let upper = lower.iter().rev().map(|score| -score);
        Self { by_half_rank: lower.iter().copied().chain([0.0]).chain(upper).collect() }
    }

    /// Replaces `values` by their scores, and returns the scores that `probes` have among them.
    pub fn transform(
        &self,
        values: &mut [f64],
        probes: [f64; 2],
        work: &mut RankWorkspace,
    ) -> [f64; 2] {
        work.sort_nonzero(values);
        let RankWorkspace { entries, sorted, .. } = work;
        let n_zeros = values.len() - sorted.len();
        let probed = probes.map(|probe| {
            let margin = TIE_TOLERANCE * probe.abs();
            let below = sorted.partition_point(|&value| value < probe - margin);
            let up_to = sorted.partition_point(|&value| value <= probe + margin);
            self.by_half_rank
                [below + up_to + n_zeros * (usize::from(probe > 0.0) + usize::from(probe >= 0.0))]
        });

        values.fill(self.by_half_rank[2 * sorted.partition_point(|&value| value < 0.0) + n_zeros]);
        let mut start = 0;
        for tied in sorted.chunk_by(|a, b| b - a <= TIE_TOLERANCE * b.abs()) {
            let below = start + if tied[0] > 0.0 { n_zeros } else { 0 };
            let score = self.by_half_rank[2 * below + tied.len()];
            entries[start..start + tied.len()]
                .iter()
                .for_each(|&entry| values[position(entry)] = score);
            start += tied.len();
        }
        probed
    }
}

fn position(entry: u64) -> usize {
    entry as u32 as usize
}

/// A whole number that sorts as `value` does, though values that are close may share one.
fn coarse_key(value: f64) -> u32 {
    let bits = (value.to_bits() >> 32) as u32;
    bits ^ (((bits as i32) >> 31) as u32 | (1 << 31))
}

impl RankWorkspace {
    /// Two counting passes order the values by a 22-bit key, which few of them share; comparisons
    /// settle those. Zeros, often most of a lag, stay out.
    fn sort_nonzero(&mut self, values: &[f64]) {
        self.entries.resize(values.len(), 0);
        let mut count = 0;
        for (position, &value) in values.iter().enumerate() {
            self.entries[count] = u64::from(coarse_key(value)) << 32 | position as u64;
            count += usize::from(value != 0.0);
        }
        self.entries.truncate(count);
        self.spare.resize(count, 0);

        let keys = self.entries.iter().map(|entry| (entry >> 32) as u32);
        let (low, high) =
            keys.fold((u32::MAX, 0), |(low, high), key| (low.min(key), high.max(key)));
        let shift = (32 - high.saturating_sub(low).leading_zeros()).saturating_sub(2 * DIGIT_BITS);
        let key = |entry: u64| (((entry >> 32) as u32 - low) >> shift) as usize;
        counting_sort(&self.entries, &mut self.spare, key);
        counting_sort(&self.spare, &mut self.entries, |entry| key(entry) >> DIGIT_BITS);
        for same in
            self.entries.chunk_by_mut(|&a, &b| key(a) == key(b)).filter(|same| same.len() > 1)
        {
            same.sort_unstable_by(|&a, &b| values[position(a)].total_cmp(&values[position(b)]));
        }
        self.sorted.clear();
        self.sorted.extend(self.entries.iter().map(|&entry| values[position(entry)]));
    }
}

/// A stable sort by the lowest digit of `key`.
fn counting_sort(entries: &[u64], sorted: &mut [u64], key: impl Fn(u64) -> usize) {
    const BASE: usize = 1 << DIGIT_BITS;
    let mut next = [0u32; BASE];
    entries.iter().for_each(|&entry| next[key(entry) % BASE] += 1);
    next.iter_mut().fold(0, |start, slot| start + std::mem::replace(slot, start));
    for &entry in entries {
        let slot = &mut next[key(entry) % BASE];
        sorted[*slot as usize] = entry;
        *slot += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_are_those_of_mean_ranks() {
        // Signs, zeros, ties, and values that differ only in their low bits.
        let value = |i: i32| f64::from(i * 37 % 23 - 6) * (1.0 + 1e-9 * f64::from(i % 3));
        let values: Vec<f64> = (0..500).map(value).collect();
        let mut ours = values.clone();
        NormalScores::new(500).transform(&mut ours, [0.0; 2], &mut RankWorkspace::default());
        for (ours, value) in ours.iter().zip(&values) {
            let below = values.iter().filter(|other| *other < value).count() as f64;
            let tied = values.iter().filter(|other| *other == value).count() as f64;
            let share = (below + (tied + 1.0) / 2.0 - 0.375) / 500.25;
            assert!((ours - Normal::standard().inverse_cdf(share)).abs() < 1e-9, "{value}");
        }
    }
}
