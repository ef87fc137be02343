//! Scopes, which count unfinished one-sided operations so that a flush can wait for just those.

use super::completion::Completion;
use super::deferred::Deferred;
use super::error::Error;
use parking_lot::Mutex;
use slab::Slab;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A group of one-sided operations, such as those of a window or of an OpenSHMEM context.
///
/// It is only a number. Each context keeps its own count for it, so that starting an operation takes no
/// atomic instruction.
#[derive(Debug)]
pub struct Scope(u32);

struct State {
    /// The first of its operations'.
    error: Option<Arc<Error>>,
    may_repeat_puts: bool,
}

/// The scopes that exist in a process.
#[derive(Default)]
pub struct Scopes {
    open: Mutex<Slab<State>>,
    /// Spares a flush the lock until something has failed.
    has_errors: AtomicBool,
}

impl Scopes {
    pub fn open(&self, may_repeat_puts: bool) -> Scope {
        Scope(self.open.lock().insert(State { error: None, may_repeat_puts }) as u32)
    }

    pub fn close(&self, scope: Scope) {
        self.open.lock().try_remove(scope.0 as usize);
    }

    /// Those that are open.
    pub fn all(&self) -> Vec<Scope> {
        self.open.lock().iter().map(|(number, _)| Scope(number as u32)).collect()
    }

    #[inline]
    pub fn error_of(&self, scope: &Scope) -> Option<Arc<Error>> {
        let look = || self.open.lock().get(scope.0 as usize)?.error.clone();
        self.has_errors.load(Ordering::Acquire).then(look).flatten()
    }
}

/// One unfinished operation. The path that carries it hands it back to [`Operations::finish`].
#[must_use]
pub struct InFlight {
    /// Where its completion is kept, which spares the paths from moving the closure around.
    completion: Option<u32>,
    scope: u32,
    epoch: u32,
}

impl InFlight {
    /// For further operations that are part of this one.
    pub(super) fn scope(&self) -> Scope {
        Scope(self.scope)
    }
}

/// Stands for the operations of a scope that one context had begun at some moment.
#[derive(Clone, Copy)]
pub struct Mark {
    scope: u32,
    epoch: u32,
}

/// A context's unfinished operations.
pub struct Operations {
    total: Cell<usize>,
    by_scope: RefCell<Vec<Counts>>,
    completions: RefCell<Completions>,
    deferred: Rc<Deferred>,
    scopes: Arc<Scopes>,
}

/// Each mark starts an epoch, so that a flush ends although other threads keep adding operations.
#[derive(Default)]
struct Counts {
    epoch: u32,
    current: usize,
    /// The counts of earlier epochs, oldest first. The first is never 0.
    earlier: VecDeque<usize>,
}

impl Operations {
    pub fn new(deferred: Rc<Deferred>, scopes: Arc<Scopes>) -> Self {
        let (total, by_scope, completions) = Default::default();
        Self { total, by_scope, completions, deferred, scopes }
    }

    #[inline(always)]
    pub fn begin(&self, &Scope(scope): &Scope, completion: Option<Completion>) -> InFlight {
        let completion = completion.map(
            #[inline(always)]
            |completion| self.completions.borrow_mut().insert(completion),
        );
        let by_scope = &mut *self.by_scope.borrow_mut();
        let counts = match by_scope.get_mut(scope as usize) {
            Some(counts) => counts,
            None => grow(by_scope, scope as usize),
        };
        counts.current += 1;
        self.total.set(self.total.get() + 1);
        InFlight { completion, scope, epoch: counts.epoch }
    }

    /// The operation is visible at its target, and what it fetched is in place.
    #[inline(always)]
    pub fn finish(&self, operation: InFlight) {
        self.end(operation, None);
    }

    /// The same, but its completion runs at once. Nothing of the engine's may be borrowed.
    pub fn finish_now(&self, operation: InFlight) {
        let completion = operation.completion.map(|key| self.completions.borrow_mut().remove(key));
        self.finish(InFlight { completion: None, ..operation });
        if let Some(completion) = completion {
            completion.run(Ok(()));
        }
    }

