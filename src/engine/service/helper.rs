//! The thread that runs the service, and any errands, while the program computes.
//!
//! With no traffic it sleeps on the service's armed interfaces and uses no CPU. Arming costs the next
//! sender a system call, so while the program is serving traffic itself the helper stays unarmed,
//! and only looks in once a [`NAP`].

use super::{Service, State};
use crate::engine::counters::Counter;
use crate::engine::port::Depth;
use crate::engine::system::{self, Bell};
use crate::engine::tuning::BLINK;
use parking_lot::Mutex;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

const NAP: Duration = Duration::from_millis(2);

/// Further work for the helper, which it does with no lock held. It must not call the host.
pub trait Errand: Send + Sync {
    /// Returns the longest that it can wait for its next run, or `None` if it needs none.
    fn run(&self) -> Option<Duration>;
}

pub struct Helper {
    desk: Arc<Desk>,
    thread: Option<JoinHandle<()>>,
}

struct Desk {
    bell: Bell,
    /// The errands that the helper has not picked up yet; `None` tells it to stop.
    errands: Mutex<Option<Vec<Arc<dyn Errand>>>>,
}

enum Rest {
    For(Duration),
    UntilTraffic(Vec<RawFd>),
}

impl Helper {
    pub fn start(service: Arc<Service>) -> std::io::Result<Self> {
        let desk = Arc::new(Desk { bell: Bell::new()?, errands: Some(Vec::new()).into() });
        let its_desk = desk.clone();
        service.contend();
        let builder = thread::Builder::new().name("btl-uct".into());
        let thread = system::without_signals(|| builder.spawn(move || run(&service, &its_desk)))?;
        Ok(Self { desk, thread: Some(thread) })
    }

    /// Has an errand run until it says that it is over.
    pub fn remind(&self, errand: Arc<dyn Errand>) {
        self.desk.errands.lock().as_mut().expect("the helper runs until its drop").push(errand);
        self.desk.bell.ring();
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        *self.desk.errands.lock() = None;
        self.desk.bell.ring();
        if let Some(thread) = self.thread.take() {
            thread.join().expect("the helper does not panic");
        }
    }
}

fn run(service: &Service, desk: &Desk) {
    system::prefer_short_slices();
    let (mut blink, mut errands) = (BLINK, Vec::new());
    while desk.errands.lock().as_mut().map(|new| errands.append(new)).is_some() {
        let rest = service.state.try_with(|state| {
            let rest = look_in(state, &mut blink);
            service.publish_need(state);
            rest
        });
        let (descriptors, mut limit) = match rest.unwrap_or(Rest::For(NAP)) {
            Rest::For(time) => (Vec::new(), Some(time)),
            Rest::UntilTraffic(descriptors) => (descriptors, None),
        };
        errands.retain(|errand| {
            let wanted = errand.run();
            limit = limit.into_iter().chain(wanted).min();
            wanted.is_some()
        });
        desk.bell.wait(&descriptors, limit);
    }
}

/// `blink` grows for as long as nothing moves, so that a stopped peer does not keep the helper busy.
fn look_in(state: &State, blink: &mut Duration) -> Rest {
    let counters = &state.port.counters;
    state.port.doze_on_rings(false);
    if state.attended.take() & state.busy.take() {
        return Rest::For(NAP);
    }
    let before = counters.get(Counter::Served);
    let moved = state.serve(Depth::Tick) > 0;
    counters.add(Counter::HelperServed, (counters.get(Counter::Served) - before) as usize);
    *blink = if moved { BLINK } else { NAP.min(*blink * 2) };
    // The first attempt may only clear the signal that woke us.
    let arm = || state.port.arm().or_else(|| state.port.arm());
    match state.owed.borrow().is_empty().then(arm).flatten() {
        Some(descriptors) => Rest::UntilTraffic(descriptors),
        None if moved => Rest::For(Duration::ZERO),
        None => Rest::For(*blink),
    }
}
