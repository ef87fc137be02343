//! Turns the blocks of a datatype into a [`Layout`], with as few runs as their order allows.

use super::layout::{Layout, Strided};

/// Blocks in the order of their packed data. Displacements and strides may be negative.
#[derive(Clone, Default)]
pub struct Typemap(Vec<Run>);

#[derive(Clone, Copy)]
struct Run {
    start: isize,
    count: usize,
    block: usize,
    /// Means nothing if there is one block.
    stride: usize,
}

impl Typemap {
    /// Adds `count` blocks of `block` bytes.
    pub fn push(&mut self, start: isize, count: usize, block: usize, stride: isize) {
        match usize::try_from(stride) {
            _ if count == 0 || block == 0 => {}
            _ if count == 1 || stride == block as isize => {
                self.push_run(Run { start, count: 1, block: count * block, stride: 0 })
            }
            Ok(stride) => self.push_run(Run { start, count, block, stride }),
            Err(_) => (0..count).for_each(|at| self.push(step(start, at, stride), 1, block, 0)),
        }
    }

    fn push_run(&mut self, new: Run) {
        match self.0.last_mut() {
            Some(last) if last.count == 1 && new.count == 1 && last.is_touched_by(new) => {
                last.block += new.block
            }
            Some(last) => match last.stride_to(new) {
                Some(stride) => (last.count, last.stride) = (last.count + new.count, stride),
                None => self.0.push(new),
            },
            None => self.0.push(new),
        }
    }

    /// Adds `count` copies of `other`, `stride` apart.
    pub fn push_copies(&mut self, other: &Self, count: usize, stride: isize) {
        match other.copies_as_one_run(stride) {
            Some((run, stride)) => self.push(run.start, run.count * count, run.block, stride),
            None => (0..count).for_each(|at| {
                let moved = |run: &Run| Run { start: step(run.start, at, stride), ..*run };
                other.0.iter().for_each(|run| self.push_run(moved(run)));
            }),
        }
    }

    /// The run that copies of this, `stride` apart, continue, and the stride of its blocks then.
    fn copies_as_one_run(&self, stride: isize) -> Option<(Run, isize)> {
        match self.0[..] {
            [run] if run.count == 1 => Some((run, stride)),
            [run] if step(0, run.count, run.stride as isize) == stride => {
                Some((run, run.stride as isize))
            }
            _ => None,
        }
    }

    /// The lowest displacement of `count` copies that are `extent` apart, and their layout from there.
    /// `None` if they would not fit in an address space.
    pub fn layout(&self, count: usize, extent: isize) -> Option<(isize, Layout)> {
        let size = self.0.iter().map(|run| run.count * run.block).sum::<usize>();
        isize::try_from(size.max(extent.unsigned_abs()).checked_mul(count)?).ok()?;
        if count != 1 && (extent < 0 || self.copies_as_one_run(extent).is_some()) {
            let mut all = Self::default();
            all.push_copies(self, count, extent);
            return all.layout(1, 0);
        }
        let lowest = self.0.iter().map(|run| run.start).min().unwrap_or(0);
        let strided = |run: &Run| Strided::new(run.count, run.block, run.stride);
        if let [run] = &self.0[..]
            && count == 1
        {
            return Some((lowest, strided(run)?.into()));
        }
        let runs = self.0.iter().map(|run| Some((run.start.abs_diff(lowest), strided(run)?)));
        Some((lowest, Layout::repeated(runs.collect::<Option<Vec<_>>>()?, count, extent as usize)?))
    }

    /// One block of `span` bytes for each `size` packed bytes of a layout, so that no element which a
    /// datatype describes in parts is split between blocks.
    pub fn of_elements(layout: &Layout, size: usize, span: usize) -> Self {
        let mut elements = Self::default();
        for offset in (0..layout.size()).step_by(size) {
            elements.push(layout.part(offset, 1).0 as isize, 1, span, 0);
        }
        elements
    }
}

impl Run {
    fn is_touched_by(self, next: Self) -> bool {
        next.start.wrapping_sub(self.start) == self.block as isize
    }

    /// The stride with which `next` continues this run.
    fn stride_to(self, next: Self) -> Option<usize> {
        let distance = usize::try_from(next.start.wrapping_sub(self.start)).ok()?;
        let stride = if self.count == 1 { distance } else { self.stride };
        let continues = self.count.checked_mul(stride) == Some(distance);
        (continues && next.block == self.block && (next.count == 1 || next.stride == stride))
            .then_some(stride)
    }
}

fn step(start: isize, steps: usize, stride: isize) -> isize {
    start.wrapping_add((steps as isize).wrapping_mul(stride))
}
