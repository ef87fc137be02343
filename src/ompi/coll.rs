//! The `mca_coll_uct_*` entry points. The shim hands over buffers that are in one piece.

use super::global::Global;
use super::params::coll::CollParameters;
use super::{modex, output, report, runtime, shim};
use crate::coll::{BlockingState, Call, Collectives, Library, Settings, Team};
use crate::mem::{self, Buffer, BufferMut, Combine, Element, Lent, Operator};
use crate::proto::schedule::Algorithm;
use crate::proto::wire::Name;
use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ptr;

static COLLECTIVES: Global<Collectives<OpenMpi>> = Global::new();

/// One communicator's state. MPI lets one thread at a time be in a blocking collective on it.
pub struct CollTeam {
    team: Team,
    blocking: RefCell<BlockingState>,
}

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

struct Request(*mut CollRequest);

// SAFETY: the helper thread only moves it, and any thread of the program may complete it.
unsafe impl Send for Request {}

struct OpenMpi {
    our_job: u32,
}

impl Library for OpenMpi {
    type Request = Request;

    fn bank_address_of(&self, peer: Name) -> Option<Vec<u8>> {
        modex::BANK_ADDRESS.look_up(peer, self.our_job)
    }

    #[inline]
    fn progress(&self) {
        shim::btl_uct_shim_progress();
    }

    fn complete(&self, Request(request): Request) {
        // SAFETY: the shim keeps the request until this call.
        unsafe { ((*request).complete)(request) }
    }
}

#[inline(always)]
fn with_collectives<R>(work: impl FnOnce(&Collectives<OpenMpi>) -> R) -> R {
    runtime::follow_threads();
    COLLECTIVES.with(work)
}

/// Returns the priority, and at 0 opens nothing. Call it before the launcher's exchange of addresses.
/// An error ends the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_open(parameters: &CollParameters, is_listed: bool) -> c_int {
    runtime::bind();
    // SAFETY: the shim passes C strings.
    let (priority, settings) = unsafe { (parameters.priority(is_listed), parameters.settings()) };
    let priority @ 1.. = priority.unwrap_or_else(|error| output::refuse(&error)) else { return 0 };
    let settings = settings.unwrap_or_else(|error| output::refuse(&error));
    // SAFETY: Open MPI is opening the component.
    let (engine, ranks) = unsafe { runtime::join("coll/uct") };
    let library = OpenMpi { our_job: engine.name().job };
    let collectives = Collectives::new(engine, library, Settings { ranks, ..settings });
    let collectives = collectives.unwrap_or_else(|error| output::refuse(&error));
    modex::BANK_ADDRESS.publish(&collectives.address());
    let kib = collectives.team_len() >> 10;
    report::print(format_args!("collectives: {settings}; at most {kib} KiB for each"));
    // SAFETY: as above.
    unsafe { COLLECTIVES.change(|global| *global = Some(collectives)) };
    shim::btl_uct_shim_add_progress(progress);
    priority
}

/// No team is used afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_close() {
    // SAFETY: Open MPI is closing the component.
    unsafe {
        if COLLECTIVES.change(Option::take).map(drop).is_some() {
            runtime::close(shim::btl_uct_shim_is_finalizing());
        }
    }
}

extern "C" fn progress() -> c_int {
    runtime::follow_threads();
    let completed = COLLECTIVES.try_with(Collectives::progress).unwrap_or(Ok(0));
    completed.unwrap_or_else(|error| output::abort(&*error)) as c_int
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
    let team = with_collectives(|collectives| {
        let (job, communicator) = (collectives.name().job, communicator.expose_provenance());
        let name_of = move |rank: usize| {
            let rank = world_rank(ptr::with_exposed_provenance_mut(communicator), rank as c_int);
            Name { job, rank: rank as u32 }
        };
        collectives.join(number as usize, rank as usize, ranks as usize, Box::new(name_of))
    });
    let Some(team) = team else {
        report::print(format_args!(
            "communicator {number} is past coll_uct_communicators, and is left to the component underneath"
        ));
        return ptr::null_mut();
    };
    Box::into_raw(Box::new(CollTeam { team, blocking: RefCell::default() }))
}

/// Call it before the communicator's number is free for another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_leave(team: *mut CollTeam) {
    if !team.is_null() {
        // SAFETY: the shim gives up a team that we made from a box.
        let CollTeam { team, blocking } = *unsafe { Box::from_raw(team) };
        COLLECTIVES.try_with(|collectives| collectives.leave(team, blocking.into_inner()));
    }
}

#[inline]
fn algorithm(kind: CollKind, settings: &Settings) -> Algorithm {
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
    let fits = |all: &Collectives<_>| {
        all.takes(&team.team, algorithm(call.kind, all.settings()), call.block)
    };
    with_collectives(fits) && (!call.reduces() || call.combine().is_some())
}

/// Does a call that we take. With a request it only starts it, and has read the input when it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_run(
    team: &CollTeam,
    call: &CollCall,
    request: *mut CollRequest,
) {
    let CollCall { kind, root, block, input, output, op, element, element_size } = *call;
    let combine = call.reduces().then(|| call.combine()).flatten();
    let arithmetic = (element_size as u8) << 4 | (element as u8) << 2 | op as u8;
    let CollTeam { team, blocking } = team;
    let started = with_collectives(|collectives| {
        let algorithm = algorithm(kind, collectives.settings());
        let call = Call { algorithm, root: root as usize, block, combine, arithmetic };
        let len = block * algorithm.size(team.ranks());
        let input_len = if kind == CollKind::Allgather { block } else { len };
        // SAFETY: a buffer that is not null has that many bytes, and stays until the call has ended.
        unsafe {
            let input = Buffer::new(input.cast(), if input.is_null() { 0 } else { input_len });
            let output = BufferMut::new(output.cast(), if output.is_null() { 0 } else { len });
            if request.is_null() {
                collectives.run((team, &mut blocking.borrow_mut()), &call, input, output)
            } else {
                collectives.start(team, &call, input, (Lent::new(output), Request(request)))
            }
        }
    });
    started.unwrap_or_else(|error| output::abort(&*error));
}

impl CollCall {
    #[inline]
    fn reduces(&self) -> bool {
        matches!(self.kind, CollKind::Reduce | CollKind::Allreduce)
    }

    #[inline]
    fn combine(&self) -> Option<Combine> {
        mem::combine(self.op, self.element, self.element_size)
    }
}
