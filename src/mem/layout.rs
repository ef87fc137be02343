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

    fn one_block(block: usize) -> Self {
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

    pub fn blocks<A>(self, buffer: Buffer<'_, A>) -> impl Iterator<Item = Buffer<'_, A>> {
        (0..self.count).map(move |index| buffer.slice(index * self.stride, self.block))
    }
}

/// Contiguous, strided, or a list of blocks. Its bytes, taken in order, are the *packed* data.
#[derive(Clone, Debug)]
pub struct Layout(Shape);

#[derive(Clone, Debug)]
enum Shape {
    Strided(Strided),
    Blocks { blocks: Arc<[Block]>, extent: usize },
}

#[derive(Debug)]
struct Block {
    displacement: usize,
    len: usize,
    /// Where it ends in the packed data, so that a binary search finds any packed offset.
    packed_end: usize,
}

impl From<Strided> for Layout {
    fn from(strided: Strided) -> Self {
        let has_gaps = strided.stride != strided.block;
        if has_gaps { Self(Shape::Strided(strided)) } else { Self::contiguous(strided.size()) }
    }
}

impl Layout {
    pub fn contiguous(len: usize) -> Self {
        Self(Shape::Strided(Strided::one_block(len)))
    }

    /// Takes a displacement and a length for each block. `None` if they would not fit in an address
    /// space.
    pub fn blocks(list: impl IntoIterator<Item = (usize, usize)>) -> Option<Self> {
        let (mut packed_end, mut extent) = (0usize, 0);
        let blocks = list.into_iter().filter(|&(_, len)| len > 0).map(|(displacement, len)| {
            packed_end = packed_end.checked_add(len)?;
            extent = displacement.checked_add(len)?.max(extent);
            Some(Block { displacement, len, packed_end })
        });
        Some(Self(Shape::Blocks { blocks: blocks.collect::<Option<_>>()?, extent }))
    }

    /// The length of the packed data.
    pub fn size(&self) -> usize {
        match &self.0 {
            Shape::Strided(strided) => strided.size(),
            Shape::Blocks { blocks, .. } => blocks.last().map_or(0, |last| last.packed_end),
        }
    }

    /// The length of the shortest buffer that holds it.
    pub fn extent(&self) -> usize {
        match self.0 {
            Shape::Strided(strided) => strided.extent(),
            Shape::Blocks { extent, .. } => extent,
        }
    }

    /// The longest regular part that starts at `offset` of the packed data and has at most `limit`
    /// bytes, with its displacement. `offset` is less than the size, and `limit` is not 0.
    pub fn part(&self, offset: usize, limit: usize) -> (usize, Strided) {
        match &self.0 {
            &Shape::Strided(whole @ Strided { count, block, stride }) => {
                let (index, within) = (offset / block, offset % block);
                let part = if within > 0 || limit < block {
                    Strided::one_block(limit.min(block - within))
                } else {
                    Strided { count: (count - index).min(limit / block), ..whole }
                };
                (index * stride + within, part)
            }
            Shape::Blocks { blocks, .. } => {
                let block = &blocks[blocks.partition_point(|block| block.packed_end <= offset)];
                let rest = block.packed_end - offset;
                (block.displacement + block.len - rest, Strided::one_block(rest.min(limit)))
            }
        }
    }

    /// The contiguous runs of `buffer` that hold `len` bytes of the packed data, from `offset` on.
    pub fn runs<'a, A>(
        &self,
        buffer: Buffer<'a, A>,
        mut offset: usize,
        len: usize,
    ) -> impl Iterator<Item = Buffer<'a, A>> {
        let end = offset + len;
        let parts = std::iter::from_fn(move || {
            let (displacement, part) = (offset < end).then(|| self.part(offset, end - offset))?;
            offset += part.size();
            Some(part.blocks(buffer.slice(displacement, part.extent())))
        });
        parts.flatten()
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
