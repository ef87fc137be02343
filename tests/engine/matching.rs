//! The client behind pml/uct: what MPI programs cannot arrange.

use crate::allocator::usage_of;
use crate::job::{Job, name};
use crate::memory::Memory;
use btl_uct::engine::{Counter, Error};
use btl_uct::matching::{
    ANY, Address, Ending, Group, LONG, Matching, Outcome, Pattern, Request, context_of,
};
use btl_uct::mem::{Buffer, BufferMut};
use btl_uct::proto::wire::Name;
use std::sync::Arc;
use std::time::Duration;

on_every_lane!(
    messages_that_precede_their_communicator_wait_for_it,
    a_freed_communicator_lets_its_senders_go_on,
    a_send_to_a_communicator_that_its_receiver_lacks_can_be_cancelled,
    the_least_credit_keeps_every_length_moving,
    a_peer_without_the_client_is_an_error,
    a_rank_that_is_never_addressed_costs_a_word,
);

const CREDIT: usize = 64 << 10;

/// It keeps its memory, and its id is that memory's address.
struct Owned(Arc<Memory>);

// SAFETY: it keeps its memory, and any thread may copy that.
unsafe impl Request for Owned {
    type Finished = Vec<(usize, Outcome)>;

    fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn size(&self) -> usize {
        self.0.all().len()
    }

    fn source(&self) -> Option<Buffer<'_>> {
        Some(self.0.all().read_only())
    }

    fn destination(&self) -> Option<BufferMut<'_>> {
        Some(self.0.all())
    }

    fn pack(&self, offset: usize, into: BufferMut) -> usize {
        into.copy_from(self.0.slice(offset, into.len()));
        into.len()
    }

    fn unpack(&self, offset: usize, from: Buffer) {
        self.0.slice(offset, from.len()).copy_from(from)
    }

    fn needs_program(&self) -> bool {
        false
    }

    fn is_unattended(&self) -> bool {
        self.size() >= LONG
    }

    fn finish(self, outcome: Outcome, finished: &mut Self::Finished) {
        finished.push((self.id(), outcome));
    }

    /// So all ends come out of progress.
    fn take_if_last(_: &mut Self::Finished, _: usize) -> bool {
        false
    }
}

struct Ranks(usize);

impl Group for Ranks {
    fn size(&self) -> usize {
        self.0
    }

    fn name_of(&self, rank: usize) -> Name {
        name(rank)
    }
}

struct Pair {
    sides: Vec<Matching<Owned>>,
    job: Job,
}

impl Pair {
    /// The first `count` ranks open the client, and add a communicator with the index 0.
    fn of(job: Job, count: usize) -> Self {
        let open = |rank: usize| {
            let (side, address) = Matching::open(job.ranks[rank].engine.clone(), CREDIT).unwrap();
            job.modex.dedicated.lock().push(address);
            assert!(side.add_communicator((0, 0), rank as u32, Ranks(2)));
            side
        };
        Self { sides: (0..count).map(open).collect(), job }
    }

    fn send(&self, communicator: usize, len: usize, tag: i32) -> Arc<Memory> {
        let memory = Arc::new(Memory::random(len, tag as u64));
        self.sides[0].send(Address { communicator, rank: 1, tag }, Owned(memory.clone()), false);
        memory
    }

    fn receive(&self, communicator: usize, len: usize) -> Arc<Memory> {
        let memory = Arc::new(Memory::zeroed(len));
        self.sides[1].receive((communicator, Pattern::new(ANY, ANY)), Owned(memory.clone()));
        memory
    }

    /// Returns how many requests have ended, all of them whole.
    fn progress(&self) -> usize {
        self.job.modex.check_time();
        self.job.ranks.iter().for_each(|rank| _ = rank.engine.progress());
        let finished = self.sides.iter().flat_map(|side| side.progress().1);
        finished.map(|(_, outcome)| assert_eq!(outcome.ending, Ending::Complete)).count()
    }

    fn finish(&self, mut requests: usize) {
        while requests > 0 {
            requests -= self.progress();
        }
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        self.sides.drain(..).for_each(|side| _ = side.close(true));
    }
}

const LENGTHS: [usize; 5] = [0, 100, 40_000, 3 << 20, 7];

fn messages_that_precede_their_communicator_wait_for_it(domains: &str) {
    let (pair, context) = (Pair::of(Job::new(domains, 2), 2), context_of([5, 6]));
    assert!(pair.sides[0].add_communicator((3, context), 0, Ranks(2)));
    assert!(!pair.sides[0].add_communicator((4, context), 0, Ranks(2)));
    let sent = LENGTHS.map(|len| pair.send(3, len, len as i32));
    // They have all come once a later one has. The longest is a rendezvous.
    _ = (pair.send(0, 1, 0), pair.receive(0, 1));
    pair.finish(LENGTHS.len() + 1);

    assert!(pair.sides[1].add_communicator((9, context), 1, Ranks(2)));
    let received = LENGTHS.map(|len| pair.receive(9, len));
    pair.finish(LENGTHS.len() + 1);
    assert!(sent.iter().zip(received).all(|(sent, received)| sent.to_vec() == received.to_vec()));
    pair.job.assert_no_error();
}

