//! What is particular to the TCP lane: who gets in, shared sockets, and held frames.

use crate::job::{Job, name};
use crate::memory::{Memory, get, put};
use crate::steps::PLAIN;
use btl_uct::engine::{Counter, Error};
use btl_uct::mem::BufferMut;
use btl_uct::proto::select::Ports;
use btl_uct::proto::wire::greeting::{Challenge, Dial, Secret, Verdict};
use btl_uct::proto::wire::record::Header;
use btl_uct::proto::wire::{SenderId, WorkerAddress, WorkerId};
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;
use zerocopy::{FromBytes, IntoBytes};

fn address(job: &Job, rank: usize) -> WorkerAddress {
    WorkerAddress::decode(&job.ranks[rank].engine.address()).unwrap()
}

/// Rank 0 will dial this port, with this secret, when it means rank 1.
fn redirect(job: &Job, tcp: (u16, Secret)) {
    job.modex.addresses.lock()[1] =
        Some(WorkerAddress { tcp: Some(tcp), ..address(job, 1) }.encode());
}

/// A plain socket beside a job.
struct Caller<'a>(&'a Job, TcpStream);

impl<'a> Caller<'a> {
    fn to_rank_0(job: &'a Job) -> Self {
        Self::on(
            job,
            TcpStream::connect((Ipv4Addr::LOCALHOST, address(job, 0).tcp.unwrap().0)).unwrap(),
        )
    }

    fn on(job: &'a Job, stream: TcpStream) -> Self {
        stream.set_nonblocking(true).unwrap();
        Self(job, stream)
    }

    fn say(&self, bytes: &[u8]) {
        (&self.1).write_all(bytes).unwrap();
    }

    /// The next `len` bytes, or as many as come before the close.
    fn hear(&self, len: usize) -> Vec<u8> {
        let mut heard = Vec::new();
        self.0.run_until(|| {
            let read = (&self.1).take((len - heard.len()) as u64).read_to_end(&mut heard);
            !read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        });
        heard
    }

    /// Greets rank 0 as `rank`, and returns all that it said.
    fn greet(&self, rank: usize) -> Vec<u8> {
        let (secret, dial) = (address(self.0, 0).tcp.unwrap().1, dial(rank, 0));
        self.say(dial.hello(&secret).as_bytes());
        let challenge = Challenge::read_from_bytes(&self.hear(size_of::<Challenge>())).unwrap();
        let proof = dial.prove(&secret, &challenge).unwrap();
        self.say(&proof);
        assert_eq!(self.hear(1), [Verdict::Accepted as u8]);
        [dial.hello(&secret).as_bytes(), &proof].concat()
    }
}

fn dial(from: usize, to: usize) -> Dial {
    let [from_id, to_id] = [from, to].map(|rank| SenderId::new(name(rank), WorkerId::FIRST));
    Dial::new(from_id, to_id, 0, [from as u8; 16])
}

/// A message that rank 0 delivers if it serves the connection.
fn record() -> Vec<u8> {
    [Header::of_frame(1, WorkerId::FIRST, 0, 8).as_bytes(), &[9; 8]].concat()
}

fn refused(job: &Job) -> u64 {
    job.ranks[0].engine.count(Counter::RefusedConnections)
}

#[test]
fn only_a_caller_that_proves_the_secret_is_served() {
    let job = Job::new("lo", 1);
    let (secret, member) = (address(&job, 0).tcp.unwrap().1, Caller::to_rank_0(&job));
    let recorded = member.greet(5);
    member.say(&record());
    job.run_until(|| job.ranks[0].received() == 1);

    let noise = Memory::random(4096, 1).to_vec();
    let (of_another_job, for_another_rank) =
        (dial(6, 0).hello(&Secret([0; 32])), dial(6, 1).hello(&secret));
    for (count, opening) in
        (1..).zip([&noise[..], of_another_job.as_bytes(), for_another_rank.as_bytes()])
    {
        let stranger = Caller::to_rank_0(&job);
        stranger.say(&[opening, &record()].concat());
        assert_eq!(
            (stranger.hear(1), refused(&job)),
            (Vec::new(), count),
            "it is closed unanswered"
        );
    }

    let replayer = Caller::to_rank_0(&job);
    replayer.say(&[recorded, record()].concat());
    assert!(replayer.hear(100).len() <= size_of::<Challenge>());

    let echoer = Caller::to_rank_0(&job);
    echoer.say(dial(7, 0).hello(&secret).as_bytes());
    echoer.say(&[&echoer.hear(size_of::<Challenge>())[16..], &record()].concat());
    assert_eq!(echoer.hear(1), []);

    assert_eq!((refused(&job), job.ranks[0].received()), (5, 1));
    job.assert_no_error();
}

