//! What a NIC's flow keeps, against a model, and which frames it admits.

use btl_uct::lane::{Event, Events, Inflows, Outflow};
use btl_uct::proto::wire::flow::{RECORD_HEAD, next_record};
use btl_uct::proto::wire::{Malformed, id};
use std::collections::VecDeque;
use std::rc::Rc;

const TAG: u64 = 5;
const TOKEN: u64 = 6;

#[test]
fn a_sender_keeps_exactly_the_frames_that_are_not_acknowledged() {
    for seed in 0..50 {
        let (mut random, events) = (fastrand::Rng::with_seed(seed), Rc::<Events>::default());
        let (out, inflows) =
            (Outflow::new(TAG, TOKEN, true, Vec::new()), Inflows::new(TOKEN, events.clone()));
        inflows.open(TAG, true);
        inflows.open(TAG + 2, false);
        let (mut kept, mut end, mut acknowledgements) = (VecDeque::new(), 0, 0);
        for _ in 0..600 {
            let (id, longest) = (random.u8(..id::END), 1 << random.usize(..13));
            let frame: Vec<_> = (0..random.usize(..longest)).map(|_| random.u8(..)).collect();
            let ((head, body), leaves) =
                (frame.split_at(random.usize(..=frame.len())), random.u8(..4) > 0);
            out.stage(id, head.into(), body.into(), |staged| leaves && staged.to_vec() == frame);
            if leaves {
                assert!(
                    inflows.admit(id, TAG, frame.len())
                        && (random.bool() || inflows.admit(id, TAG + 2, 9))
                );
                end += (RECORD_HEAD + frame.len()) as u64;
                kept.push_back((end, id, frame));
            }
            if let Some(Event::Received { tag: TAG, position }) =
                (random.u8(..30) == 0).then(|| events.pop()).flatten()
            {
                out.acknowledge(position).unwrap();
                kept.retain(|&(end, ..)| end > position);
                acknowledgements += 1;
            }
        }
        assert!(acknowledgements > 0);
        assert_eq!(out.acknowledge(end + 1), Err(Malformed::Field("position")));
        let (position, records) = out.take();
        assert_eq!((position + records.len() as u64, inflows.close(TAG)), (end, end));
        let mut records = &records[..];
        for (_, id, frame) in kept {
            assert_eq!(next_record(&mut records), Ok(Some((id, &frame[..]))));
        }
        assert!(records.is_empty());
    }
}

#[test]
fn only_open_flows_are_admitted_and_only_unknown_ones_count_as_foreign() {
    let events = Rc::<Events>::default();
    let inflows = Inflows::new(TOKEN, events.clone());
    let is_foreign =
        |id, tag| !inflows.admit(id, tag, 8) && matches!(events.pop(), Some(Event::ForeignFrame));
    assert!(
        is_foreign(0, 0)
            && is_foreign(0, TAG)
            && is_foreign(id::WIREUP, TOKEN)
            && is_foreign(id::FLOW, TAG)
    );
    assert!(inflows.admit(id::FLOW, TOKEN, 8));
    inflows.open(TAG, false);
    assert!(inflows.admit(0, TAG, 8) && is_foreign(0, TAG + 9));
    assert_eq!(inflows.close(TAG), 12);
    inflows.open(TAG, false);
    assert!(!inflows.admit(0, TAG, 8) && events.is_empty());
}
