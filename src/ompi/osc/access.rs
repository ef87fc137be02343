//! Puts, gets and accumulating calls.

use super::datatype::{OscData, OscDescribe, span_of};
use super::{OscError, OscWindow, report};
use crate::mem::{Buffer, Element, Lent, Operator};
use crate::ompi::accelerator;
use crate::ompi::types::text;
use crate::proto::wire::window::Reduction;
use crate::window::{Access, Error, ErrorClass, Kernel, Layouts, Result, Window};
use std::ffi::{c_char, c_int};
use std::ptr::NonNull;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
#[allow(dead_code, reason = "the shim makes them")]
pub enum OscKind {
    Put,
    Get,
    Accumulate,
    GetAccumulate,
    /// Its origin is the new value, and then the one to compare with.
    CompareSwap,
}

/// A side that the call lacks is all zeros.
#[repr(C)]
pub struct OscAccess {
    pub kind: OscKind,
    pub op: Operator,
    /// The predefined type that the sides are made of, and its packed bytes. They are 0 if there is not one.
    pub element: Element,
    pub element_size: u8,
    pub rank: c_int,
    pub displacement: isize,
    pub origin: OscData,
    pub result: OscData,
    pub target: OscData,
    /// Null unless the call has one. It is completed even if the call fails, but then perhaps later.
    pub request: *mut OscRequest,
    pub describe: OscDescribe,
}

/// Is a part of the shim's request.
#[repr(C)]
pub struct OscRequest {
    pub complete: unsafe extern "C" fn(*mut OscRequest, ErrorClass),
    pub call: *const c_char,
}

struct Pending(NonNull<OscRequest>);

// SAFETY: any thread of the program may complete it.
unsafe impl Send for Pending {}
// SAFETY: it is completed once.
unsafe impl Sync for Pending {}

impl Pending {
    fn complete(&self, error: Option<&Error>) {
        // SAFETY: the shim keeps the request until it is completed, and its call is a C string.
        unsafe {
            let OscRequest { complete, call } = *self.0.as_ptr();
            error.inspect(|error| report::show(&text(call), error));
            complete(self.0.as_ptr(), error.map_or(ErrorClass::Success, Error::class));
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_osc_uct_access(window: &OscWindow, call: &OscAccess) -> *mut OscError {
    // SAFETY: MPI's rules keep the program's buffers until the operation has completed.
    window.call(|window| unsafe { call.start(window) })
}

impl OscAccess {
    fn kernel(&self) -> Result<Kernel> {
        let Self { kind, op: operator, element, element_size, .. } = *self;
        let (size, fetches) =
            (span_of(element, element_size.into()) as u8, kind != OscKind::Accumulate);
        match kind {
            OscKind::Put => Ok(Kernel::PUT),
            OscKind::Get => Ok(Kernel::GET),
            OscKind::CompareSwap => Kernel::compare_swap(element, size)
                .ok_or_else(|| Error::Type("the datatype does not have compare-and-swap").into()),
            _ if self.target.size == 0 => Ok(if fetches { Kernel::GET } else { Kernel::PUT }),
            _ if size == 0 && !matches!(operator, Operator::Replace | Operator::NoOp) => {
                Error::Type("the datatypes are not all made of one predefined type").raise()
            }
            _ => Kernel::accumulate(Reduction { operator, element, size }, fetches)
                .ok_or_else(|| Error::Operation(operator.name()).into()),
        }
    }

    /// The packed bytes that it moves. As in a message, the receiving side may have room for more.
    fn size(&self, kernel: Kernel, [origin, result, target]: [usize; 3]) -> Result<usize> {
        let (from, into) = if kernel.fetches() { (target, result) } else { (origin, target) };
        if from > into {
            Error::Truncated { from, into }.raise()
        } else if self.kind == OscKind::GetAccumulate && kernel.sends() && origin != target {
            Error::Type("the origin and the target have different sizes").raise()
        } else {
            Ok(from)
        }
    }

    /// # Safety
    /// The buffers stay until the operation has completed.
    unsafe fn start(&self, window: &Window) -> Result {
        let request = NonNull::new(self.request)
            .map(Pending)
            .map(|pending| window.client().request(move |error| pending.complete(error)));
        let kernel = self.kernel()?;
        let pair =
            Some((self.element, self.element_size.into())).filter(|_| self.element.is_pair());
        // SAFETY: the shim passes the datatypes of a running call.
        let layout = |side: &OscData| unsafe { side.layout(self.describe, pair) };
        let ((first, from), (second, into)) = (layout(&self.origin)?, layout(&self.result)?);
        let (lower, target) = layout(&self.target)?;
        let size = self.size(kernel, [from.size(), into.size(), target.size()])?;
        let starts =
            [self.origin.start.wrapping_offset(first), self.result.start.wrapping_offset(second)];
        let layouts =
            Layouts { from, into, target, lower: lower + self.target.start.addr() as isize };
        let (rank, displacement) = (self.rank as usize, self.displacement);
        let extents = [layouts.from.extent(), layouts.into.extent()];
        let is_on_device =
            (0..2).any(|side| extents[side] > 0 && accelerator::is_on_device(starts[side].cast()));
        // SAFETY: from the caller.
        let (from, into) = unsafe {
            (
                Lent::new(Buffer::new(starts[0], extents[0])),
                Lent::new(Buffer::new(starts[1], extents[1])),
            )
        };
        window.access(
            Access { kernel, rank, displacement, size, from, into, is_on_device },
            layouts,
            request,
        )
    }
}

/// Copies an operand of a compare-and-swap, which may be in a GPU's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mca_osc_uct_read(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the shim passes the element of a running call, and room for it.
    unsafe {
        match accelerator::chosen() {
            Some(gpu) => gpu.copy_raw(to, from, len),
            None => to.copy_from_nonoverlapping(from, len),
        }
    }
}
