//! Makes pieces on all threads, and hands them on in order.
//!
//! No thread waits for another. Whichever finishes the piece that is due hands it on, with those
//! that are ready behind it, and each buffer that comes free starts the task of a later piece.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::ScopeFifo;

use crate::error::{Error, Result};

/// `make` fills a buffer with the piece of a number below `count`, and `take` gets each in turn.
/// As many pieces are under way as there are `buffers`. The first error of `take` ends the work.
pub fn relay<B: Send>(
    count: usize,
    buffers: &mut [B],
    make: impl Fn(usize, &mut B) + Sync,
    mut take: impl FnMut(&mut B) -> Result<()> + Send,
) -> Result<()> {
    assert!(!buffers.is_empty(), "a piece needs a buffer");
    let state = State { ready: BTreeMap::new(), due: 0, take: Some(&mut take), error: None };
    let relay = Relay { count, lead: buffers.len(), make: &make, state: Mutex::new(state) };
    rayon::in_place_scope_fifo(|scope| {
        for (number, buffer) in buffers.iter_mut().enumerate() {
            relay.start(scope, number, buffer);
        }
    });
    let mut state = relay.state();
    if let Some(error) = state.error.take() {
        return Err(error);
    }
    assert_eq!(state.due, count, "every piece is handed on");
    Ok(())
}

struct Relay<'a, B> {
    count: usize,
    /// How far making may be ahead of taking.
    lead: usize,
    make: &'a (dyn Fn(usize, &mut B) + Sync),
    state: Mutex<State<'a, B>>,
}

type Take<'a, B> = &'a mut (dyn FnMut(&mut B) -> Result<()> + Send);

struct State<'a, B> {
    ready: BTreeMap<usize, &'a mut B>,
    due: usize,
    /// `None` while a thread uses it, and for good after an error.
    take: Option<Take<'a, B>>,
    error: Option<Error>,
}

impl<'a, B: Send> Relay<'a, B> {
    fn start<'s>(&'s self, scope: &ScopeFifo<'s>, number: usize, buffer: &'a mut B) {
        if number < self.count {
            scope.spawn_fifo(move |scope| {
                (self.make)(number, buffer);
                self.hand_on(scope, number, buffer);
            });
        }
    }

    fn hand_on<'s>(&'s self, scope: &ScopeFifo<'s>, number: usize, buffer: &'a mut B) {
        let mut state = self.state();
        state.ready.insert(number, buffer);
        // A thread that is handing on already will find this piece too.
        let Some(take) = state.take.take() else { return };
        let mut due = state.due;
        while let Some(buffer) = state.ready.remove(&due) {
            drop(state);
            if let Err(error) = take(buffer) {
                self.state().error = Some(error);
                return;
            }
            self.start(scope, due + self.lead, buffer);
            due += 1;
            state = self.state();
        }
        state.due = due;
        state.take = Some(take);
    }

    fn state(&self) -> MutexGuard<'_, State<'a, B>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn pieces_arrive_in_order_however_long_each_takes() {
        for (threads, buffers, count) in
            [(1, 1, 5), (2, 8, 0), (2, 8, 3), (8, 3, 500), (3, 16, 500)]
        {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let mut taken = Vec::new();
            let make = |number: usize, buffer: &mut usize| {
                for _ in 0..number % 7 {
                    std::thread::yield_now();
                }
                *buffer = number;
            };
            let take = |buffer: &mut usize| {
                taken.push(*buffer);
                Ok(())
            };
            pool.install(|| relay(count, &mut vec![0; buffers], make, take)).unwrap();
            assert_eq!(taken, Vec::from_iter(0..count));
        }
    }

    #[test]
    fn an_error_ends_the_work() {
        let made = AtomicUsize::new(0);
        let make = |number: usize, buffer: &mut usize| {
            made.fetch_add(1, Ordering::Relaxed);
            *buffer = number;
        };
        let take = |buffer: &mut usize| if *buffer < 10 { Ok(()) } else { Err(Error::new("full")) };
        assert_eq!(relay(1000, &mut [0; 4], make, take).unwrap_err().to_string(), "full");
        // Ten pieces were handed on, and four more were under way.
        assert_eq!(made.into_inner(), 14);
    }
}
