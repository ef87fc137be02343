//! A context's unfinished one-sided operations, counted by epoch so that a flush can wait for those
//! before it while other threads add more.

use std::collections::VecDeque;

#[derive(Default)]
pub struct Ledger {
    epoch: u32,
    current: usize,
    /// The counts of earlier epochs, oldest first. The first is never 0.
    closed: VecDeque<usize>,
    total: usize,
}

impl Ledger {
    #[inline]
    pub fn begin(&mut self) -> u32 {
        self.current += 1;
        self.total += 1;
        self.epoch
    }

    #[inline]
    pub fn end(&mut self, epoch: u32) {
        self.total -= 1;
        if epoch == self.epoch {
            self.current -= 1;
            return;
        }
        let place = self.closed.len() - self.epoch.wrapping_sub(epoch) as usize;
        self.closed[place] -= 1;
        while self.closed.front() == Some(&0) {
            self.closed.pop_front();
        }
    }

    #[inline]
    pub fn total(&self) -> usize {
        self.total
    }

    /// Returns a mark for everything begun so far.
    pub fn close(&mut self) -> u32 {
        if self.current > 0 {
            self.closed.push_back(std::mem::take(&mut self.current));
            self.epoch = self.epoch.wrapping_add(1);
        }
        self.epoch
    }

    pub fn has_ended(&self, mark: u32) -> bool {
        self.closed.len() <= self.epoch.wrapping_sub(mark) as usize
    }
}
