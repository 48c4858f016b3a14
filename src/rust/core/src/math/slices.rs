//! Grouping and cutting of long slices.

use std::ops::Range;

/// Where each of the keys `0..n_keys` starts in a stable sort, then the end; and the sorted positions.
pub fn counting_sort(
    keys: impl Iterator<Item = usize> + Clone,
    n_keys: usize,
) -> (Vec<usize>, Vec<u32>) {
    let mut starts = vec![0; n_keys + 2];
    keys.clone().for_each(|key| starts[key + 2] += 1);
    (1..=n_keys).for_each(|key| starts[key + 1] += starts[key]);
    let mut order = vec![0; starts.pop().unwrap_or(0)];
    for (key, position) in keys.zip(0..) {
        order[starts[key + 1]] = position;
        starts[key + 1] += 1;
    }
    (starts, order)
}

/// Cuts the increasing, disjoint `spans` out of `values`.
pub fn cut_out<T>(
    mut values: &mut [T],
    spans: impl Iterator<Item = Range<usize>>,
) -> Vec<&mut [T]> {
    let mut taken = 0;
    let cut = |span: Range<usize>| {
        let head = values.split_off_mut(..span.end - taken).expect("the spans lie within");
        &mut head[span.start - std::mem::replace(&mut taken, span.end)..]
    };
    spans.map(cut).collect()
}
