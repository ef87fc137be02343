//! The thread that runs the service while the program computes.
//!
//! With no traffic it sleeps on the service's armed interfaces and uses no CPU. Arming costs the next
//! sender a system call, so while the program is serving traffic itself the helper stays unarmed,
//! and only looks in once a [`NAP`].

use super::{Service, State};
use crate::engine::counters::Counter;
use crate::engine::port::Depth;
use crate::engine::system::{self, Bell};
use std::os::fd::RawFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

const NAP: Duration = Duration::from_millis(2);
/// The wait for room to reply in, when nobody else is polling.
const BLINK: Duration = Duration::from_micros(50);

pub struct Helper {
    stop: Arc<Bell>,
    thread: Option<JoinHandle<()>>,
}

enum Rest {
    For(Duration),
    UntilTraffic(Vec<RawFd>),
}

impl Helper {
    pub fn start(service: Arc<Service>) -> std::io::Result<Self> {
        let stop = Arc::new(Bell::new()?);
        let bell = stop.clone();
        service.state.contend();
        let builder = thread::Builder::new().name("btl-uct".into());
        let thread = system::without_signals(|| builder.spawn(move || run(&service, &bell)))?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.stop.ring();
        if let Some(thread) = self.thread.take() {
            thread.join().expect("the helper does not panic");
        }
    }
}

fn run(service: &Service, stop: &Bell) {
    system::prefer_short_slices();
    let mut blink = BLINK;
    loop {
        let rest = service.state.try_with(|state| {
            let rest = look_in(state, &mut blink);
            service.publish_need(state);
            rest
        });
        let stopped = match rest.unwrap_or(Rest::For(NAP)) {
            Rest::For(time) => stop.wait(&[], Some(time)),
            Rest::UntilTraffic(descriptors) => stop.wait(&descriptors, None),
        };
        if stopped {
            return;
        }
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