#[test]
fn a_silent_caller_is_closed_after_the_timeout() {
    let job = Job::with("lo", 1, |settings| settings.peer_timeout = Duration::from_secs(1));
    assert_eq!((Caller::to_rank_0(&job).hear(1), refused(&job)), (Vec::new(), 1));
}

#[test]
fn silent_callers_give_way_oldest_first_and_a_peer_still_gets_in() {
    let job = Job::new("lo", 2);
    let crowd: Vec<_> = (0..200).map(|_| Caller::to_rank_0(&job)).collect();
    job.ranks[1].send(&job.ranks[1].peer(0), PLAIN, BufferMut::EMPTY, false);
    job.run_until(|| job.ranks[0].received() == 1);
    assert!(
        refused(&job) >= 200 - 65 && crowd[..100].iter().all(|caller| caller.hear(1).is_empty())
    );
    job.assert_no_error();
}

#[test]
fn a_record_that_cannot_be_right_ends_its_connection() {
    let job = Job::new("lo", 1);
    let to_the_service = Header::of_frame(1, WorkerId::SERVICE, 0, 0);
    let on_no_stripe = Header::of_payload(1, WorkerId::FIRST, 2, 1, 100);
    for (rank, header) in
        (5..).zip([&[0xff; 8], to_the_service.as_bytes(), on_no_stripe.as_bytes()])
    {
        let member = Caller::to_rank_0(&job);
        member.greet(rank);
        member.say(&[header, &record()].concat());
        assert_eq!((member.hear(1), job.ranks[0].received()), (Vec::new(), 0));
    }
}

/// Has rank 0 dial a listener of the test's own, in the place of rank 1.
fn dialled_impostor(job: &Job) -> TcpListener {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    listener.set_nonblocking(true).unwrap();
    redirect(job, (listener.local_addr().unwrap().port(), address(job, 1).tcp.unwrap().1));
    job.ranks[0].send(&job.ranks[0].peer(1), PLAIN, BufferMut::EMPTY, false);
    listener
}

#[test]
fn a_listener_that_echoes_the_hello_hears_nothing_more_and_is_an_error_in_the_end() {
    let job = Job::with("lo", 2, |settings| settings.peer_timeout = Duration::from_secs(1));
    let (listener, secret) = (dialled_impostor(&job), address(&job, 1).tcp.unwrap().1);
    let mut dials = 0;
    job.run_until(|| {
        if let Ok((stream, _)) = listener.accept() {
            let impostor = Caller::on(&job, stream);
            let hello = impostor.hear(72);
            assert!(!hello.windows(32).any(|bytes| bytes == secret.0));
            impostor.say(&hello[24..]);
            assert_eq!(impostor.hear(1), []);
            dials += 1;
        }
        job.ranks[0].failed() > 0
    });
    let error = job.ranks[0].take_error().unwrap().to_string();
    assert!(
        dials > 1 && error.contains("rank 1 over tcp/lo") && error.contains("another job"),
        "{error}"
    );
}

#[test]
fn a_dialler_waits_for_a_listener_that_computes_for_longer_than_the_timeout() {
    let job = Job::with("lo", 2, |settings| settings.peer_timeout = Duration::from_secs(1));
    job.ranks[0].send(&job.ranks[0].peer(1), PLAIN, BufferMut::EMPTY, false);
    for _ in 0..400 {
        job.ranks[0].engine.progress();
        std::thread::sleep(Duration::from_millis(10));
    }
    job.run_until(|| job.ranks[1].received() == 1);
    job.assert_no_error();
}

#[test]
fn a_peer_whose_port_is_closed_is_an_error_at_once() {
    let job = Job::new("lo", 2);
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
    redirect(&job, (port, Secret([0; 32])));
    job.ranks[0].send(&job.ranks[0].peer(1), PLAIN, BufferMut::EMPTY, false);
    job.run_until(|| job.ranks[0].failed() == 1);
    assert!(
        matches!(job.ranks[0].take_error(), Some(Error::Lost { cause, .. }) if cause.contains("refused"))
    );
}

#[test]
fn ranks_that_dial_each_other_lose_nothing_however_their_polls_interleave() {
    for seed in 0..60 {
        let (job, mut rng) = (Job::new("lo", 2), fastrand::Rng::with_seed(seed));
        let mut has_sent = [false; 2];
        while job.ranks.iter().any(|rank| rank.received() == 0) {
            job.modex.check_time();
            let (at, polls) = (rng.usize(..2), rng.u8(..3));
            if rng.bool() && !std::mem::replace(&mut has_sent[at], true) {
                job.ranks[at].send(&job.ranks[at].peer(1 - at), PLAIN, BufferMut::EMPTY, false);
            }
            (0..polls).for_each(|_| _ = job.ranks[at].engine.progress());
        }
        job.assert_no_error();
    }
}

