//! Moves known data between the ranks, and compares every word.

use super::Event;
use super::mpi::Mpi;
use serde::{Deserialize, Serialize};

/// The longest transfer, in words.
const LONGEST: usize = 1 << 20;
/// Fills memory that must not change.
const UNTOUCHED: u64 = 0xdead_beef_dead_beef;
/// The atomic operations that all ranks together aim at one word.
const CONTENDED: usize = 2000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Group {
    Messages,
    OneSided,
    Atomics,
    Collectives,
}

impl Group {
    pub const ALL: [Self; 4] = [Self::Messages, Self::OneSided, Self::Atomics, Self::Collectives];

    pub fn name(self) -> &'static str {
        ["Messages", "Puts and gets", "Atomics", "Collectives"][self as usize]
    }

    /// The counter of btl-uct's that shows that it did the work.
    pub fn counter(self) -> &'static str {
        ["sends", "window_operations", "window_operations", "collectives"][self as usize]
    }
}

/// Each power of two up to `most`, and the odd length after it.
fn lengths(most: usize) -> impl Iterator<Item = usize> {
    (0..=most.ilog2())
        .flat_map(|power| [1 << power, (1 << power) + 1])
        .filter(move |&len| len <= most)
}

/// Words that differ with their origin, their number and their place.
fn pattern(origin: usize, len: usize) -> Vec<u64> {
    let start = ((origin as u64) << 44) + ((len as u64) << 22);
    (start..).take(len).map(|word| word.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect()
}

struct Verifier<'a> {
    mpi: &'a Mpi,
    /// The ranks that this one writes to and is written by, in turn: neighbours, and ranks of other nodes.
    pairs: Vec<(usize, usize)>,
    /// The first thing that was wrong.
    wrong: Option<String>,
}

