use crate::job::{Job, name};
use crate::memory::Memory;
use crate::steps::{PLAIN, am_id, lengths};
use btl_uct::engine::{Counter, SendMode};
use btl_uct::mem::BufferMut;
use btl_uct::proto::wire::Fragment;
use std::sync::Arc;

on_every_lane!(
    messages_of_every_size_arrive_whole_and_in_order,
    a_burst_of_mixed_tags_and_sizes_keeps_its_order,
    every_tag_arrives_and_those_without_an_id_name_their_sender,
    the_longest_message_arrives_in_fragments,
    fragments_of_two_senders_do_not_mix,
    ranks_that_flood_each_other_at_first_contact_lose_nothing,
    a_packed_message_is_written_only_if_it_leaves,
    a_first_message_can_be_answered_from_inside_its_delivery,
);

/// Sends these from rank 0 without waiting, and checks that rank 1 gets just them.
fn transmit(job: &Job, messages: &[(u8, BufferMut)], aggregates: bool) {
    let (sender, receiver) = (&job.ranks[0], &job.ranks[1]);
    let peer = sender.peer(1);
    let queued =
        messages.iter().filter(|&&(tag, buffer)| !sender.send(&peer, tag, buffer, aggregates));
    let queued = queued.count();
    job.run_until(|| receiver.received() >= messages.len() && sender.sent() >= queued);

    let got = receiver.log.messages.lock();
    assert_eq!((got.len(), sender.sent()), (messages.len(), queued));
    for (index, (got, (tag, buffer))) in got.iter().zip(messages).enumerate() {
        assert_eq!((got.tag, got.bytes.len()), (*tag, buffer.len()), "message {index}");
        assert!(got.bytes == buffer.to_vec(), "message {index} of {} bytes differs", buffer.len());
    }
    assert_eq!(sender.engine.count(Counter::Sends), messages.len() as u64);
    job.assert_no_error();
}

fn messages_of_every_size_arrive_whole_and_in_order(domains: &str) {
    let source = Memory::random(2 << 20, 1);
    let buffers = lengths(1 << 20).into_iter().enumerate().map(|(at, len)| source.slice(at, len));
    transmit(
        &Job::new(domains, 2),
        &buffers.map(|buffer| (PLAIN, buffer)).collect::<Vec<_>>(),
        false,
    );
}

fn a_burst_of_mixed_tags_and_sizes_keeps_its_order(domains: &str) {
    let (source, mut rng) = (Memory::random(1 << 19, 2), fastrand::Rng::with_seed(2));
    let message = |offset| {
        let tag = if rng.u8(..16) == 0 { rng.u8(..) } else { PLAIN };
        let bits = if rng.u8(..16) == 0 { rng.u8(..=18) } else { rng.u8(..=10) };
        (tag, source.slice(offset, rng.usize(..=1 << bits)))
    };
    transmit(&Job::new(domains, 2), &(0..5000).map(message).collect::<Vec<_>>(), true);
}

fn every_tag_arrives_and_those_without_an_id_name_their_sender(domains: &str) {
    let (source, job) = (Memory::random(256, 3), Job::new(domains, 2));
    let messages: Vec<_> = (0..=255).map(|tag| (tag, source.slice(0, tag.into()))).collect();
    transmit(&job, &messages, false);
    for message in job.ranks[1].log.messages.lock().iter() {
        assert_eq!(message.from, am_id(message.tag).frame_id().is_none().then(|| name(0)));
    }
}

fn the_longest_message_arrives_in_fragments(domains: &str) {
    let source = Memory::random(Fragment::MAX_TOTAL, 4);
    transmit(&Job::new(domains, 2), &[(PLAIN, source.all()), (PLAIN, source.slice(1, 8))], false);
}

fn fragments_of_two_senders_do_not_mix(domains: &str) {
    let sources = [Memory::random(5 << 20, 5), Memory::random(5 << 20, 6)];
    let job = Job::new(domains, 3);
    for (sender, source) in job.ranks.iter().zip(&sources) {
        sender.send(&sender.peer(2), 1, source.all(), false);
    }
    job.run_until(|| job.ranks[2].received() == 2);
    let mut messages = job.ranks[2].log.messages.lock();
    messages.sort_by_key(|message| message.from);
    for (rank, (message, source)) in messages.iter().zip(&sources).enumerate() {
        assert_eq!(message.from, Some(name(rank)));
        assert!(message.bytes == source.to_vec());
    }
}

