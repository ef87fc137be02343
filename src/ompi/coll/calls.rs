//! A communicator's team, and its collectives.

use super::host::{CollRequest, Request};
use super::{COLLECTIVES, with_collectives};
use crate::coll::{Arithmetic, Sequence, Team};
use crate::matching::context_of;
use crate::mem::{Buffer, BufferMut, Element, Lent, Operator};
use crate::ompi::{output, report};
use crate::proto::schedule::{Call, Kind};
use parking_lot::Mutex;
use std::cell::RefCell;
use std::ffi::{c_int, c_void};

/// MPI lets one thread at a time be in a blocking collective on a communicator, so that sequence needs no lock.
pub struct CollTeam {
    team: Team,
    blocking: RefCell<Sequence>,
    non_blocking: Mutex<Sequence>,
    /// The most bytes in a result that it takes, if it takes any.
    size_limit: Option<usize>,
}

/// A persistent collective, apart from its buffers.
pub struct CollPersistent {
    call: Call,
    arithmetic: Option<Arithmetic>,
    sequence: Mutex<Sequence>,
}

/// Unless both are null, the block of each rank is so many times a call's `len`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CollCounts {
    pub narrow: *const c_int,
    pub wide: *const usize,
}

#[repr(C)]
pub struct CollCall {
    pub kind: Kind,
    pub root: c_int,
    /// The bytes of a broadcast or a reduction, and otherwise those of one rank's block.
    pub len: usize,
    pub counts: CollCounts,
    /// Whether the input lies in the output.
    pub is_in_place: bool,
    /// For a reduction.
    pub op: Operator,
    pub element: Element,
    pub element_size: usize,
}

/// A buffer that a rank does not use may be null.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CollBuffers {
    pub input: *const c_void,
    pub output: *mut c_void,
}

/// The communicator's `id` is the same on all of its ranks. Unless it `is_extended`, only its first word counts.
#[unsafe(no_mangle)]
pub extern "C" fn mca_coll_uct_join(
    communicator: *mut c_void,
    id: &[u64; 2],
    is_extended: bool,
    rank: c_int,
    ranks: c_int,
) -> Box<CollTeam> {
    let settings = with_collectives(|collectives| *collectives.settings());
    let context = if is_extended { context_of(*id) } else { id[0] };
    let is_served = is_extended || settings.contexts.is_none_or(|limit| context < limit);
    if !is_served {
        report::print(format_args!(
            "communicator {context} is past coll_uct_communicators, and is left to the component underneath"
        ));
    }
    let team = Team::new(communicator.expose_provenance(), context, rank as usize, ranks as usize);
    let (blocking, non_blocking) = (team.add_sequence().into(), team.add_sequence().into());
    CollTeam {
        team,
        blocking,
        non_blocking,
        size_limit: is_served.then(|| settings.size_limit.unwrap_or(usize::MAX)),
    }
    .into()
}

/// Gives the memory of its links back.
#[unsafe(no_mangle)]
pub extern "C" fn mca_coll_uct_leave(_team: Box<CollTeam>) {}

/// Whether a call with `total` bytes in its longer buffer is for us. All ranks answer alike.
#[unsafe(no_mangle)]
pub extern "C" fn mca_coll_uct_takes(team: &CollTeam, call: &CollCall, total: usize) -> bool {
    team.size_limit.is_some_and(|limit| total <= limit)
        && (!call.reduces() || call.arithmetic().is_some())
}

/// Does a call that we take. With a request it only starts it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_run(
    team: &CollTeam,
    call: &CollCall,
    buffers: CollBuffers,
    request: *mut CollRequest,
) {
    // SAFETY: the shim passes a count for each rank, and buffers that fit the call and outlast it.
    unsafe {
        let (call, arithmetic) =
            (call.arguments(team), call.reduces().then(|| call.arithmetic()).flatten());
        if !request.is_null() {
            return start((&team.team, &team.non_blocking), (&call, arithmetic), buffers, request);
        }
        let blocking = (&team.team, &mut *team.blocking.borrow_mut());
        let done = with_collectives(|all| {
            all.run(blocking, (&call, arithmetic), |input, output| buffers.of(input, output))
        });
        done.unwrap_or_else(|error| output::abort(&*error));
    }
}

