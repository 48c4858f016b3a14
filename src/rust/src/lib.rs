//! The R binding: it converts values and relays progress, and holds no statistics.

use extendr_api::prelude::*;

mod background;
mod boundary;
mod convert;
mod covariates;
mod ctsv;
mod effects;
mod fit;
mod leak;
mod learn;
mod neighbors;
mod spatial;
mod spots;

// The count respects the process's CPU affinity and its container's quota.
#[extendr]
fn rust_available_threads(arguments: List) -> List {
    boundary::respond(arguments, |_| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(list!(threads = threads as i32))
    })
}

extendr_module! {
    mod smiDE;
    use covariates;
    use leak;
    use neighbors;
    use fit;
    use learn;
    use spatial;
    fn rust_available_threads;
    use ctsv;
}
