//! Runs work on worker threads while the calling thread reports progress and listens for a stop.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use crate::error::{Error, Failure, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What the workers and the calling thread share.
#[derive(Default)]
pub struct Progress {
    done: AtomicUsize,
    stopped: AtomicBool,
}

impl Progress {
    pub fn advance(&self, items: usize) {
        self.done.fetch_add(items, Relaxed);
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }
}

thread_local! {
    /// On a worker, the progress of the run that it belongs to.
    static RUN: OnceCell<Arc<Progress>> = const { OnceCell::new() };
}

/// Long loops call this. If the run was stopped, it unwinds to [`supervise`], without a message.
pub fn leave_if_stopped() {
    if RUN.with(|run| run.get().is_some_and(|progress| progress.is_stopped())) {
        resume_unwind(Box::new(()));
    }
}

/// Runs `work` inside a pool of `threads`, so that rayon's parallel iterators use that pool.
/// Meanwhile the calling thread gives `keep_going` the number of finished items ten times a second.
/// The pool is built per call because rayon's global pool hangs in a forked process.
pub fn supervise<T: Send>(
    threads: usize,
    mut keep_going: impl FnMut(usize) -> bool,
    work: impl FnOnce(&Progress) -> Result<T> + Send,
) -> Result<T> {
    let shared = Arc::new(Progress::default());
    let (progress, for_workers) = (&*shared, Arc::clone(&shared));
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads.max(1))
        .start_handler(move |_| RUN.with(|run| _ = run.set(Arc::clone(&for_workers))))
        .build()
        .map_err(|cause| Error::Invalid(format!("cannot start {threads} threads: {cause}")))?;
    let (sender, receiver) = channel();
    let outcome = pool.in_place_scope(|scope| {
        scope.spawn(move |_| {
            let _ = sender.send(catch_unwind(AssertUnwindSafe(|| work(progress))));
        });
        loop {
            match receiver.recv_timeout(POLL_INTERVAL) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Disconnected) => unreachable!("the worker always answers"),
                Err(RecvTimeoutError::Timeout) => {
                    if !progress.is_stopped() && !keep_going(progress.done.load(Relaxed)) {
                        progress.stopped.store(true, Relaxed);
                    }
                }
            }
        }
    });
    if progress.is_stopped() {
        return Err(Error::Interrupted);
    }
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Applies `fit` to genes `0..n_genes` on the current pool, with one workspace per thread.
/// No value may carry over between genes in a workspace, so the thread count changes no result.
pub fn map_genes<Workspace, T: Send>(
    n_genes: usize,
    progress: &Progress,
    new_workspace: impl Fn() -> Workspace + Sync,
    fit: impl Fn(usize, &mut Workspace) -> std::result::Result<T, Failure> + Sync,
) -> Vec<std::result::Result<T, Failure>> {
    let next = AtomicUsize::new(0);
    let per_thread = rayon::broadcast(|_| {
        let mut workspace = None;
        let mut fits = Vec::new();
        loop {
            let gene = next.fetch_add(1, Relaxed);
            if gene >= n_genes || progress.is_stopped() {
                return fits;
            }
            let work = workspace.get_or_insert_with(&new_workspace);
            let outcome = catch_unwind(AssertUnwindSafe(|| fit(gene, work))).unwrap_or_else(|_| {
                workspace = None;
                Err(Failure::Internal)
            });
            fits.push((gene, outcome));
            progress.advance(1);
        }
    });
    let mut fits: Vec<_> = per_thread.into_iter().flatten().collect();
    fits.sort_unstable_by_key(|(gene, _)| *gene);
    fits.into_iter().map(|(_, outcome)| outcome).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_costs_one_gene() {
        let fit = |gene, _: &mut ()| if gene == 2 { panic!("bug") } else { Ok(gene) };
        let fits = supervise(2, |_| true, |progress| Ok(map_genes(4, progress, || (), fit)));
        assert_eq!(fits, Ok(vec![Ok(0), Ok(1), Err(Failure::Internal), Ok(3)]));
    }

    #[test]
    fn a_stop_ends_the_run() {
        let slow = |_, _: &mut ()| {
            std::thread::sleep(Duration::from_millis(10));
            Ok(())
        };
        let work = |progress: &Progress| Ok(map_genes(1_000_000, progress, || (), slow));
        assert_eq!(supervise(2, |_| false, work), Err(Error::Interrupted));
    }
}
