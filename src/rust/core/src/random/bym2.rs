//! BYM2 (Riebler and others 2016): a scaled intrinsic autoregression `s` on the Delaunay graph of
//! the cluster centers, plus independent noise.
//!
//! The effects are the field `x = s + noise`, then `s`. The parameters are the variances of the two
//! parts: their sum is the field's variance, and the share of `s` is the mixing. In place of a
//! sum-to-zero constraint, which is dense, the mean of `s` over each connected piece of tissue has
//! the variance of `s`.

use serde::Deserialize;

use super::{Loading, Precision, RandomEffect, Start, TailPrior};
use crate::error::{Error, Result};
use crate::linalg::log_determinant::ShiftedLogDeterminant;
use crate::linalg::selected_inverse::SelectedInverse;
use crate::linalg::sparse::{Entry, Pattern, SparseCholesky};
use crate::math::parameter::{Parameter, Scale};
use crate::spatial::graph::delaunay_edges;
use crate::spatial::{Point, members_by_code};

/// The prior of the mixing is tabulated for logits within this bound.
const LOGIT_LIMIT: f64 = 14.0;

#[derive(Deserialize)]
pub struct Bym2Priors {
    /// `P(sd > bound)`
    pub sd: TailPrior,
    /// `P(mixing < bound)`
    pub mixing: TailPrior,
}

pub struct Bym2 {
    clusters: Vec<usize>,
    n_nodes: usize,
    /// Those of the autoregression, diagonal first; then `(x, x)` and `(x, s)` for each node.
    entries: Vec<Entry>,
    /// The precision `R` of `s` at unit variance.
    structure: Vec<f64>,
    log_determinant: f64,
    /// The trace of `R^-1`.
    total_variance: f64,
    /// `ln |R + e^t I|`
    shifted: ShiftedLogDeterminant,
    priors: Bym2Priors,
}

/// For each node, the first node of its connected piece.
fn pieces(n_nodes: usize, edges: &[Entry]) -> Vec<usize> {
    let mut adjacent = vec![Vec::new(); n_nodes];
    for &[a, b] in edges {
        adjacent[a as usize].push(b as usize);
        adjacent[b as usize].push(a as usize);
    }
    let mut piece = vec![usize::MAX; n_nodes];
    for first in 0..n_nodes {
        let mut reached = vec![first];
        while let Some(node) = reached.pop() {
            if piece[node] == usize::MAX {
                piece[node] = first;
                reached.extend(&adjacent[node]);
            }
        }
    }
    piece
}

impl Bym2 {
    pub fn new(
        clusters: Vec<usize>,
        centers: &[Point],
        samples: &[usize],
        priors: Bym2Priors,
    ) -> Result<Self> {
        let n_nodes = centers.len();
        let mut links: Vec<Entry> = (0..n_nodes as u32).map(|node| [node; 2]).collect();
        for members in members_by_code(samples) {
            let places: Vec<Point> = members.iter().map(|&node| centers[node]).collect();
            links
                .extend(delaunay_edges(&places).iter().map(|edge| edge.map(|i| members[i] as u32)));
        }
        let piece_of = pieces(n_nodes, &links[n_nodes..]);
        let pieces = members_by_code(&piece_of);

        let pattern = Pattern::new(n_nodes, links.iter().copied())?;
        let (mut cholesky, mut inverse) =
            (SparseCholesky::new(&pattern), SelectedInverse::new(&pattern));
        // The Laplacian of each piece times its scale, plus `ridge / size` on the diagonal.
        let mut invert = |scales: &[f64], ridge: f64| {
            let mut structure = vec![0.0; n_nodes];
            for nodes in &pieces {
                nodes.iter().for_each(|&node| structure[node] = ridge / nodes.len() as f64);
            }
            for &[a, b] in &links[n_nodes..] {
                let scale = scales[piece_of[a as usize]];
                structure[a as usize] += scale;
                structure[b as usize] += scale;
                structure.push(-scale);
            }
            let mut matrix = vec![0.0; pattern.n_entries()];
            links
                .iter()
                .zip(&structure)
                .for_each(|(&link, &x)| matrix[pattern.position(link) as usize] = x);
            cholesky
                .factorize(&matrix)
                .map_err(|_| Error::Invalid("The graph is degenerate.".into()))?;
            inverse.compute(&cholesky);
            let variance = |&link: &Entry| inverse.values[pattern.position(link) as usize];
            let variances: Vec<f64> = links[..n_nodes].iter().map(variance).collect();
            Ok((structure, variances, cholesky.log_determinant()))
        };

        // Each piece is scaled so that its variances about its mean have geometric mean 1.
        const FAINT: f64 = 1e-2;
        let mut scales = vec![1.0; n_nodes];
        let (_, variances, _) = invert(&scales, FAINT)?;
        for nodes in pieces.iter().filter(|nodes| nodes.len() > 1) {
            let logs = nodes.iter().map(|&node| (variances[node] - 1.0 / FAINT).ln());
            scales[nodes[0]] = (logs.sum::<f64>() / nodes.len() as f64).exp();
        }
        let (structure, variances, log_determinant) = invert(&scales, 1.0)?;

        let span = -LOGIT_LIMIT..=LOGIT_LIMIT;
        let shifted = ShiftedLogDeterminant::new(&links, &structure, &vec![1.0; n_nodes], span)?;
        let offset = n_nodes as u32;
        let entries = (links.iter().map(|link| link.map(|node| node + offset)))
            .chain((0..offset).flat_map(|node| [[node, node], [node, node + offset]]))
            .collect();
        let total_variance = variances.iter().sum();
        Ok(Self {
            clusters,
            n_nodes,
            entries,
            structure,
            log_determinant,
            total_variance,
            shifted,
            priors,
        })
    }