/// For a call that we take. All ranks prepare theirs in the same order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_prepare(
    team: &CollTeam,
    call: &CollCall,
) -> Box<CollPersistent> {
    let (arithmetic, sequence) =
        (call.reduces().then(|| call.arithmetic()).flatten(), team.team.add_sequence().into());
    // SAFETY: the shim passes a count for each rank.
    CollPersistent { call: unsafe { call.arguments(team) }, arithmetic, sequence }.into()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_coll_uct_start(
    team: &CollTeam,
    persistent: &CollPersistent,
    buffers: CollBuffers,
    request: *mut CollRequest,
) {
    let CollPersistent { call, arithmetic, sequence } = persistent;
    // SAFETY: as for `mca_coll_uct_run`.
    unsafe { start((&team.team, sequence), (call, *arithmetic), buffers, request) }
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_coll_uct_discard(_persistent: Box<CollPersistent>) {}

/// # Safety
/// The buffers fit the call, and they and the request stay until that is completed.
unsafe fn start(
    sequence: (&Team, &Mutex<Sequence>),
    call: (&Call, Option<Arithmetic>),
    buffers: CollBuffers,
    request: *mut CollRequest,
) {
    // SAFETY: from the caller.
    let lend = |input, output| unsafe {
        let (input, output) = buffers.of(input, output);
        (Lent::new(input), Lent::new(output))
    };
    with_collectives(|all| all.start(sequence, call, lend, Request(request)))
        .unwrap_or_else(|error| output::abort(&*error));
}

impl CollBuffers {
    /// # Safety
    /// They have so many bytes for `'a`.
    #[inline]
    unsafe fn of<'a>(self, input: usize, output: usize) -> (Buffer<'a>, BufferMut<'a>) {
        // SAFETY: from the caller.
        unsafe {
            (Buffer::new(self.input.cast(), input), BufferMut::new(self.output.cast(), output))
        }
    }
}

impl CollCall {
    #[inline]
    fn reduces(&self) -> bool {
        matches!(self.kind, Kind::Reduce | Kind::Allreduce | Kind::ReduceScatter)
    }

    #[inline]
    fn arithmetic(&self) -> Option<Arithmetic> {
        Arithmetic::new(
            self.op,
            self.element,
            self.element_size,
            |operator, element, size, into, from| {
                assert!(into.len() == from.len());
                let combine = COLLECTIVES.with(|collectives| collectives.library.host.combine);
                // SAFETY: both have that many bytes, and the shim touches only whole elements of them.
                unsafe {
                    combine(
                        operator,
                        element,
                        size,
                        into.as_ptr().cast(),
                        from.as_ptr().cast(),
                        into.len(),
                    )
                }
            },
        )
    }

    /// # Safety
    /// `counts` is null, or has one for each rank.
    #[inline]
    unsafe fn arguments(&self, team: &CollTeam) -> Call {
        let Self { kind, root, len, counts, is_in_place, element_size, .. } = *self;
        let ranks = 0..team.team.ranks();
        // SAFETY: from the caller.
        let count = |rank| unsafe {
            if counts.wide.is_null() {
                *counts.narrow.add(rank) as usize
            } else {
                *counts.wide.add(rank)
            }
        };
        let has_counts = !(counts.narrow.is_null() && counts.wide.is_null());
        let lens = has_counts.then(|| ranks.map(|rank| count(rank) * len).collect());
        // With counts, `len` is that of a type, which ranks may choose differently.
        let len = if has_counts { 0 } else { len };
        Call { kind, root: root as usize, len, lens, element: element_size.max(1), is_in_place }
    }
}
