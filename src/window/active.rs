//! Synchronisation with active targets: fences, and post-start-complete-wait.

use super::error::{Error, Result};
use super::origin::{Locked, Window};
use super::settle::Level;
use super::target::{Gate, Target, claim};
use crate::engine::{Context, SendMode};
use crate::proto::wire::window as wire;

/// A wait for a peer's request looks whether that peer is lost once in this many polls.
const CHECK_EVERY: u32 = 32;

impl Window {
    pub fn fence(&self, may_be_followed: bool) -> Result {
        self.locked(|locked| locked.state.epoch.fence(may_be_followed))?;
        // Between two ranks, the barrier's request follows the others on one channel, and so says that they
        // have arrived.
        let settled = self.with_active(|active| match self.ranks {
            2 => active.iter().map(|&rank| self.prepare_signal(rank)).fold(Ok(()), Result::and),
            _ => self.settle_all(active, Level::Remote),
        });
        settled.and(self.barrier())
    }

    /// Waits for all that a further request to a target would not follow: what the engine carries, what we
    /// fetch, and in a dynamic window a refusal.
    #[inline]
    fn prepare_signal(&self, rank: usize) -> Result {
        let is_ready =
            |target: &Target| target.answered() >= target.last_fetch && target.direct.is_flushed();
        match self.is_dynamic {
            true => self.settle(rank, Level::Remote),
            false if self.locked(|locked| is_ready(&locked.state.targets[rank])) => Ok(()),
            false => self.settle(rank, Level::Local),
        }
    }

    /// A dissemination barrier. A rank that finds another lost goes on, and so tells all the rest.
    pub(super) fn barrier(&self) -> Result {
        let count = self.locked(|locked| {
            locked.state.barriers += 1;
            locked.state.barriers
        });
        let distances = (0..).map(|round| 1 << round).take_while(|&distance| distance < self.ranks);
        let mut outcome = Ok(());
        for (round, distance) in distances.enumerate() {
            let [to, from] =
                [distance, self.ranks - distance].map(|by| (self.rank + by) % self.ranks);
            let lost = self.own.lost.get().map(|&rank| rank as u32);
            let told = self.tell(&[to], wire::Request::Barrier { round: round as u8, lost });
            let heard = self.listen(from, || self.own.barriers(round) >= count);
            if heard.is_err() {
                self.own.lost.get_or_init(|| from);
            }
            outcome = outcome.and(told).and(heard);
        }
        let Some(&lost) = self.own.lost.get() else { return outcome };
        self.locked(|locked| locked.touch(lost).map(|target| target.peer.set_may_exit(true)))?;
        outcome.and(Error::Lost(lost).raise())
    }

    /// Nothing waits for the posts until their targets are needed.
    pub fn start(&self, ranks: &[usize], is_checked: bool) -> Result {
        self.locked(|locked| {
            ranks.iter().try_for_each(|&rank| locked.touch(rank).map(drop))?;
            locked.state.epoch.start()?;
            for &rank in ranks {
                locked.begin_epoch(rank, None).gate =
                    if is_checked { Gate::NeedsPost } else { Gate::Open };
            }
            Ok(())
        })
    }

    pub fn complete(&self) -> Result {
        self.locked(|locked| locked.state.epoch.complete())?;
        let complete = |&rank: &usize| {
            self.open_gate(rank)?;
            self.prepare_signal(rank)
                .and(self.tell(&[rank], wire::Request::Complete { rank: self.rank as u32 }))
        };
        self.with_active(|active| active.iter().map(complete).fold(Ok(()), Result::and))
    }

    pub fn post(&self, ranks: &[usize], is_checked: bool) -> Result {
        self.locked(|locked| -> Result {
            ranks.iter().try_for_each(|&rank| locked.touch(rank).map(drop))?;
            locked.state.epoch.post()?;
            ranks.clone_into(&mut locked.state.posted);
            Ok(())
        })?;
        if is_checked {
            self.tell(ranks, wire::Request::Post { rank: self.rank as u32 })
        } else {
            Ok(())
        }
    }

    pub fn wait_for_origins(&self) -> Result {
        self.wait_unlocked(|polls| {
            self.locked(|locked| locked.has_exposure_ended(is_time_to_check(polls)))
        })
    }

    pub fn test_origins(&self) -> Result<bool> {
        let _watch = self.engine.watch_losses();
        self.client.library.progress();
        self.locked(|locked| locked.has_exposure_ended(true))
    }

    /// Sends a request that has no reply, and waits until it needs no more progress of ours to arrive.
    #[inline(always)]
    fn tell(&self, ranks: &[usize], request: wire::Request) -> Result {
        let mut unsent = Vec::new();
        self.locked(|locked| {
            let context = locked.context;
            for &rank in ranks {
                if rank == self.rank {
                    self.own.note(request);
                } else if !locked.touch(rank)?.tell(context, request) {
                    unsent.push(rank);
                }
            }
            Result::Ok(())
        })?;
        unsent.into_iter().map(|rank| self.wait_until_sent(rank)).fold(Ok(()), Result::and)
    }

    #[cold]
    fn wait_until_sent(&self, rank: usize) -> Result {
        self.wait(|locked| {
            let target = &locked.state.targets[rank];
            let channel = locked.context.channel(&target.peer);
            match channel.failure() {
                Some(error) => Err(claim(&target.peer, error.clone())),
                None => Ok(channel.has_sent_all()),
            }
        })
    }

    /// Waits for what a peer sends unasked.
    #[inline(always)]
    fn listen(&self, sender: usize, has_come: impl Fn() -> bool) -> Result {
        self.wait_unlocked(|polls| match has_come() {
            false if is_time_to_check(polls) => {
                self.locked(|locked| locked.check_while_listening(sender)).map(|()| false)
            }
            has_come => Ok(has_come),
        })
    }
}

#[inline]
fn is_time_to_check(polls: u32) -> bool {
    polls % CHECK_EVERY == CHECK_EVERY - 1
}

impl Target {
    /// Sends a request that belongs to no epoch of ours, and so waits for no lock. True if it has left.
    #[inline(always)]
    fn tell(&self, context: &Context, request: wire::Request) -> bool {
        let (channel, encoded) = (context.channel(&self.peer), self.encode(request, false));
        channel.append(encoded.len, |frame| encoded.append_to(frame));
        channel.send(SendMode::Now);
        channel.has_sent_all()
    }
}

impl Locked<'_> {
    fn check_while_listening(&mut self, rank: usize) -> Result {
        let (context, own) = (self.context, &self.window.own);
        self.touch(rank)?.check_while_listening(context, own)
    }

    /// It ends once each origin has completed or is lost, and in the second case with an error.
    #[inline]
    fn has_exposure_ended(&mut self, checks_for_loss: bool) -> Result<bool> {
        self.state.epoch.check_posted()?;
        while let Some(&origin) = self.state.posted.last() {
            if !self.window.own.completes.take(origin) {
                match checks_for_loss.then(|| self.check_while_listening(origin)) {
                    Some(Err(error)) => self.state.lost_origin = Some(error),
                    _ => return Ok(false),
                }
            }
            self.state.posted.pop();
        }
        self.state.epoch.end_exposure();
        self.state.lost_origin.take().map_or(Ok(true), Err)
    }
}
