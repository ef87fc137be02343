//! Where the bytes of a transfer lie within a buffer.

use super::buffer::{Buffer, BufferMut};
use std::sync::Arc;

/// `count` blocks of `block` bytes, whose starts are `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    count: usize,
    block: usize,
    stride: usize,
}

impl Strided {
    /// `None` if the blocks would not fit in an address space.
    pub fn new(count: usize, block: usize, stride: usize) -> Option<Self> {
        count.checked_mul(block)?;
        count.saturating_sub(1).checked_mul(stride)?.checked_add(block)?;
        Some(Self { count, block, stride })
    }

    #[inline]
    pub fn one_block(block: usize) -> Self {
        Self { count: 1, block, stride: block }
    }

    pub fn count(self) -> usize {
        self.count
    }

    pub fn block(self) -> usize {
        self.block
    }

    pub fn stride(self) -> usize {
        self.stride
    }

    /// The bytes in all blocks.
    pub fn size(self) -> usize {
        self.count * self.block
    }

    /// The bytes from the start of the first block to the end of the last.
    pub fn extent(self) -> usize {
        if self.size() == 0 { 0 } else { (self.count - 1) * self.stride + self.block }
    }

    #[inline]
    fn part(self, offset: usize, limit: usize) -> (usize, Self) {
        let Self { count, block, stride } = self;
        if count == 1 {
            return (offset, Self::one_block(limit.min(block - offset)));
        }
        if offset == 0 && limit >= self.size() {
            return (0, self);
        }
        let (index, within) = (offset / block, offset % block);
        let part = if within > 0 || limit < block {
            Self::one_block(limit.min(block - within))
        } else {
            Self { count: (count - index).min(limit / block), ..self }
        };
        (index * stride + within, part)
    }

    /// Fills `packed` with the packed data of `buffer`, from `offset` on.
    #[inline]
    pub fn pack<A>(self, buffer: Buffer<A>, mut offset: usize, mut packed: BufferMut) {
        while !packed.is_empty() {
            let (displacement, part) = self.part(offset, packed.len());
            let from = buffer.slice(displacement, part.extent());
            packed.take(part.size()).copy_blocks(
                part.block,
                (from, part.stride),
                (part.count, part.block),
            );
            offset += part.size();
        }
    }

    /// Spreads `packed`, which is the packed data from `offset` on, over `buffer`.
    #[inline]
    pub fn unpack<A>(self, buffer: BufferMut, mut offset: usize, mut packed: Buffer<A>) {
        while !packed.is_empty() {
            let (displacement, part) = self.part(offset, packed.len());
            let into = buffer.slice(displacement, part.extent());
            into.copy_blocks(
                part.stride,
                (packed.take(part.size()), part.block),
                (part.count, part.block),
            );
            offset += part.size();
        }
    }

    pub fn blocks<A, M>(self, buffer: Buffer<'_, A, M>) -> impl Iterator<Item = Buffer<'_, A, M>> {
        (0..self.count).map(move |index| buffer.slice(index * self.stride, self.block))
    }
}

/// Contiguous, strided, or a list of strided runs. Its bytes, taken in order, are the *packed* data.
#[derive(Clone, Debug)]
pub struct Layout(Shape);

#[derive(Clone, Debug)]
enum Shape {
    Strided(Strided),
    List(Arc<List>),
}

#[derive(Debug)]
struct List {
    runs: Vec<Run>,
    /// The runs are repeated: each of these blocks spans one copy of them.
    copies: Strided,
    /// The packed bytes of one copy, and of all.
    period: usize,
    size: usize,
}

#[derive(Debug)]
struct Run {
    displacement: usize,
    blocks: Strided,
    /// Where it starts in the packed data, so that a binary search finds any packed offset.
    packed_start: usize,
}

impl From<Strided> for Layout {
    #[inline]
    fn from(strided: Strided) -> Self {
        let has_gaps = strided.stride != strided.block && strided.count > 1;
        if has_gaps { Self(Shape::Strided(strided)) } else { Self::contiguous(strided.size()) }
    }
}

impl Layout {
    #[inline]
    pub fn contiguous(len: usize) -> Self {
        Self(Shape::Strided(Strided::one_block(len)))
    }

