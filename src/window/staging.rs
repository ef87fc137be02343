//! Accesses whose origin or result is in a GPU's memory, where the engine does not carry them.

use super::error::Result;
use super::origin::Window;
use super::request::Request;
use super::transfer::{Access, Layouts};
use crate::mem::{Buffer, BufferMut, Element, Layout, Lent};

/// The most packed bytes that are in host memory for one part of an access.
const CHUNK: usize = 512 << 10;

/// The copies in host memory of one part, which starts at `offset` of the packed bytes.
#[derive(Default)]
struct Chunk {
    offset: usize,
    from: Vec<u8>,
    into: Vec<u8>,
}

impl Window {
    /// Does an access in parts, on copies of the origin's buffers, and waits until it is done with them. One
    /// part travels while the next is copied.
    #[cold]
    pub(super) fn stage(
        &self,
        access: Access,
        layouts: Layouts,
        request: Option<Request>,
    ) -> Result {
        let gpu = self.engine.runtime().accelerator().expect("a buffer is a GPU's");
        let Access { kernel, rank, displacement, size, ref from, ref into, .. } = access;
        let gather = |layout: &Layout, buffer: Buffer, offset, packed: &mut [u8]| {
            let mut packed = BufferMut::from(packed);
            layout
                .runs(buffer, offset, packed.len())
                .for_each(|run| gpu.copy(packed.take(run.len()), run));
        };
        let scatter = |Chunk { offset, into: fetched, .. }: Chunk| {
            let mut packed = Buffer::from(&fetched[..]);
            layouts
                .into
                .runs(into.buffer(), offset, packed.len())
                .for_each(|run| gpu.copy(run, packed.take(run.len())));
        };
        let (mut last, mut offset) = (Chunk::default(), 0);
        while offset < size {
            let (start, blocks) =
                layouts.target.part(offset, kernel.whole_elements(CHUNK).min(size - offset));
            let (sent, fetched) = kernel.lengths(blocks.size());
            let mut next = Chunk { offset, from: vec![0; sent], into: vec![0; fetched] };
            gather(&layouts.from, from.buffer(), offset, &mut next.from);
            // The gap in such an element keeps what it holds.
            if kernel.reduction().is_some_and(|how| how.element == Element::ShortPair) {
                gather(&layouts.into, into.buffer().read_only(), offset, &mut next.into);
            }
            self.complete_locally(rank)?;
            // SAFETY: the chunk is kept until the part is complete here, or its target is lost.
            let (from, into) = unsafe {
                (Lent::new(next.from[..].into()), Lent::new((&mut next.into[..]).into()))
            };
            let part = Access {
                kernel,
                rank,
                displacement,
                size: blocks.size(),
                from,
                into,
                is_on_device: false,
            };
            let (from, into, lower) = (
                Layout::contiguous(sent),
                Layout::contiguous(fetched),
                layouts.lower + start as isize,
            );
            let started = self.access(
                part,
                Layouts { from, into, target: blocks.into(), lower },
                request.clone(),
            );
            if started.is_err() {
                return started.and(self.complete_locally(rank));
            }
            scatter(std::mem::replace(&mut last, next));
            offset += blocks.size();
        }
        self.complete_locally(rank).map(|()| scatter(last))
    }
}