    /// `sqrt(2 KL)` from independent noise to the mixture with this logit, and its derivative.
    fn divergence(&self, logit: f64) -> (f64, f64) {
        let (n, mixing) = (self.n_nodes as f64, 1.0 / (1.0 + (-logit).exp()));
        let (shifted, shifted_slope) = self.shifted.at(logit);
        let log_determinant = n * (1.0 - mixing).ln() + shifted - self.log_determinant;
        let excess = self.total_variance - n;
        let distance = (mixing * excess - log_determinant).max(1e-300).sqrt();
        let slope = mixing * (1.0 - mixing) * excess + n * mixing - shifted_slope;
        (distance, slope / (2.0 * distance))
    }

    /// The log density of the mixing's logit, when the divergence is exponential. Below a mixing of
    /// 0.25% the series is too coarse, and the divergence is taken as proportional to the mixing.
    fn log_mixing_prior(&self, logit: f64) -> f64 {
        let TailPrior { bound, probability } = self.priors.mixing;
        let rate = -(1.0 - probability).ln() / self.divergence((bound / (1.0 - bound)).ln()).0;
        let held = logit.clamp(-6.0, LOGIT_LIMIT - 6.0);
        let (distance, slope) = self.divergence(held);
        slope.max(1e-300).ln()
            - rate * distance * (logit - held).min(0.0).exp()
            - (logit - held).abs()
    }
}

impl RandomEffect for Bym2 {
    fn size(&self) -> usize {
        2 * self.n_nodes
    }

    fn n_field_nodes(&self) -> usize {
        self.n_nodes
    }

    fn loadings(&self) -> Vec<Loading> {
        vec![Loading::indicator(&self.clusters)]
    }

    fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn start(&self, start: Start) -> Vec<Parameter> {
        let scale = Scale::Positive { pivot: 0.0 };
        let part = |share: f64| Parameter {
            scale,
            ..Parameter::variance(share * start.variance, start.unit)
        };
        vec![part(0.85), part(0.15)]
    }

    fn precision(&self, theta: &[f64], out: &mut Precision) {
        let (smooth, noise) = (theta[0], theta[1]);
        for index in 0..self.entries.len() {
            let from_noise = match index.checked_sub(self.structure.len()) {
                None => f64::from(index < self.n_nodes),
                Some(pair) => [1.0, -1.0][pair % 2],
            } / noise;
            let from_smooth = self.structure.get(index).map_or(0.0, |value| value / smooth);
            out.values[index] = from_smooth + from_noise;
            out.slopes[0][index] = -from_smooth / smooth;
            out.slopes[1][index] = -from_noise / noise;
        }
        let n = self.n_nodes as f64;
        out.log_determinant = self.log_determinant - n * (smooth * noise).ln();
        out.log_determinant_slopes = vec![-n / smooth, -n / noise];
    }

    fn pull_products(&self, theta: &[f64], _: &Precision, u: &[f64], pulls: &[&[f64]]) -> Vec<f64> {
        let own = |k: usize| pulls[k].iter().zip(u).map(|(r, u)| r * u).sum::<f64>() / theta[k];
        vec![own(0), 0.0, 0.0, own(1)]
    }

    fn describe(&self, theta: &[f64]) -> Vec<f64> {
        let variance = theta[0] + theta[1];
        vec![variance.sqrt(), f64::NAN, theta[0] / variance]
    }

    /// The map from the log variances to the log SD and the logit has a constant Jacobian.
    fn log_prior(&self, theta: &[f64]) -> Option<f64> {
        let sd = self.priors.sd;
        let of_sd = sd.log_density(self.describe(theta)[0] / sd.bound);
        Some(of_sd + self.log_mixing_prior((theta[0] / theta[1]).ln()))
    }
}