    /// Takes a displacement and a length for each block. `None` if they would not fit in an address
    /// space.
    pub fn blocks(list: impl IntoIterator<Item = (usize, usize)>) -> Option<Self> {
        Self::repeated(list.into_iter().map(|(at, len)| (at, Strided::one_block(len))), 1, 0)
    }

    /// `count` copies, `stride` apart, of strided runs that each have a displacement.
    pub fn repeated(
        list: impl IntoIterator<Item = (usize, Strided)>,
        count: usize,
        stride: usize,
    ) -> Option<Self> {
        let (mut period, mut extent) = (0usize, 0);
        let filled = list.into_iter().filter(|(_, blocks)| blocks.size() > 0);
        let runs = filled.map(|(displacement, blocks)| {
            let packed_start = period;
            period = period.checked_add(blocks.size())?;
            extent = displacement.checked_add(blocks.extent())?.max(extent);
            Some(Run { displacement, blocks, packed_start })
        });
        let runs = runs.collect::<Option<_>>()?;
        let (copies, size) = (Strided::new(count, extent, stride)?, period.checked_mul(count)?);
        Some(Self(Shape::List(List { runs, copies, period, size }.into())))
    }

    /// The length of the packed data.
    #[inline]
    pub fn size(&self) -> usize {
        match &self.0 {
            Shape::Strided(strided) => strided.size(),
            Shape::List(list) => list.size,
        }
    }

    /// The length of the shortest buffer that holds it.
    #[inline]
    pub fn extent(&self) -> usize {
        match &self.0 {
            Shape::Strided(strided) => strided.extent(),
            Shape::List(list) => list.copies.extent(),
        }
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        matches!(self.0, Shape::Strided(Strided { count: 1, .. }))
    }

    /// The average length of its blocks.
    pub fn mean_block(&self) -> usize {
        match &self.0 {
            Shape::Strided(strided) => strided.block,
            Shape::List(list) => {
                list.period / list.runs.iter().map(|run| run.blocks.count).sum::<usize>().max(1)
            }
        }
    }

    /// The longest regular part that starts at `offset` of the packed data and has at most `limit`
    /// bytes, with its displacement. `offset` is less than the size, and `limit` is not 0.
    #[inline]
    pub fn part(&self, offset: usize, limit: usize) -> (usize, Strided) {
        match &self.0 {
            Shape::Strided(strided) => strided.part(offset, limit),
            Shape::List(list) => {
                let (copy, within) = (offset / list.period, offset % list.period);
                let run =
                    &list.runs[list.runs.partition_point(|run| run.packed_start <= within) - 1];
                let (displacement, part) = run.blocks.part(within - run.packed_start, limit);
                (copy * list.copies.stride + run.displacement + displacement, part)
            }
        }
    }

    /// The same for all of the packed data, from its start.
    pub fn parts(&self, limit: usize) -> impl Iterator<Item = (usize, Strided)> {
        self.parts_between(0, self.size(), limit)
    }

    #[inline(always)]
    fn parts_between(
        &self,
        mut offset: usize,
        end: usize,
        limit: usize,
    ) -> impl Iterator<Item = (usize, Strided)> {
        std::iter::from_fn(move || {
            let part = (offset < end).then(|| self.part(offset, limit.min(end - offset)))?;
            offset += part.1.size();
            Some(part)
        })
    }

    /// The contiguous runs of `buffer` that hold `len` bytes of the packed data, from `offset` on.
    pub fn runs<'a, A, M>(
        &self,
        buffer: Buffer<'a, A, M>,
        offset: usize,
        len: usize,
    ) -> impl Iterator<Item = Buffer<'a, A, M>> {
        self.parts_between(offset, offset + len, usize::MAX).flat_map(
            move |(displacement, part)| part.blocks(buffer.slice(displacement, part.extent())),
        )
    }

    /// Fills `packed` with the packed data of `buffer`, from `offset` on.
    pub fn pack<A>(&self, buffer: Buffer<A>, offset: usize, mut packed: BufferMut) {
        self.runs(buffer, offset, packed.len())
            .for_each(|run| packed.take(run.len()).copy_from(run));
    }

    /// Spreads `packed`, which is the packed data from `offset` on, over `buffer`.
    pub fn unpack<A>(&self, buffer: BufferMut, offset: usize, mut packed: Buffer<A>) {
        self.runs(buffer, offset, packed.len())
            .for_each(|run| run.put_from(packed.take(run.len())));
    }
}