fn a_freed_communicator_lets_its_senders_go_on(domains: &str) {
    let pair = Pair::of(Job::new(domains, 2), 2);
    for round in 0..5 {
        (0..2).for_each(|rank| {
            assert!(pair.sides[rank].add_communicator((1, 1), rank as u32, Ranks(2)))
        });
        let [_, _, middle, longest, _] = LENGTHS.map(|len| pair.send(1, len, len as i32));
        pair.receive(0, 0);
        let mut unfinished = LENGTHS.len() + 2;
        pair.send(0, 0, round);
        while pair.sides[1].probe((1, Pattern::new(0, 7)), false).is_none() {
            unfinished -= pair.progress();
        }
        pair.sides[1].remove_communicator(1);
        let mut ended = Vec::new();
        pair.job.run_until(|| {
            ended.extend(pair.sides.iter().flat_map(|side| side.progress().1));
            ended.len() == unfinished
        });
        // The longest waited for a receive, so it must not look delivered. So does the middle one, by cma.
        let id_of = |memory: &Arc<Memory>| Arc::as_ptr(memory).addr();
        assert!(ended.iter().any(|&(id, _)| id == id_of(&longest)));
        for (id, Outcome { ending, .. }) in ended {
            match id == id_of(&longest) || (id == id_of(&middle) && ending != Ending::Complete) {
                true => assert_eq!(ending, Ending::Cancelled),
                false => assert_eq!(ending, Ending::Complete),
            }
        }
        pair.sides[0].remove_communicator(1);
    }
    pair.job.assert_no_error();
}

fn a_send_to_a_communicator_that_its_receiver_lacks_can_be_cancelled(domains: &str) {
    let pair = Pair::of(Job::new(domains, 2), 2);
    assert!(pair.sides[0].add_communicator((1, 1), 0, Ranks(2)));
    for len in LENGTHS {
        let request = Owned(Arc::new(Memory::zeroed(len)));
        let id = request.id();
        pair.sides[0].send(Address { communicator: 1, rank: 1, tag: 0 }, request, true);
        // It has come once a later one has.
        _ = (pair.send(0, 1, 0), pair.receive(0, 1));
        pair.finish(2);
        pair.sides[0].cancel_send(id);
        let mut ended = Vec::new();
        pair.job.run_until(|| {
            ended.extend(pair.sides.iter().flat_map(|side| side.progress().1));
            !ended.is_empty()
        });
        assert_eq!((ended[0].0, ended[0].1.ending), (id, Ending::Cancelled));
    }
    assert!(pair.sides[1].add_communicator((1, 1), 1, Ranks(2)));
    assert_eq!(pair.sides[1].probe((1, Pattern::new(ANY, ANY)), false), None);
    pair.job.assert_no_error();
}

fn the_least_credit_keeps_every_length_moving(domains: &str) {
    let (pair, mut rng) = (Pair::of(Job::new(domains, 2), 2), fastrand::Rng::with_seed(1));
    for round in 0..40 {
        let lengths: Vec<_> = (0..30).map(|_| rng.usize(..200_000) >> rng.u8(..12)).collect();
        let sent: Vec<_> = lengths.iter().map(|&len| pair.send(0, len, round)).collect();
        let ended: usize = (0..round % 2 * 100).map(|_| pair.progress()).sum();
        let received: Vec<_> = lengths.iter().map(|&len| pair.receive(0, len)).collect();
        pair.finish(2 * lengths.len() - ended);
        assert!(
            sent.iter().zip(received).all(|(sent, received)| sent.to_vec() == received.to_vec())
        );
    }
    // Credit that leaked would make the last message a rendezvous.
    (0..1000).for_each(|_| _ = pair.progress());
    pair.send(0, 10_000, 0);
    pair.finish(1);
    assert!(pair.job.ranks[0].engine.count(Counter::Rendezvous) > 0);
    pair.job.assert_no_error();
}

fn a_peer_without_the_client_is_an_error(domains: &str) {
    let pair = Pair::of(Job::new(domains, 2), 1);
    pair.send(0, 8, 0);
    assert_eq!(pair.progress(), 0);
    assert_eq!(pair.job.ranks[0].take_error(), Some(Error::OtherPml(name(1))));
}

fn a_rank_that_is_never_addressed_costs_a_word(domains: &str) {
    const RANKS: usize = 100_000;
    let pair = Pair::of(Job::new(domains, 2), 2);
    let usage = usage_of(|| {
        assert!(pair.sides[0].add_communicator((1, 1), RANKS as u32 - 1, Ranks(RANKS)));
        let (to, memory) =
            (Address { communicator: 1, rank: RANKS - 1, tag: 0 }, Memory::zeroed(0));
        pair.sides[0].send(to, Owned(memory.into()), false);
    });
    assert!(usage.bytes < 8 * RANKS as isize, "{usage:?}");
    pair.job.ranks[0].take_error();
}

/// The race check runs the tests of every module of this name.
mod threads {
    use super::*;

    on_every_lane!(the_program_and_the_helper_take_turns);

    fn the_program_and_the_helper_take_turns(domains: &str) {
        let pair = Pair::of(Job::with(domains, 2, |settings| settings.async_progress = true), 2);
        let helped = || pair.job.ranks[1].engine.count(Counter::HelperFinished);
        for round in 0..60 {
            let (len, before) = ([LONG, 1 << 20][round % 2], helped());
            let (received, sent) = (pair.receive(0, len), pair.send(0, len, round as i32));
            std::thread::sleep(Duration::from_micros(round as u64 * 100));
            while round % 10 == 0 && helped() == before {
                pair.job.modex.check_time();
                std::thread::sleep(Duration::from_millis(1));
            }
            pair.finish(2);
            assert!(sent.to_vec() == received.to_vec());
        }
        pair.job.assert_no_error();
    }
}