impl Verifier<'_> {
    fn expect(&mut self, found: &[u64], expected: &[u64], what: std::fmt::Arguments) {
        if let Some(at) = found.iter().zip(expected).position(|(found, expected)| found != expected)
        {
            let (rank, found, expected) = (self.mpi.rank, found[at], expected[at]);
            self.wrong.get_or_insert(format!(
                "{what}: word {at} on rank {rank} is {found:#x}, not {expected:#x}"
            ));
        }
    }

    fn messages(&mut self) {
        let mpi = self.mpi;
        for (to, from) in self.pairs.clone() {
            for len in lengths(LONGEST) {
                // A burst of short ones fills the queues, and shows their order.
                let total = len * (LONGEST / 16 / len).clamp(1, 1024);
                let mut into = vec![UNTOUCHED; total + 1];
                mpi.exchange(len, (&pattern(mpi.rank, total), to), (&mut into[..total], from));
                let expected = [pattern(from, total), vec![UNTOUCHED]].concat();
                self.expect(
                    &into,
                    &expected,
                    format_args!("messages of {} bytes from rank {from}", 8 * len),
                );
            }
        }
    }

    fn one_sided(&mut self) {
        let mpi = self.mpi;
        let lengths: Vec<_> = lengths(LONGEST / 2).collect();
        // Each transfer has a place of its own, and an untouched word after it.
        let laid_out = |origin| -> Vec<_> {
            lengths
                .iter()
                .flat_map(|&len| pattern(origin, len).into_iter().chain([UNTOUCHED]))
                .collect()
        };
        for (to, from) in self.pairs.clone() {
            let expected = laid_out(from);
            let mut memory = vec![UNTOUCHED; expected.len()];
            mpi.with_window(&mut memory, |window| {
                let mut at = 0;
                for &len in &lengths {
                    let (out, mut back) = (pattern(mpi.rank, len), vec![UNTOUCHED; len + 1]);
                    window.put(&out, (to, at));
                    window.get(&mut back[..len], (to, at));
                    self.expect(
                        &back,
                        &[out, vec![UNTOUCHED]].concat(),
                        format_args!("a get of {} bytes from rank {to}", 8 * len),
                    );
                    at += len + 1;
                }
            });
            self.expect(&memory, &expected, format_args!("puts from rank {from}"));
        }
    }

    /// All ranks count on two words of one, and add an array to it.
    fn atomics(&mut self, target: usize) {
        const ARRAY: usize = 4097;
        let (mpi, turns) = (self.mpi, CONTENDED.div_ceil(self.mpi.ranks));
        let (mut memory, mut tickets, mut swaps) = (vec![0; 2 + ARRAY], Vec::new(), 0);
        mpi.with_window(&mut memory, |window| {
            tickets.extend((0..turns).map(|_| window.fetch_and_add(1, (target, 0))));
            mpi.barrier();
            let mut guess = 0;
            for _ in 0..turns {
                let old = window.compare_and_swap(guess, guess + 1, (target, 1));
                swaps += u64::from(old == guess);
                guess = old + u64::from(old == guess);
            }
            mpi.barrier();
            window.add(&pattern(mpi.rank, ARRAY), (target, 2));
        });
        let (mut tickets, swaps) =
            (mpi.allgather(&tickets), mpi.allgather(&[swaps]).iter().sum::<u64>());
        tickets.sort_unstable();
        let each_once: Vec<_> = (0..tickets.len() as u64).collect();
        self.expect(
            &tickets,
            &each_once,
            format_args!("the sorted results of fetch-and-adds on rank {target}"),
        );
        if mpi.rank == target {
            let expected =
                [vec![tickets.len() as u64, swaps.max(1)], self.sum_of_patterns(ARRAY)].concat();
            self.expect(
                &memory,
                &expected,
                format_args!("fetch-and-adds, compare-and-swaps and accumulates"),
            );
        }
    }

    fn sum_of_patterns(&self, len: usize) -> Vec<u64> {
        // A word is linear in its origin, so that this need not take time for each rank.
        let (ranks, first, second) = (self.mpi.ranks as u64, pattern(0, len), pattern(1, len));
        let origins = second[0].wrapping_sub(first[0]).wrapping_mul(ranks * (ranks - 1) / 2);
        first.iter().map(|word| word.wrapping_mul(ranks).wrapping_add(origins)).collect()
    }

    fn collectives(&mut self) {
        let (mpi, ranks) = (self.mpi, self.mpi.ranks);
        for len in lengths(LONGEST / 8) {
            let (own, root, bytes) = (pattern(mpi.rank, len), len % ranks, 8 * len);
            let mut words = own.clone();
            mpi.broadcast(&mut words, root);
            self.expect(&words, &pattern(root, len), format_args!("a broadcast of {bytes} bytes"));
            mpi.sum(&own, &mut words);
            self.expect(
                &words,
                &self.sum_of_patterns(len),
                format_args!("an allreduce of {bytes} bytes"),
            );
            if len * ranks <= LONGEST {
                let of_each = |origin: &dyn Fn(usize) -> usize| -> Vec<_> {
                    (0..ranks).flat_map(|rank| pattern(origin(rank), len)).collect()
                };
                self.expect(
                    &mpi.allgather(&own),
                    &of_each(&|rank| rank),
                    format_args!("an allgather of {bytes} bytes"),
                );
                let all = mpi.alltoall(&of_each(&|to| mpi.rank + 2 * to));
                self.expect(
                    &all,
                    &of_each(&|from| from + 2 * mpi.rank),
                    format_args!("an all-to-all of {bytes} bytes"),
                );
            }
        }
    }
}

/// `partner` is the first rank of another node, if there is one. False if something was wrong.
pub fn all(mpi: &Mpi, partner: usize) -> bool {
    let mut is_exact = true;
    let distances = std::collections::BTreeSet::from([1, partner, mpi.ranks / 2]);
    let pair = |distance| {
        ((mpi.rank + distance) % mpi.ranks, (mpi.rank + mpi.ranks - distance) % mpi.ranks)
    };
    let mut verifier =
        Verifier { mpi, pairs: distances.into_iter().map(pair).collect(), wrong: None };
    for group in Group::ALL {
        match group {
            Group::Messages => verifier.messages(),
            Group::OneSided => verifier.one_sided(),
            Group::Atomics => [0, partner].into_iter().for_each(|target| verifier.atomics(target)),
            Group::Collectives => verifier.collectives(),
        }
        if let Some(what) = verifier.wrong.take() {
            Event::Wrong { group, what }.tell();
            is_exact = false;
        }
        mpi.barrier();
        Event::Verified(group).tell_once(mpi);
    }
    is_exact
}
