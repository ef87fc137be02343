//! The `mca_coll_uct_*` entry points. The shim hands over buffers that are in one piece.

mod parameters;

pub use parameters::NAMES;

use super::host::{self, Ompi};
use super::{engine, lifetime, modex, report, shim, threads};
use crate::engine::{Call, Team, TeamHost, TeamSettings, Teams};
use crate::schedule::{self, Algorithm, Element, Operator};
use crate::uct::Span;
use crate::wire::Name;
use parameters::CollParameters;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Set while the component is open.
static TEAMS: AtomicPtr<Teams<'static, Ompi>> = AtomicPtr::new(ptr::null_mut());

pub struct CollTeam(Team<'static, Ompi>);

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
#[allow(dead_code, reason = "the shim makes them")]
pub enum CollKind {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Allgather,
    Alltoall,
}

/// A buffer that a rank does not use may be null.
#[repr(C)]
pub struct CollCall {
    pub kind: CollKind,
    pub root: c_int,
    /// The bytes of one rank's contribution; in an all-to-all, to one rank.
    pub block: usize,
    pub input: *const c_void,
    pub output: *mut c_void,
    /// For a reduction.
    pub op: Operator,
    pub element: Element,
    pub element_size: usize,
}

/// Starts the shim's request.
#[repr(C)]
pub struct CollRequest {
    pub complete: unsafe extern "C" fn(*mut CollRequest),
}

pub struct Request(*mut CollRequest);

// SAFETY: the helper thread only moves it, and any thread of the program may complete it.
unsafe impl Send for Request {}

impl TeamHost for Ompi {
    type Request = Request;

    fn bank_card_of(&self, peer: Name) -> Option<Vec<u8>> {
        modex::BANK_CARD.look_up(peer)
    }

    #[inline]
    fn idle(&self) {
        shim::btl_uct_shim_progress();
    }

    fn completed(&self, Request(request): Request) {
        // SAFETY: the shim keeps the request until this call.
        unsafe { ((*request).complete)(request) }
    }
}

#[inline]
fn teams() -> Option<&'static Teams<'static, Ompi>> {
    threads::follow();
    // SAFETY: the host makes no other call while it closes the component.
    unsafe { TEAMS.load(Relaxed).as_ref() }
}

/// Returns the priority, and at 0 opens nothing. Call it before the launcher's exchange of addresses.
/// A fault ends the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_open(parameters: &CollParameters, is_listed: bool) -> c_int {
    lifetime::meet_host();
    // SAFETY: the shim passes C strings.
    let (priority, settings) = unsafe { (parameters.priority(is_listed), parameters.settings()) };
    let priority @ 1.. = priority.unwrap_or_else(|fault| lifetime::refuse(&fault)) else {
        return 0;
    };
    let settings = settings.unwrap_or_else(|fault| lifetime::refuse(&fault));
    let (engine, ranks) = lifetime::join("coll/uct");
    let teams = Teams::new(engine, TeamSettings { ranks, ..settings });
    let teams = teams.unwrap_or_else(|fault| lifetime::refuse(&fault));
    modex::BANK_CARD.publish(&teams.card());
    report::print(format_args!(
        "collectives: {settings}; at most {} KiB for each",
        teams.team_len() >> 10
    ));
    TEAMS.store(Box::into_raw(Box::new(teams)), Relaxed);
    shim::btl_uct_shim_add_progress(progress);
    priority
}

/// No team is used afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_close() {
    let teams = TEAMS.swap(ptr::null_mut(), Relaxed);
    if !teams.is_null() {
        // SAFETY: the pointer came from a box.
        drop(unsafe { Box::from_raw(teams) });
        lifetime::close(shim::btl_uct_shim_is_finalizing());
    }
}

extern "C" fn progress() -> c_int {
    teams()
        .map_or(0, |teams| teams.progress().unwrap_or_else(|fault| host::give_up(&fault)) as c_int)
}

/// Null if `number`, which is the same on all of the communicator's ranks, is past the limit.
/// `world_rank` takes `communicator` and one of its ranks, for as long as the team lives.
#[unsafe(no_mangle)]
pub extern "C" fn mca_coll_uct_join(
    number: u32,
    rank: c_int,
    ranks: c_int,
    communicator: *mut c_void,
    world_rank: extern "C" fn(*mut c_void, c_int) -> c_int,
) -> *mut CollTeam {
    let (job, communicator) = (engine().name().job, communicator.expose_provenance());
    let name_of = move |rank: usize| {
        let rank = world_rank(ptr::with_exposed_provenance_mut(communicator), rank as c_int);
        Name { job, rank: rank as u32 }
    };
    let (number, rank, ranks) = (number as usize, rank as usize, ranks as usize);
    let team = teams().and_then(|teams| Team::new(teams, number, rank, ranks, Box::new(name_of)));
    if team.is_none() {
        report::print(format_args!(
            "communicator {number} is past coll_uct_communicators, and is left to the host"
        ));
    }
    team.map_or(ptr::null_mut(), |team| Box::into_raw(Box::new(CollTeam(team))))
}

/// Call it before the communicator's number is free for another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_leave(team: *mut CollTeam) {
    if !team.is_null() && teams().is_some() {
        // SAFETY: the shim gives up a team that we made from a box, and what it borrows is alive.
        drop(unsafe { Box::from_raw(team) });
    }
}

#[inline]
fn algorithm(kind: CollKind) -> Algorithm {
    let settings = teams().expect("the host calls coll/uct only while it is open").settings();
    match kind {
        CollKind::Barrier => settings.barrier,
        CollKind::Broadcast => Algorithm::Broadcast,
        CollKind::Reduce => Algorithm::Reduce,
        CollKind::Allreduce => Algorithm::Allreduce,
        CollKind::Allgather => settings.allgather,
        CollKind::Alltoall => Algorithm::Bruck,
    }
}

/// Whether a call is for us. It looks at neither buffer, and all ranks answer alike.
#[unsafe(no_mangle)]
pub extern "C" fn mca_coll_uct_takes(team: &CollTeam, call: &CollCall) -> bool {
    team.0.takes(algorithm(call.kind), call.block) && (!call.reduces() || call.combine().is_some())
}

/// Does a call that we take. With a request it only starts it, and has read the input when it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_run(
    team: &CollTeam,
    call: &CollCall,
    request: *mut CollRequest,
) {
    let CollCall { kind, root, block, input, output, op, element, element_size } = *call;
    let (team, algorithm) = (&team.0, algorithm(kind));
    let len = block * algorithm.size(team.ranks());
    // SAFETY: a buffer that is not null has that many bytes, and stays until the call has ended.
    let span = |start: *mut c_void, len| unsafe {
        Span::new(start.cast(), if start.is_null() { 0 } else { len })
    };
    let call = Call {
        algorithm,
        root: root as usize,
        block,
        combine: call.reduces().then(|| call.combine()).flatten(),
        arithmetic: (element_size as u8) << 4 | (element as u8) << 2 | op as u8,
        input: span(input.cast_mut(), if kind == CollKind::Allgather { block } else { len }),
        output: span(output, len),
    };
    let started =
        if request.is_null() { team.run(&call) } else { team.start(&call, Request(request)) };
    started.unwrap_or_else(|fault| host::give_up(&fault));
}

impl CollCall {
    #[inline]
    fn reduces(&self) -> bool {
        matches!(self.kind, CollKind::Reduce | CollKind::Allreduce)
    }

    #[inline]
    fn combine(&self) -> Option<schedule::Combine> {
        schedule::combine(self.op, self.element, self.element_size)
    }
}
