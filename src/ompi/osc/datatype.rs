//! Open MPI's datatypes, as layouts.

use crate::mem::{Element, Layout, Typemap};
use crate::window::{Error, Result};
use std::ffi::c_void;

/// One side of an access.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct OscData {
    /// An address, or for the target 0. If the bytes are contiguous, the offset of the first is added.
    pub start: *mut u8,
    /// The packed bytes.
    pub size: usize,
    /// Null if the bytes are contiguous.
    pub datatype: *const c_void,
}

#[derive(Clone, Copy)]
#[repr(C)]
#[allow(dead_code, reason = "the shim makes them")]
pub enum OscStep {
    /// `count` blocks of `block` bytes, `stride` apart, from `displacement` on.
    Blocks,
    /// What follows, up to its end, comes `count` times, `stride` apart.
    Loop,
    EndOfLoop,
    /// The datatype has `block` bytes, and its extent is `stride`.
    End,
}

/// One entry of a datatype's description.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct OscEntry {
    pub step: OscStep,
    pub count: usize,
    pub block: usize,
    pub stride: isize,
    pub displacement: isize,
}

/// Gives the entry with this index.
pub type OscDescribe = unsafe extern "C" fn(datatype: *const c_void, index: usize) -> OscEntry;

/// The packed bytes of a [`Element::ShortPair`], and those that it spans.
const SHORT_PAIR: (usize, usize) = (6, 8);

/// The bytes that each element takes in a request, given those in its packed data.
#[inline(always)]
pub fn span_of(element: Element, size: usize) -> usize {
    if element == Element::ShortPair { SHORT_PAIR.1 } else { size }
}

impl OscData {
    /// The lowest byte's distance from `start`, and the layout from there. With a `pair`, its element and
    /// packed size, each block holds whole elements.
    ///
    /// # Safety
    /// `describe` may be called for the datatype.
    pub unsafe fn layout(
        &self,
        describe: OscDescribe,
        pair: Option<(Element, usize)>,
    ) -> Result<(isize, Layout)> {
        if self.datatype.is_null() || self.size == 0 {
            return Ok((0, Layout::contiguous(self.size)));
        }
        // SAFETY: from the caller, and no index follows the end.
        let mut entries = (0..).map(|index| unsafe { describe(self.datatype, index) });
        let (typemap, end) = read(&mut entries);
        let too_large = Error::Type("the data would not fit in an address space");
        let (lower, layout) =
            typemap.layout(self.size / end.block, end.stride).ok_or(too_large.clone())?;
        let Some((element, size)) = pair else { return Ok((lower, layout)) };
        let elements = Typemap::of_elements(&layout, size, span_of(element, size));
        let (first, layout) = elements.layout(1, 0).ok_or(too_large)?;
        Ok((lower + first, layout))
    }
}

/// Reads up to the end of a loop or of the datatype, and returns that too.
fn read(entries: &mut dyn Iterator<Item = OscEntry>) -> (Typemap, OscEntry) {
    let mut typemap = Typemap::default();
    loop {
        let entry @ OscEntry { step, count, block, stride, displacement } =
            entries.next().expect("there is an end");
        match step {
            OscStep::Blocks => typemap.push(displacement, count, block, stride),
            OscStep::Loop => typemap.push_copies(&read(entries).0, count, stride),
            OscStep::EndOfLoop | OscStep::End => return (typemap, entry),
        }
    }
}
