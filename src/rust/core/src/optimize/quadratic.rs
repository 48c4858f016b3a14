//! The quadratic `gradient' s - s' curvature s / 2`, by which a step is chosen.

use faer::Mat;

use crate::linalg::dense::DenseCholesky;
use crate::math::simd::dot;

const MAX_SWEEPS: usize = 2000;
/// A sweep that moves no coordinate further than this is the last.
const SETTLED: f64 = 1e-12;
/// The least curvature along a coordinate. With this little, a step runs to the edge of its box.
const FLAT: f64 = 1e-12;
/// A secant update keeps at least this share of the curvature along its step.
const LEAST_SEEN: f64 = 0.2;

/// The step that maximizes the quadratic, with each coordinate within its `limits`, which must allow
/// zero. A curvature that is not positive definite is first made so, and the step is always uphill.
pub fn maximize_in_box(gradient: &[f64], mut curvature: Mat<f64>, limits: &[[f64; 2]]) -> Vec<f64> {
    make_positive(&mut curvature);
    let mut step = vec![0.0; gradient.len()];
    for _ in 0..MAX_SWEEPS {
        let mut largest_move = 0f64;
        for (k, [lowest, highest]) in limits.iter().enumerate() {
            let slope = gradient[k] - dot(curvature.col_as_slice(k), &step);
            let best = (step[k] + slope / curvature[(k, k)]).max(*lowest).min(*highest);
            largest_move = largest_move.max((best - step[k]).abs());
            step[k] = best;
        }
        if largest_move < SETTLED {
            break;
        }
    }
    step
}

/// Raises the diagonal above zero, and shrinks the rest until the matrix is positive definite.
pub(super) fn make_positive(matrix: &mut Mat<f64>) {
    let size = matrix.nrows();
    (0..size).for_each(|k| matrix[(k, k)] = matrix[(k, k)].max(FLAT));
    let flat = |matrix: &Mat<f64>| -> Vec<f64> {
        (0..size).flat_map(|k| matrix.col_as_slice(k)).copied().collect()
    };
    while matrix.is_all_finite() && DenseCholesky::of(&flat(matrix)).is_err() {
        *matrix = Mat::from_fn(size, size, |i, j| matrix[(i, j)] * if i == j { 1.0 } else { 0.9 });
    }
}

pub(super) fn times(curvature: &Mat<f64>, step: &[f64]) -> Vec<f64> {
    (0..step.len()).map(|k| dot(curvature.col_as_slice(k), step)).collect()
}

/// Powell's damped BFGS update, for a step `moved` over which the gradient fell by `fall`.
pub(super) fn secant_update(curvature: &mut Mat<f64>, moved: &[f64], mut fall: Vec<f64>) {
    let expected = times(curvature, moved);
    let (assumed, seen) = (dot(moved, &expected), dot(moved, &fall));
    if assumed < 1e-14 {
        return;
    }
    if seen < LEAST_SEEN * assumed {
        let share = (1.0 - LEAST_SEEN) * assumed / (assumed - seen);
        fall.iter_mut().zip(&expected).for_each(|(f, e)| *f = share * *f + (1.0 - share) * e);
    }
    let seen = dot(moved, &fall);
    *curvature = Mat::from_fn(moved.len(), moved.len(), |i, j| {
        curvature[(i, j)] + fall[i] * fall[j] / seen - expected[i] * expected[j] / assumed
    });
}

#[cfg(test)]
mod tests {
    use faer::mat;

    use super::*;

    #[test]
    fn the_maximum_is_the_vertex_or_on_an_edge() {
        let best = |gradient: [f64; 2], curvature| {
            maximize_in_box(&gradient, curvature, &[[-1.0, 1.0], [0.0, 1.0]])
        };
        assert_eq!(best([1.0, 1.0], mat![[2.0, 0.0], [0.0, 4.0]]), [0.5, 0.25]);
        assert_eq!(best([1.0, -1.0], mat![[2.0, 1.0], [1.0, 4.0]]), [0.5, 0.0]);
        assert_eq!(best([-1.0, 1.0], mat![[-2.0, 0.0], [0.0, 4.0]]), [-1.0, 0.25]);
        let on_a_saddle = best([0.1, 0.2], mat![[1.0, 3.0], [3.0, 1.0]]);
        assert!(dot(&on_a_saddle, &[0.1, 0.2]) > 0.0);
    }
}
