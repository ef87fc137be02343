//! Several clients on one engine, each with its own handler.

use crate::job::{Job, name};
use crate::memory::Memory;
use crate::steps::PLAIN;
use btl_uct::engine::{Counter, Error, Message, RunsOn};
use btl_uct::proto::wire::{AmId, Client, Malformed};
use parking_lot::Mutex;
use std::sync::Arc;

on_every_lane!(
    the_helper_thread_runs_a_handler_that_allows_it,
    a_handler_that_rejects_a_message_is_an_error_and_gets_the_next,
);

fn the_helper_thread_runs_a_handler_that_allows_it(domains: &str) {
    let (source, job) =
        (Memory::random(3 << 20, 1), Job::with(domains, 2, |s| s.async_progress = true));
    let (sender, receiver) = (&job.ranks[0].engine, &job.ranks[1].engine);
    let got = Arc::new(Mutex::new(Vec::new()));
    let log = got.clone();
    receiver.register_handler(Client::Coll, RunsOn::AnyThread, move |message: Message| {
        log.lock().push((message.tag, message.data.to_vec()));
        Ok(())
    });
    assert!(receiver.helper().is_some());

    sender.connect_service(&job.ranks[0].peer(1));
    let sent = [(0, 0), (0, 8), (7, 8), (0, 3 << 20), (0, 100)].map(|(tag, len)| {
        let (mut body, id) = (source.slice(0, len).read_only(), AmId { client: Client::Coll, tag });
        sender.service().send(name(1), id, body.take(5), body, Counter::CollectiveFrames);
        (tag, source.slice(0, len).to_vec())
    });
    // Only the sender makes progress.
    while got.lock().len() < sent.len() {
        job.modex.check_time();
        sender.progress();
    }
    assert!(*got.lock() == sent);
    assert_eq!((sender.service().has_sent_all(name(1)), job.ranks[1].received()), (Ok(true), 0));
    job.assert_no_error();
}

fn a_handler_that_rejects_a_message_is_an_error_and_gets_the_next(domains: &str) {
    let (source, job) = (Memory::random(8, 2), Job::new(domains, 2));
    let (sender, receiver, why) = (&job.ranks[0], &job.ranks[1], Malformed::Field("tag"));
    receiver
        .engine
        .register_handler(Client::Btl, RunsOn::ProgramThreads, move |_: Message| Err(why));
    [PLAIN, 1]
        .into_iter()
        .for_each(|tag| _ = sender.send(&sender.peer(1), tag, source.all(), false));
    job.run_until(|| receiver.log.errors.lock().len() == 2);
    let expected =
        [None, Some(name(0))].map(|from| Error::Malformed { what: "message", from, why });
    assert_eq!(*receiver.log.errors.lock(), expected);
    assert_eq!(receiver.received(), 0, "the handler replaced the earlier one");
}