#[test]
fn the_last_of_a_burst_leaves_without_its_senders_progress() {
    for async_progress in [true, false] {
        let job = Job::with("lo", 2, |settings| settings.async_progress = async_progress);
        let (sender, receiver, peer) = (&job.ranks[0], &job.ranks[1], job.ranks[0].peer(1));
        sender.send(&peer, PLAIN, BufferMut::EMPTY, true);
        job.run_until(|| receiver.received() == 1);
        let at_once = (0..4).filter(|_| sender.send(&peer, PLAIN, BufferMut::EMPTY, true)).count();
        assert_eq!(at_once, if async_progress { 1 } else { 4 });
        while receiver.received() < 5 {
            job.modex.check_time();
            receiver.engine.progress();
        }
    }
}

#[test]
fn a_transfer_longer_than_one_request_is_exact_both_ways() {
    const LEN: usize = (1 << 28) + 4096;
    let (source, memory, back) = (Memory::random(LEN, 2), Memory::zeroed(LEN), Memory::zeroed(LEN));
    let job = Job::new("lo", 2);
    let handle = job.ranks[1].window(memory.all()).handle();
    job.operate(1, put(source.all()), &handle, memory.address(0)).unwrap();
    job.operate(1, get(back.all()), &handle, memory.address(0)).unwrap();
    assert!(back.to_vec() == source.to_vec());
}

#[test]
fn each_rank_takes_one_port_of_the_range() {
    let ports = Some(Ports { range: 23_000..=23_063, setting: "the test" });
    let job = Job::with("lo", 3, |settings| settings.tcp_ports = ports.clone());
    let taken = [0, 1, 2].map(|rank| address(&job, rank).tcp.unwrap().0);
    assert!(
        taken.is_sorted_by(|a, b| a < b)
            && taken.iter().all(|port| (23_000..=23_063).contains(port))
    );
}

#[test]
fn a_listener_that_computes_is_greeted_by_its_helper() {
    let job = Job::with("lo", 2, |settings| settings.async_progress = true);
    let (sender, _) = (&job.ranks[0], job.ranks[1].peer(0));
    let has_left = sender.send(&sender.peer(1), PLAIN, BufferMut::EMPTY, false);
    while !has_left && sender.sent() == 0 {
        job.modex.check_time();
        sender.engine.progress();
    }
    assert_eq!(job.ranks[1].received(), 0, "the helper delivers no message");
    job.run_until(|| job.ranks[1].received() == 1);
}

#[test]
fn the_helper_finishes_a_reply_that_the_program_began() {
    const LEN: usize = 32 << 20;
    let (source, copy) = (Memory::random(LEN, 3), Memory::zeroed(LEN));
    let job = Job::with("lo", 2, |settings| settings.async_progress = true);
    let (origin, target) = (&job.ranks[0], &job.ranks[1]);
    let handle = target.window(source.all()).handle();
    job.operate(1, get(copy.slice(0, 8)), &handle, source.address(0)).unwrap();
    for _ in 0..10 {
        std::thread::sleep(Duration::from_millis(6));
        origin.start(&origin.peer(1), get(copy.all()), &handle, source.address(0)).unwrap();
        origin.engine.progress();
        target.engine.progress();
        assert!(origin.flush());
    }
    assert!(copy.to_vec() == source.to_vec());
}

/// Whether a reply is copied or spliced depends on its length, and on how soon it follows the last.
#[test]
fn long_replies_are_whole_alone_and_back_to_back() {
    const LEN: usize = 12 << 20;
    let (source, job) = (Memory::random(LEN, 4), Job::new("lo", 2));
    let (origin, handle) = (&job.ranks[0], job.ranks[1].window(source.all()).handle());
    for (len, at_once) in [(400_001, 1), (400_001, 30), ((2 << 20) + 1, 1), ((2 << 20) + 1, 5)] {
        let copy = Memory::zeroed(len * at_once);
        for offset in (0..at_once).map(|index| index * len) {
            let operation = get(copy.slice(offset, len));
            origin.start(&origin.peer(1), operation, &handle, source.address(offset)).unwrap();
        }
        let all = origin.done() + at_once;
        job.run_until(|| origin.done() == all);
        assert!(copy.to_vec() == source.to_vec()[..len * at_once]);
    }
    job.assert_no_error();
}
