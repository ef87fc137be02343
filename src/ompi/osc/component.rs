//! Opening osc/uct, choosing it for a window, and making and freeing windows.

use super::{OscError, OscWindow, outcome};
use crate::mem::{Buffer, BufferMut, Element, Operator};
use crate::ompi::global::Global;
use crate::ompi::{btl, runtime, shim};
use crate::proto::wire::Name;
use crate::proto::wire::window::{Offer, Reduction};
use crate::window::{Flavor, Library, Windows};
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use zerocopy::FromZeros;

static WINDOWS: Global<Arc<Windows>> = Global::new();

/// Combines `len` bytes of elements, each of `size` bytes, into the first buffer.
pub type OscCombine = unsafe extern "C" fn(
    operator: Operator,
    element: Element,
    size: usize,
    into: *mut c_void,
    from: *const c_void,
    len: usize,
);

struct OpenMpi(OscCombine);

impl Library for OpenMpi {
    fn progress(&self) {
        shim::btl_uct_shim_progress();
    }

    fn combine(&self, how: Reduction, into: BufferMut, from: Buffer) {
        assert!(into.len() == from.len());
        let (ours, theirs) = (into.as_ptr().cast(), from.as_ptr().cast());
        // SAFETY: both have that many bytes, and the shim touches only whole elements of them.
        unsafe { (self.0)(how.operator, how.element, how.size.into(), ours, theirs, into.len()) }
    }
}

/// If the `osc` list names the component, call it before the launcher's exchange of addresses; an error then
/// ends the process. Otherwise it opens nothing new, and returns false in a job without an engine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_osc_uct_open(is_listed: bool, combine: OscCombine) -> bool {
    if !is_listed && runtime::with_engine(|_| ()).is_none() {
        return false;
    }
    // SAFETY: Open MPI is opening the component.
    unsafe {
        let windows = Windows::new(runtime::join("osc/uct").0, Arc::new(OpenMpi(combine)));
        WINDOWS.change(|global| *global = Some(windows));
    }
    shim::btl_uct_shim_bind_accelerator();
    true
}

/// All windows have been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_osc_uct_close() {
    // SAFETY: Open MPI is closing the component.
    unsafe {
        if WINDOWS.change(Option::take).map(drop).is_some() {
            runtime::close(shim::btl_uct_shim_is_finalizing());
        }
    }
}

#[repr(C)]
pub enum OscVote {
    /// Every rank answers so.
    Leave,
    Take,
    /// The ranks may differ, and take the window only if none of them objects.
    Agree,
    Object,
}

/// Whether to take a window although the `osc` list does not name the component: only if the BTL carries
/// the messages among its ranks. `name_of` takes `group` and one of its ranks.
#[unsafe(no_mangle)]
pub extern "C" fn mca_osc_uct_vote(
    ranks: c_int,
    group: *mut c_void,
    name_of: extern "C" fn(*mut c_void, c_int) -> Name,
) -> OscVote {
    let (is_alone, mut names) = (btl::is_alone(), (0..ranks).map(|rank| name_of(group, rank)));
    runtime::follow_threads();
    WINDOWS.with(|windows| match windows.engine() {
        _ if is_alone == Some(true) => OscVote::Take,
        // A rank without an engine would not take part in the vote.
        engine if !names.clone().all(|name| engine.runtime().address_of(name).is_some()) => {
            OscVote::Leave
        }
        engine if is_alone.is_some() && names.all(|name| engine.peer(name).is_ok()) => {
            OscVote::Agree
        }
        _ => OscVote::Object,
    })
}

#[derive(Clone, Copy)]
#[repr(C)]
#[allow(dead_code, reason = "the shim makes them")]
pub enum OscFlavor {
    Created,
    Allocated,
    Dynamic,
}

#[repr(C)]
pub struct OscCreation {
    pub flavor: OscFlavor,
    /// For an allocated window it is set.
    pub base: *mut c_void,
    pub size: usize,
    pub alignment: usize,
    pub unit: isize,
    pub is_single_intrinsic: bool,
    pub rank: c_int,
    pub ranks: c_int,
    pub communicator: *mut c_void,
    /// Gathers `len` bytes from each rank of `communicator` at all of them. False if that fails.
    pub allgather: unsafe extern "C" fn(*mut c_void, *const c_void, *mut c_void, c_int) -> bool,
    /// The result.
    pub window: *mut OscWindow,
}

/// It is collective, and fails on all ranks or on none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_osc_uct_create(creation: &mut OscCreation) -> *mut OscError {
    let OscCreation { base, size, alignment, unit, rank, ranks, communicator, .. } = *creation;
    runtime::follow_threads();
    outcome(WINDOWS.with(|windows| {
        // SAFETY: the program keeps a window's memory until it has freed the window.
        let part = unsafe {
            let flavor = match creation.flavor {
                OscFlavor::Created => Flavor::Created(BufferMut::new(base.cast(), size)),
                OscFlavor::Allocated => Flavor::Allocated { len: size, alignment },
                OscFlavor::Dynamic => Flavor::Dynamic,
            };
            windows.make_part(flavor, unit, creation.is_single_intrinsic)
        };
        let ours = part.as_ref().map_or(Offer::new_zeroed(), |part| part.offer);
        let (mut offers, len) =
            (vec![Offer::new_zeroed(); ranks as usize], size_of::<Offer>() as c_int);
        let (from, into) = ((&raw const ours).cast(), offers.as_mut_ptr().cast());
        // SAFETY: there is room for an offer of each rank, and any bytes are one.
        if !unsafe { (creation.allgather)(communicator, from, into, len) } {
            offers[rank as usize].unit = 0;
        }
        let window = windows.join(part?, rank as usize, &offers)?;
        creation.base = window.base().cast();
        creation.window = Box::into_raw(Box::new(OscWindow { window, errors: 0.into() }));
        Ok(())
    }))
}

/// The window is gone even if this fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_osc_uct_free(window: *mut OscWindow) -> *mut OscError {
    runtime::follow_threads();
    // SAFETY: the shim gives up a window that we made from a box.
    outcome(unsafe { Box::from_raw(window) }.window.free(shim::btl_uct_shim_has_finished()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_osc_uct_attach(
    window: &OscWindow,
    base: *mut c_void,
    size: usize,
) -> *mut OscError {
    // SAFETY: the program keeps the buffer for as long as it is attached.
    window.call(|window| unsafe { window.attach(BufferMut::new(base.cast(), size)) })
}

#[unsafe(no_mangle)]
pub extern "C" fn mca_osc_uct_detach(window: &OscWindow, base: *const c_void) -> *mut OscError {
    window.call(|window| window.detach(base.addr() as u64))
}
