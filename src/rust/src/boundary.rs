//! How a call from R starts, reports progress and ends.

use std::panic::{AssertUnwindSafe, catch_unwind};

use extendr_api::prelude::*;
use smide_core::batch::{Progress, supervise};
use smide_core::error::{Error, Result};

use crate::convert::Arguments;

/// Runs an entry point. Faults go back as values, which `call_engine()` raises in R: extendr would
/// pass their text through a C format string, where a `%` is unsafe.
pub fn respond(arguments: List, body: impl FnOnce(&Arguments) -> Result<List>) -> List {
    let arguments = Arguments::new(arguments);
    match catch_unwind(AssertUnwindSafe(|| body(&arguments))) {
        Ok(Ok(value)) => list!(value = value),
        Ok(Err(Error::Invalid(message))) => list!(error = "invalid", message = message),
        Ok(Err(Error::Interrupted)) => list!(error = "interrupted"),
        Err(panic) => {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let message = formatted.or(panic.downcast_ref::<&str>().copied());
            list!(error = "panic", message = message.unwrap_or("unknown cause"))
        }
    }
}

/// Runs `work` on the call's `threads`, while R's thread calls its `poll` function.
/// `work` must not touch R. An interrupt ends `poll` early, which stops the work.
pub fn in_parallel<T: Send>(
    arguments: &Arguments,
    work: impl FnOnce(&Progress) -> Result<T> + Send,
) -> Result<T> {
    let poll = arguments.function("poll")?;
    let keep_going = |done: usize| {
        poll.call(pairlist!(done as f64)).is_ok_and(|answer| answer.as_bool() == Some(true))
    };
    supervise(arguments.value("threads")?, keep_going, work)
}
