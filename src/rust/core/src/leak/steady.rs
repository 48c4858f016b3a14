//! Which genes keep their level between groups of cells, and so may measure a cell's size.

/// A gene that is this many SDs from the typical change keeps `1 / e` of its weight.
const REACH: f64 = 2.5;
/// The least SD of unchanged genes around the typical change, beyond their sampling error.
const LEAST_SPREAD: f64 = 0.03;
/// Genes whose log ratio has a larger sampling variance do not say what is typical.
const NOISIEST: f64 = 0.25;
/// With up to the first number of such genes none is weighted down, and from the second all can be.
const FADE: [f64; 2] = [4.0, 12.0];
/// The median of the square of a standard normal variable.
const MEDIAN_SQUARE: f64 = 0.455;

/// One gene in one group.
pub struct Level {
    pub count: f64,
    /// The counts expected from the cells themselves, and from their neighbors.
    pub own: f64,
    pub leak: f64,
}

/// Lowers `steadiness` for the genes that change in any of the `groups`, each with a level per gene.
pub fn weigh_down_changes(groups: &[Vec<Level>], steadiness: &mut [f64]) {
    // The largest of many squares is larger by chance alone.
    let allowance = 2.0 * (groups.len().max(2) as f64 / 2.0).ln();
    for levels in groups {
        let changes: Vec<[f64; 2]> = levels.iter().map(log_ratio).collect();
        let clear: Vec<[f64; 2]> = changes.iter().copied().filter(|c| c[1] < NOISIEST).collect();
        let fade = ((clear.len() as f64 - FADE[0]) / (FADE[1] - FADE[0])).min(1.0);
        if fade <= 0.0 {
            continue;
        }
        let (center, spread) = typical_change(&clear);
        for (weight, [change, variance]) in steadiness.iter_mut().zip(changes) {
            let excess = ((change - center).powi(2) / (variance + spread) - allowance).max(0.0);
            *weight = weight.min(1.0 - fade + fade * (-excess / (REACH * REACH)).exp());
        }
    }
}

/// The log of the own counts over those expected, and its sampling variance.
fn log_ratio(&Level { count, own, leak }: &Level) -> [f64; 2] {
    let expected = own + 0.5;
    [(((count - leak).max(0.0) + 0.5) / expected).ln(), (own + leak + 1.0) / (expected * expected)]
}

/// The weighted median change, and the variance around it that leaves half of the genes within
/// their normal quartiles. If most genes change, that variance is large and none stands out.
fn typical_change(changes: &[[f64; 2]]) -> (f64, f64) {
    let (mut center, mut spread) = (0.0, NOISIEST);
    for _ in 0..3 {
        let weighted = |value: &dyn Fn(f64, f64) -> f64| {
            let pair = |&[change, variance]: &[f64; 2]| {
                [value(change, variance), 1.0 / (variance + spread)]
            };
            weighted_median(changes.iter().map(pair).collect())
        };
        center = weighted(&|change, _| change);
        spread = weighted(&|change, variance| (change - center).powi(2) / MEDIAN_SQUARE - variance)
            .max(LEAST_SPREAD * LEAST_SPREAD);
    }
    (center, spread)
}

fn weighted_median(mut pairs: Vec<[f64; 2]>) -> f64 {
    pairs.sort_unstable_by(|a, b| a[0].total_cmp(&b[0]));
    let mut left = pairs.iter().map(|[_, weight]| weight).sum::<f64>() / 2.0;
    let middle = pairs.iter().find(|[_, weight]| {
        left -= weight;
        left < 0.0
    });
    middle.map_or(0.0, |[value, _]| *value)
}