    #[cold]
    pub fn fail(&self, operation: InFlight, error: &Arc<Error>) {
        if let Some(scope) = self.scopes.open.lock().get_mut(operation.scope as usize) {
            scope.error.get_or_insert_with(|| error.clone());
        }
        self.scopes.has_errors.store(true, Ordering::Release);
        self.end(operation, Some(error.clone()));
    }

    /// The same, for an error that the runtime has not heard of.
    #[cold]
    pub fn fail_and_report(&self, operation: InFlight, error: Arc<Error>) {
        self.fail(operation, &error);
        self.deferred.report_error(error);
    }

    #[inline(always)]
    fn end(&self, InFlight { completion, scope, epoch }: InFlight, error: Option<Arc<Error>>) {
        self.total.set(self.total.get() - 1);
        self.by_scope.borrow_mut()[scope as usize].end(epoch);
        if let Some(key) = completion {
            self.deferred.complete(self.completions.borrow_mut().remove(key), error);
        }
    }

    /// Whether a put of this operation's scope may be done twice.
    pub fn may_repeat(&self, operation: &InFlight) -> bool {
        self.scopes
            .open
            .lock()
            .get(operation.scope as usize)
            .is_some_and(|scope| scope.may_repeat_puts)
    }

    /// How many are unfinished, in all scopes.
    #[inline(always)]
    pub fn total(&self) -> usize {
        self.total.get()
    }

    #[inline]
    pub fn is_empty(&self, scope: &Scope) -> bool {
        let by_scope = self.by_scope.borrow();
        by_scope.get(scope.0 as usize).is_none_or(|of| of.current == 0 && of.earlier.is_empty())
    }

    pub fn mark(&self, &Scope(scope): &Scope) -> Mark {
        let by_scope = &mut *self.by_scope.borrow_mut();
        let counts = grow(by_scope, scope as usize);
        if counts.current > 0 {
            counts.earlier.push_back(std::mem::take(&mut counts.current));
            counts.epoch = counts.epoch.wrapping_add(1);
        }
        Mark { scope, epoch: counts.epoch }
    }

    pub fn have_ended(&self, mark: Mark) -> bool {
        let counts = &self.by_scope.borrow()[mark.scope as usize];
        counts.earlier.len() <= counts.epoch.wrapping_sub(mark.epoch) as usize
    }
}

/// A slab whose insertion is inlined, so that a completion is written straight to its place.
#[derive(Default)]
struct Completions {
    places: Vec<Option<Completion>>,
    free: Vec<u32>,
}

impl Completions {
    #[inline(always)]
    fn insert(&mut self, completion: Completion) -> u32 {
        let key = self.free.pop().unwrap_or_else(|| self.add_place());
        // The place is empty, so there is nothing to drop.
        std::mem::forget(self.places[key as usize].replace(completion));
        key
    }

    #[cold]
    fn add_place(&mut self) -> u32 {
        self.places.push(None);
        self.places.len() as u32 - 1
    }

    #[inline(always)]
    fn remove(&mut self, key: u32) -> Completion {
        self.free.push(key);
        self.places[key as usize].take().expect("an operation ends once")
    }
}

impl Counts {
    #[inline(always)]
    fn end(&mut self, epoch: u32) {
        if epoch == self.epoch { self.current -= 1 } else { self.end_earlier(epoch) }
    }

    fn end_earlier(&mut self, epoch: u32) {
        let index = self.earlier.len() - self.epoch.wrapping_sub(epoch) as usize;
        self.earlier[index] -= 1;
        while self.earlier.front() == Some(&0) {
            self.earlier.pop_front();
        }
    }
}

#[inline(never)]
fn grow(by_scope: &mut Vec<Counts>, scope: usize) -> &mut Counts {
    by_scope.resize_with(by_scope.len().max(scope + 1), Counts::default);
    &mut by_scope[scope]
}
