//! Sends, puts and gets whose bytes are not contiguous.

use crate::job::Job;
use crate::memory::{Memory, get, put};
use crate::steps::{PLAIN, am_id};
use btl_uct::engine::{Error, Layouts, Operation, Refused, SendMode, Transfer};
use btl_uct::mem::{BufferMut, Layout, Strided};
use btl_uct::proto::wire::Handle;
use fastrand::Rng;

on_every_lane!(
    puts_and_gets_with_any_two_layouts_move_just_their_bytes,
    layouts_that_do_not_fit_are_refused,
    a_strided_put_past_its_registration_writes_nothing_there,
    a_message_is_packed_straight_from_its_layout,
);

/// A layout of `size` bytes, and the offset of each of them.
fn random_layout(rng: &mut Rng, size: usize) -> (Layout, Vec<usize>) {
    let block = (1 << rng.usize(..=size.trailing_zeros() as usize)).min(size);
    let (layout, blocks): (_, Vec<_>) = match rng.u8(..3) {
        0 => (Layout::contiguous(size), vec![(0, size)]),
        1 => {
            let (count, stride) = (size / block, block + rng.usize(..=block));
            let blocks = (0..count).map(|index| (index * stride, block)).collect();
            (Strided::new(count, block, stride).unwrap().into(), blocks)
        }
        _ => {
            let (mut blocks, mut end, mut rest) = (Vec::new(), 0, size);
            while rest > 0 {
                let len = rng.usize(..=(2 * block).max(64)).min(rest);
                blocks.push((end + rng.usize(..=len), len));
                (end, rest) = (blocks[blocks.len() - 1].0 + len, rest - len);
            }
            rng.shuffle(&mut blocks);
            (Layout::blocks(blocks.iter().copied()).unwrap(), blocks)
        }
    };
    (layout, blocks.into_iter().flat_map(|(start, len)| start..start + len).collect())
}

fn start(job: &Job, target: usize, transfer: Transfer, layouts: Layouts) -> Result<(), Refused> {
    let (origin, peer) = (&job.ranks[0], job.ranks[0].peer(target));
    origin.engine.with_context(|context| {
        context.rma.start_with_layouts(
            &peer,
            (transfer, layouts),
            &origin.scope,
            origin.completion(),
        )
    })
}

fn puts_and_gets_with_any_two_layouts_move_just_their_bytes(domains: &str) {
    let (job, mut rng) = (Job::new(domains, 2), Rng::with_seed(1));
    // The last is larger than a stream's credits.
    for (round, size) in
        [1, 24, 960, 3 << 12, 5 << 14].repeat(8).into_iter().chain([3 << 19; 4]).enumerate()
    {
        let [(local, near), (remote, far)] = [(); 2].map(|()| random_layout(&mut rng, size));
        let [ours, theirs] =
            [(&local, 1), (&remote, 2)].map(|(l, seed)| Memory::random(l.extent(), seed));
        let (target, is_put) = (usize::from(round % 4 > 0), round % 2 == 1 || round % 8 == 0);
        let (from, to, pairs): (_, _, Vec<_>) = match is_put {
            true => (&ours, &theirs, near.into_iter().zip(far).collect()),
            false => (&theirs, &ours, far.into_iter().zip(near).collect()),
        };
        let (source, mut expected) = (from.to_vec(), to.to_vec());
        pairs.into_iter().for_each(|(from, to)| expected[to] = source[from]);

        let window = job.ranks[target].window(theirs.all());
        let operation = if is_put { put(ours.all()) } else { get(ours.all()) };
        let transfer = Transfer { operation, address: theirs.address(0), handle: &window.handle() };
        start(&job, target, transfer, Layouts { local, remote }).unwrap();
        job.run_until(|| job.ranks[0].done() == round + 1);
        assert!(to.to_vec() == expected && from.to_vec() == source, "round {round}");
        job.ranks[target].engine.deregister(window);
    }
    job.assert_no_error();
}

fn every_other_word(count: usize) -> Layout {
    Strided::new(count, 8, 16).unwrap().into()
}

fn layouts_that_do_not_fit_are_refused(domains: &str) {
    let (memory, local, job) = (Memory::zeroed(64), Memory::random(64, 3), Job::new(domains, 2));
    let handle = job.ranks[1].window(memory.all()).handle();
    let attempt = |operation: Operation, local, remote| {
        let transfer = Transfer { operation, address: memory.address(0), handle: &handle };
        let Err(Refused::Invalid(error)) = start(&job, 1, transfer, Layouts { local, remote })
        else {
            panic!("it was started");
        };
        (*error).clone()
    };
    let unequal = attempt(put(local.all()), every_other_word(2), every_other_word(3));
    assert_eq!(unequal, Error::Layouts { local: 16, extent: 24, buffer: 64, remote: 24 });
    let past_buffer = attempt(get(local.all()), every_other_word(5), Layout::contiguous(40));
    assert_eq!(past_buffer, Error::Layouts { local: 40, extent: 72, buffer: 64, remote: 40 });
    let past_window = attempt(put(local.all()), Layout::contiguous(40), every_other_word(5));
    assert!(matches!(past_window, Error::OutOfRange { len: 72, .. }), "{past_window:?}");
}

fn a_strided_put_past_its_registration_writes_nothing_there(domains: &str) {
    let (memory, source, job) = (Memory::zeroed(128), Memory::random(40, 4), Job::new(domains, 2));
    let handle = Handle { len: 128, ..job.ranks[1].window(memory.slice(0, 64)).handle() };
    let transfer =
        Transfer { operation: put(source.all()), address: memory.address(0), handle: &handle };
    start(
        &job,
        1,
        transfer,
        Layouts { local: Layout::contiguous(40), remote: every_other_word(5) },
    )
    .unwrap();
    job.run_until(|| job.ranks[0].failed() == 1);
    assert!(matches!(job.ranks[0].take_error(), Some(Error::OutOfRange { len: 72, .. })));
    assert_eq!(memory.to_vec(), [0; 128]);
}

fn a_message_is_packed_straight_from_its_layout(domains: &str) {
    let (source, job) = (Memory::random(24, 5), Job::new(domains, 2));
    let (sender, receiver, peer) = (&job.ranks[0], &job.ranks[1], job.ranks[0].peer(1));
    sender.send(&peer, PLAIN, BufferMut::EMPTY, false);
    job.run_until(|| receiver.received() == 1);

    let (head, body) = (b"head"[..].into(), (source.all().read_only(), &every_other_word(2)));
    assert!(sender.engine.with_context(|c| c.am.try_send_layout(
        &peer,
        am_id(PLAIN),
        head,
        body,
        SendMode::Now
    )));
    job.run_until(|| receiver.received() == 2);
    let bytes = source.to_vec();
    assert_eq!(
        receiver.log.messages.lock()[1].bytes,
        [b"head", &bytes[..8], &bytes[16..]].concat()
    );
}