fn ranks_that_flood_each_other_at_first_contact_lose_nothing(domains: &str) {
    const COUNT: usize = 2000;
    let (source, job) = (Memory::random(COUNT + 2000, 7), Job::new(domains, 2));
    for offset in 0..COUNT {
        for (rank, other) in job.ranks.iter().zip([1, 0]) {
            rank.send(&rank.peer(other), PLAIN, source.slice(offset, 2000), false);
        }
    }
    job.run_until(|| job.ranks.iter().all(|rank| rank.received() == COUNT));
    for rank in &job.ranks {
        for (offset, message) in rank.log.messages.lock().iter().enumerate() {
            assert!(message.bytes == source.slice(offset, 2000).to_vec(), "message {offset}");
        }
    }
    job.assert_no_error();
}

fn a_packed_message_is_written_only_if_it_leaves(domains: &str) {
    let job = Job::new(domains, 2);
    let (sender, receiver, peer) = (&job.ranks[0], &job.ranks[1], job.ranks[0].peer(1));
    sender.send(&peer, PLAIN, BufferMut::EMPTY, false);
    job.run_until(|| receiver.received() == 1);

    let (mut filled, mut left) = (0, 0);
    let mut fill = |frame: BufferMut| {
        filled += 1;
        frame.write(&[9; 8000]);
    };
    sender.engine.with_context(|context| {
        while context.am.try_send_packed(&peer, am_id(PLAIN), 8000, SendMode::Now, &mut fill) {
            left += 1;
        }
    });
    assert!(left > 0);
    assert_eq!(filled, left);
    job.run_until(|| receiver.received() == 1 + left);
    assert!(receiver.log.messages.lock()[1..].iter().all(|message| message.bytes == [9; 8000]));
}

fn a_first_message_can_be_answered_from_inside_its_delivery(domains: &str) {
    let job = Arc::new(Job::new(domains, 2));
    let weak = Arc::downgrade(&job);
    let answer = move || {
        let rank = &weak.upgrade().unwrap().ranks[1];
        rank.send(&rank.peer(0), PLAIN, BufferMut::EMPTY, false);
        assert!(!rank.flush(), "a flush cannot wait inside a callback");
    };
    job.ranks[1].log.on_message.get_or_init(|| Box::new(answer));
    (0..3)
        .for_each(|_| _ = job.ranks[0].send(&job.ranks[0].peer(1), PLAIN, BufferMut::EMPTY, false));
    job.run_until(|| job.ranks[0].received() == 3);
    assert_eq!(job.ranks[1].received(), 3);
    job.assert_no_error();
}

/// Sends `count` messages of random lengths from `from` to rank 0, which polls after every few.
fn chatter(job: &Job, from: usize, count: usize) {
    let (source, mut rng) = (Memory::random(1 << 16, 9), fastrand::Rng::with_seed(9));
    let (sender, receiver) = (&job.ranks[from], &job.ranks[0]);
    let (peer, before) = (sender.peer(0), receiver.received());
    let mut buffers = Vec::new();
    for _ in 0..count {
        let bits = rng.u8(3..=15);
        buffers.push(source.slice(rng.usize(..64), rng.usize(..=1 << bits)));
        sender.send(&peer, PLAIN, buffers[buffers.len() - 1], false);
        if rng.u8(..20) == 0 {
            job.run_until(|| receiver.received() == before + buffers.len());
        }
    }
    job.run_until(|| receiver.received() == before + count);
    let got = receiver.log.messages.lock();
    assert!(got[before..].iter().zip(&buffers).all(|(got, buffer)| got.bytes == buffer.to_vec()));
    job.assert_no_error();
}

#[test]
fn a_busy_endpoint_moves_to_a_ring_and_keeps_its_order_over_many_laps() {
    let job = Job::new("posix", 2);
    chatter(&job, 1, 3000);
    assert_eq!(job.ranks[1].engine.count(Counter::Rings), 1);
}

#[test]
fn after_a_long_silence_a_first_message_is_seen_within_64_calls_and_the_next_at_once() {
    let job = Job::new("posix", 2);
    let (sender, receiver, peer) = (&job.ranks[0], &job.ranks[1], job.ranks[0].peer(1));
    for (count, (idle, calls)) in
        [(100_001, 64), (10, 1), (100_033, 64), (100, 1)].into_iter().enumerate()
    {
        (0..idle).for_each(|_| _ = receiver.engine.progress());
        assert!(sender.send(&peer, PLAIN, BufferMut::EMPTY, false));
        (0..calls).any(|_| receiver.engine.progress() > 0);
        assert_eq!(receiver.received(), count + 1);
    }
}

#[test]
fn a_receiver_with_all_its_rings_taken_leaves_further_senders_on_the_queue() {
    let job = Job::with("posix", 3, |settings| settings.rings = 1);
    (1..3).for_each(|from| chatter(&job, from, 300));
    assert_eq!([1, 2].map(|rank| job.ranks[rank].engine.count(Counter::Rings)), [1, 0]);
}
