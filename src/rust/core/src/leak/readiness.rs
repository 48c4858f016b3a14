//! How readily a gene leaks: the factor `k` by which its leak exceeds what the mixture expects.
//!
//! Within small patches of tissue, `y_i = a_patch s_i + k leak_i` is fitted by weighted least
//! squares. A spatial field then ends in `a_patch`, and `k` comes only from the cells that hold more
//! foreign transcripts than those next to them. Left to the mixed model, `k` would also take up any
//! field that the cells share with their neighbors.

/// The dispersion that sets the weights.
const DISPERSION: f64 = 0.3;
/// A cell's own expression may follow its foreign transcripts by this share per SD of those.
const OWN_RESPONSE: f64 = 0.1;
/// The prior of `k` is a t distribution around 1, with so many degrees of freedom.
const PRIOR_DF: f64 = 4.0;
/// No number of cells gives `k` more closely than to this share.
const LEAST_ERROR: f64 = 0.1;
const LEAST_READINESS: f64 = 0.05;

/// One gene in the modeled cells.
pub struct Columns<'a> {
    pub counts: &'a [f64],
    pub sizes: &'a [f64],
    pub leak: &'a [f64],
    pub patches: &'a [usize],
}

/// The posterior mean of `k`, and its SD as a share of that. `sums` has an element per patch.
pub fn readiness(of: &Columns, prior_sd: f64, sums: &mut [[f64; 3]]) -> (f64, f64) {
    let [count, size, leak] = [of.counts, of.sizes, of.leak].map(|x| x.iter().sum::<f64>());
    let own_rate = |k: f64| (count - k * leak).max(0.02 * count) / size;
    let (rate, scale) = ((count - leak).max(0.1 * count) / size, (count / leak).min(1.0));
    let cells = || {
        let each = of.counts.iter().zip(of.sizes).zip(of.leak).zip(of.patches);
        each.map(move |(((&count, &size), &leak), &patch)| {
            let mean = rate * size + scale * leak;
            (1.0 / (mean * (1.0 + DISPERSION * mean)), count, size, leak, patch)
        })
    };
    sums.fill([0.0; 3]);
    for (weight, count, size, leak, patch) in cells() {
        let [by_size, by_leak, by_count] = &mut sums[patch];
        *by_size += weight * size * size;
        *by_leak += weight * size * leak;
        *by_count += weight * size * count;
    }
    for [by_size, by_leak, by_count] in sums.iter_mut() {
        (*by_leak, *by_count) = (*by_leak / *by_size, *by_count / *by_size);
    }
    // With `x` and `y` less their regressions on the size: w x^2, w x y, and their products.
    let [mut xx, mut xy, mut xx_xx, mut xx_xy, mut xy_xy, mut sizes] = [0.0; 6];
    for (weight, count, size, leak, patch) in cells() {
        let (x, y) = (leak - sums[patch][1] * size, count - sums[patch][2] * size);
        let (square, product) = (weight * x * x, weight * x * y);
        (xx, xy, sizes) = (xx + square, xy + product, sizes + weight * size * size);
        xx_xx += square * square;
        xx_xy += square * product;
        xy_xy += product * product;
    }
    if !(xx > 1e-9 && xx.is_finite()) {
        return (1.0, prior_sd);
    }
    let slope = xy / xx;
    let sandwich = (xy_xy - 2.0 * slope * xx_xy + slope * slope * xx_xx) / (xx * xx);
    let variance =
        sandwich.max(1.0 / xx) + (OWN_RESPONSE * own_rate(slope.max(0.0))).powi(2) * sizes / xx;

    let (mut k, mut posterior_variance) = (1.0f64, 0.0);
    for _ in 0..5 {
        let prior =
            (PRIOR_DF * prior_sd * prior_sd + (k - 1.0).powi(2) + posterior_variance) / PRIOR_DF;
        posterior_variance = 1.0 / (1.0 / prior + 1.0 / variance);
        k = posterior_variance * (1.0 / prior + slope / variance);
    }
    let k = k.max(LEAST_READINESS);
    (k, (posterior_variance / (k * k) + LEAST_ERROR * LEAST_ERROR).sqrt())
}
