//! Random terms and spatial fields, as `engine_fit()` describes them in R.

use smide_core::error::{Error, Result};
use smide_core::random::RandomEffect;
use smide_core::random::bym2::Bym2;
use smide_core::random::gaussian_process::GaussianProcess;
use smide_core::random::grouped::Grouped;
use smide_core::random::spde::{Mesh, Spde};

use crate::convert::Arguments;

/// Reading needs R's thread, while building may be slow and belongs on the workers.
pub type Builder<'a> = Box<dyn FnOnce() -> Result<Box<dyn RandomEffect>> + Send + 'a>;

fn builder<'a, Effect: RandomEffect + 'static>(
    build: impl FnOnce() -> Result<Effect> + Send + 'a,
) -> Builder<'a> {
    Box::new(move || Ok(Box::new(build()?)))
}

pub fn read_term(term: &Arguments) -> Result<impl FnOnce() -> Result<Grouped> + Send> {
    let (groups, values) = (term.indices("group")?, term.doubles("values")?);
    Ok(move || Grouped::new(groups, values))
}

pub fn read_field(field: &Arguments) -> Result<Builder<'_>> {
    let (nodes, samples) = (field.points("nodes")?, field.indices("sample")?);
    let loadings = field.indices("loadings")?;
    Ok(match field.value::<String>("name")?.as_str() {
        "clusters" => builder(move || Grouped::intercepts(loadings)),
        "gp" => {
            let options = field.value("options")?;
            let cells = field.optional("cells", Arguments::points)?;
            builder(move || Ok(GaussianProcess::new(loadings, cells, nodes, &samples, &options)))
        }
        "bym2" => {
            let priors = field.value("options")?;
            builder(move || Bym2::new(loadings, &nodes, &samples, priors))
        }
        "spde" => {
            let (corners, priors) = (field.indices("triangles")?, field.value("options")?);
            let count = corners.len() / 3;
            let triangles =
                (0..count).map(|row| [0, 1, 2].map(|k| corners[row + k * count])).collect();
            let mesh =
                Mesh { nodes, triangles, corners: loadings, weights: field.doubles("weights")? };
            builder(move || Spde::new(mesh, priors))
        }
        other => return Err(Error::Invalid(format!("unknown spatial model: {other}"))),
    })
}
