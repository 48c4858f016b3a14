//! Branch-free kernels that the compiler turns into vector instructions.
//!
//! Call them inside [`vectorized!`]: elsewhere `mul_add` is a library call and they are slow.
//! Sums run over a fixed number of lanes, so every processor rounds them the same way.

/// Compiles the body once per instruction set and picks the best at run time.
#[macro_export]
macro_rules! vectorized {
    ($body:expr) => {
        $crate::math::simd::dispatch(
            #[inline(always)]
            || $body,
        )
    };
}

/// The bound makes the closure `FnOnce`. Any other kind is called through a shim that the compiler
/// does not inline when the body is long, and the body then gets no vector instructions.
#[inline(always)]
pub fn dispatch<T>(body: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(body)
}

const LANES: usize = 16;
const LN_2_HIGH: f64 = 6.931_471_803_691_238e-1;
const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;
/// Adding 1.5 * 2^52 rounds to a whole number and leaves it in the low bits.
const ROUNDER: f64 = 6_755_399_441_055_744.0;

#[inline(always)]
fn polynomial<const N: usize>(x: f64, coefficients: [f64; N]) -> f64 {
    let mut value = coefficients[N - 1];
    for power in (0..N - 1).rev() {
        value = value.mul_add(x, coefficients[power]);
    }
    value
}

/// `e^x` to about 1e-15 relative; `x` is held within +-700.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    const INVERSE_FACTORIALS: [f64; 13] = {
        let mut terms = [1.0; 13];
        let mut power = 1;
        while power < 13 {
            terms[power] = terms[power - 1] / power as f64;
            power += 1;
        }
        terms
    };
    let x = x.clamp(-700.0, 700.0);
    let shifted = x.mul_add(std::f64::consts::LOG2_E, ROUNDER);
    let twos = shifted - ROUNDER;
    let rest = twos.mul_add(-LN_2_LOW, twos.mul_add(-LN_2_HIGH, x));
    let scale = f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52);
    polynomial(rest, INVERSE_FACTORIALS) * scale
}

/// Natural logarithm of a positive, normal number: `x = 2^k m` and `ln m = 2 atanh((m-1)/(m+1))`.
#[inline(always)]
pub fn ln(x: f64) -> f64 {
    ln_with_excess(x, 0.0)
}

/// `ln(1 + x)` for `x >= 0`, accurate for tiny `x`.
#[inline(always)]
pub fn ln_1p(x: f64) -> f64 {
    let rounded = 1.0 + x;
    ln_with_excess(rounded, if x < 0.4 { x - (rounded - 1.0) } else { 0.0 })
}

/// `excess` is what rounding took from `x`; it must be zero unless `x` is within [0.71, 1.41].
#[inline(always)]
fn ln_with_excess(x: f64, excess: f64) -> f64 {
    const ODD_RECIPROCALS: [f64; 10] = {
        let mut terms = [0.0; 10];
        let mut index = 0;
        while index < 10 {
            terms[index] = 2.0 / (2 * index + 1) as f64;
            index += 1;
        }
        terms
    };
    const ROOT_HALF: u64 = std::f64::consts::FRAC_1_SQRT_2.to_bits();
    let bits = x.to_bits().wrapping_add(1f64.to_bits() - ROOT_HALF);
    let twos = f64::from_bits(ROUNDER.to_bits() | (bits >> 52)) - (ROUNDER + 1023.0);
    let mantissa = f64::from_bits((bits & ((1 << 52) - 1)) + ROOT_HALF);
    let ratio = (mantissa - 1.0 + excess) / (mantissa + 1.0);
    let series = polynomial(ratio * ratio, ODD_RECIPROCALS);
    twos.mul_add(std::f64::consts::LN_2, ratio * series)
}

/// Sum of `term(values)`, where `values` holds one element of each column.
#[inline(always)]
pub fn sum_by<const N: usize>(columns: [&[f64]; N], term: impl Fn([f64; N]) -> f64) -> f64 {
    let len = columns[0].len();
    let whole = len - len % LANES;
    let mut total = 0.0;
    if whole > 0 {
        let mut lanes = [0.0; LANES];
        for start in (0..whole).step_by(LANES) {
            let mut block = [[0.0; LANES]; N];
            for column in 0..N {
                block[column].copy_from_slice(&columns[column][start..start + LANES]);
            }
            for lane in 0..LANES {
                lanes[lane] += term(std::array::from_fn(|column| block[column][lane]));
            }
        }
        total = sum_lanes(&lanes);
    }
    #[allow(clippy::needless_range_loop)] // it indexes each column, not the list of columns
    for index in whole..len {
        total += term(std::array::from_fn(|column| columns[column][index]));
    }
    total
}

/// Out of line, so that the compiler keeps the lanes of the loop above in whole registers.
#[inline(never)]
fn sum_lanes(lanes: &[f64; LANES]) -> f64 {
    let quarters: [f64; 4] =
        std::array::from_fn(|i| (lanes[i] + lanes[i + 4]) + (lanes[i + 8] + lanes[i + 12]));
    (quarters[0] + quarters[1]) + (quarters[2] + quarters[3])
}

#[inline(always)]
pub fn sum(values: &[f64]) -> f64 {
    sum_by([values], |[value]| value)
}

#[inline(always)]
pub fn dot(left: &[f64], right: &[f64]) -> f64 {
    sum_by([left, right], |[a, b]| a * b)
}

/// Sets each element of `out` to `term(values)`, where `values` holds one element of each column.
#[inline(always)]
pub fn fill<const N: usize>(out: &mut [f64], columns: [&[f64]; N], term: impl Fn([f64; N]) -> f64) {
    update(
        out,
        columns,
        #[inline(always)]
        move |_, values| term(values),
    );
}

/// Replaces each element of `out` by `term(element, values)`.
#[inline(always)]
pub fn update<const N: usize>(
    out: &mut [f64],
    mut columns: [&[f64]; N],
    term: impl Fn(f64, [f64; N]) -> f64,
) {
    for column in &mut columns {
        *column = &column[..out.len()];
    }
    for index in 0..out.len() {
        out[index] = term(out[index], std::array::from_fn(|column| columns[column][index]));
    }
}

/// `target += scale * values`.
#[inline(always)]
pub fn add_scaled(target: &mut [f64], scale: f64, values: &[f64]) {
    for (target, value) in target.iter_mut().zip(values) {
        *target += scale * value;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_match_the_standard_library() {
        for step in -6000..6000 {
            let x = f64::from(step) * 0.1003;
            let positive = x.exp();
            assert!((exp(x) / positive - 1.0).abs() < 2e-15, "exp({x})");
            assert!((ln(positive) - x).abs() < 2e-15 * x.abs().max(1.0), "ln({positive})");
            assert!((ln_1p(positive) / positive.ln_1p() - 1.0).abs() < 2e-15, "ln_1p({positive})");
        }
    }

    #[test]
    fn sums_cover_every_length() {
        let values: Vec<f64> = (1..=70).map(f64::from).collect();
        for len in 0..=70 {
            let squares = len * (len + 1) * (2 * len + 1) / 6;
            assert_eq!(vectorized!(dot(&values[..len], &values[..len])), squares as f64);
        }
    }
}
