//! What must hold when any bytes are decoded. The fuzz targets and the seeded tests share these.

use btl_uct::proto::wire::flow::{Control, RECORD_HEAD, next_record};
use btl_uct::proto::wire::greeting::{Challenged, Dial, Hello, Secret};
use btl_uct::proto::wire::matching::{
    Cancel, Envelope, Notice, Opening, PIECE, PieceFrame, STREAM,
};
use btl_uct::proto::wire::record::{Header, MAX_FRAME};
use btl_uct::proto::wire::window::{self, Received, Reply};
use btl_uct::proto::wire::{
    BankWrite, Batch, CollectiveCard, CopyRequest, DedicatedAddress, Fragment, IfaceAddress,
    LinkOffer, MAX_LANES, MAX_RAILS, OpenStream, Refusal, Replies, Requests, RingNotice, Roles,
    SegmentKey, WireupRequest, WorkerAddress,
};
use btl_uct::proto::wire::{Name, SenderId, WorkerId};
use zerocopy::{FromBytes, IntoBytes};

fn check_address(address: &IfaceAddress) {
    assert!(address.frame_limit as usize >= IfaceAddress::MIN_FRAME);
}

pub fn check_addresses(bytes: &[u8]) {
    if let Ok(key) = SegmentKey::decode(bytes) {
        assert_eq!(key.encode(), bytes);
    }
    if let Ok(offer) = LinkOffer::decode(bytes, 1 << 16) {
        assert_eq!(offer.encode(), bytes);
    }
    if let Ok(card) = CollectiveCard::decode(bytes) {
        assert_eq!(card.encode(), bytes);
    }
    let Ok(worker_address) = WorkerAddress::decode(bytes) else { return };
    assert_eq!(worker_address.encode(), bytes);
    assert!(worker_address.lanes.len() <= MAX_LANES);
    for lane in &worker_address.lanes {
        assert_eq!(lane.key_slot.is_some(), lane.roles.contains(Roles::RDMA));
        assert!(lane.key_slot.is_none_or(|slot| usize::from(slot) < MAX_RAILS));
        [&lane.first, &lane.service].into_iter().for_each(check_address);
    }
    if let Some(atomics) = worker_address.atomics {
        assert!(
            worker_address.lanes[usize::from(atomics.lane)]
                .roles
                .contains(Roles::ATOMICS | Roles::RDMA)
        );
    }
}

/// Connection requests, and the frames that open streams and flows.
pub fn check_wireup(bytes: &[u8]) {
    if let Ok(control) = Control::decode(bytes) {
        assert_eq!(control.encode(), bytes);
    }
    let mut rest = bytes;
    if let Ok(Some((_, frame))) = next_record(&mut rest) {
        assert_eq!([frame, rest].concat(), bytes[RECORD_HEAD..]);
    }
    if let Ok(wireup_request) = WireupRequest::decode(bytes) {
        assert_eq!(wireup_request.encode(), bytes);
        assert!(wireup_request.sender.worker().index() < WorkerId::END);
        [&wireup_request.address, &wireup_request.via_address].into_iter().for_each(check_address);
    }
    if let Ok(open_stream) = OpenStream::decode(bytes) {
        assert_eq!(open_stream.encode(), bytes);
        assert!(open_stream.sender.worker().index() < WorkerId::END);
        check_address(&open_stream.address);
    }
}

/// Reads the bytes as each kind of frame.
pub fn check_frame(bytes: &[u8]) {
    check_batch(bytes);
    check_requests(bytes);
    check_window(bytes);
    check_matching(bytes);
    if let Ok((fragment, part)) = Fragment::decode(bytes) {
        assert_eq!([fragment.as_bytes(), part].concat(), bytes);
        assert!(
            fragment.offset as usize + part.len()
                <= Fragment::MAX_TOTAL.min(fragment.total as usize)
        );
    }
    if let Ok((replies, fetched)) = Replies::decode(bytes) {
        assert_eq!([replies.as_bytes(), fetched].concat(), bytes);
    }
    if let Ok((bank_write, part)) = BankWrite::decode(bytes, 1 << 16) {
        assert_eq!([bank_write.as_bytes(), part].concat(), bytes);
        assert!(bank_write.offset as usize + part.len() <= 1 << 16 && bank_write.slot < 1 << 16);
    }
    if let Ok(refusal) = Refusal::decode(bytes) {
        assert_eq!(refusal.as_bytes(), bytes);
    }
    if let Ok(notice) = RingNotice::decode(bytes) {
        assert_eq!(notice.encode(), bytes);
    }
    if let Ok(copy_request) = CopyRequest::decode(bytes) {
        assert_eq!(copy_request.as_bytes(), bytes);
        assert!(copy_request.sender.worker() != WorkerId::SERVICE && copy_request.inward <= 1);
    }
}

fn check_matching(bytes: &[u8]) {
    if let Ok((envelope, message)) = Envelope::decode(bytes) {
        assert_eq!([envelope.words().as_bytes(), message].concat(), bytes);
    }
    if let Ok((opening, handle)) = Opening::decode_offer(bytes) {
        assert_eq!([opening.as_bytes(), handle.as_slice().as_bytes()].concat(), bytes);
        assert!(handle.is_none_or(|handle| handle.len == opening.len));
    }
    if let Ok(cancel) = Cancel::decode(bytes) {
        assert_eq!(cancel.as_bytes(), bytes);
    }
    if let Ok(notice) = Notice::decode(bytes) {
        assert_eq!(notice.as_bytes(), bytes);
    }
    for frame in [STREAM, PIECE].into_iter().flat_map(|id| PieceFrame::decode(id, bytes)) {
        assert!(
            bytes.starts_with(
                &[frame.piece.as_bytes(), frame.opening.as_slice().as_bytes()].concat()
            )
        );
        assert!(frame.bytes.is_none_or(|bytes| bytes.len() == frame.piece.len as usize));
    }
    if let Ok(address) = DedicatedAddress::decode(bytes) {
        assert_eq!(address.encode(), bytes);
        address.lanes.iter().for_each(check_address);
    }
}

fn check_batch(bytes: &[u8]) {
    let (mut batch, mut offset) = (Batch::decode(bytes), 0);
    while let Ok(next) = batch.next_message() {
        let Some((tag, message)) = next else { return assert_eq!(offset, bytes.len()) };
        assert_eq!((tag, message), (bytes[offset], &bytes[offset + 4..][..message.len()]));
        offset += Batch::room(message.len());
    }
}

fn check_requests(bytes: &[u8]) {
    let Ok((sender, mut requests)) = Requests::decode(bytes) else { return };
    let mut again = sender.as_bytes().to_vec();
    while let Ok(next) = requests.next_request() {
        let Some((target, request)) = next else { return assert_eq!(again, bytes) };
        request.append(target, &mut again);
    }
    assert!(bytes.starts_with(&again) && again.len() < bytes.len());
}

/// Whatever is read as a window's request or reply reads the same once it is written again.
fn check_window(bytes: &[u8]) {
    fn next<'a>(requests: &mut window::Requests<'a>) -> Option<Received<'a>> {
        let mut next = None;
        _ = requests.handle_next(|received, _| {
            next = Some(received);
            Ok(())
        });
        next
    }
    let mut requests = window::Requests::of(bytes);
    while let Some(Received { envelope, request, wants_reply, data }) = next(&mut requests) {
        let mut frame = Vec::new();
        request.encode(envelope, wants_reply).append_to(&mut frame);
        frame.extend(data);
        let again = next(&mut window::Requests::of(&frame)).expect("it was written by us");
        assert_eq!((again.envelope, again.wants_reply, again.data), (envelope, wants_reply, data));
        match (request, again.request) {
            // The stride of a single block does not travel.
            (
                window::Request::Access { blocks, .. },
                window::Request::Access { blocks: same, .. },
            ) if blocks.count() == 1 => assert_eq!(blocks.block(), same.block()),
            _ => assert_eq!(again.request, request),
        }
    }
    let (mut rest, mut again) = (bytes, Vec::new());
    while let Ok((target, reply)) = Reply::decode(&mut rest) {
        reply.append(target, &mut again);
    }
    assert!(bytes.starts_with(&again));
}

/// Puts the bytes in the place of each message of a greeting, and lays them over a true one as changes.
pub fn check_greeting(bytes: &[u8]) {
    fn spoiled<T: FromBytes>(genuine: &[u8], bytes: &[u8]) -> impl Iterator<Item = T> {
        let mut changed = genuine.to_vec();
        changed.iter_mut().zip(bytes).for_each(|(byte, change)| *byte ^= change);
        let others =
            [changed, bytes.into()].into_iter().filter(move |all| !all.starts_with(genuine));
        others.filter_map(|all| Some(T::read_from_prefix(&all).ok()?.0))
    }
    let (secret, listener) = (Secret([7; 32]), Name { job: 1, rank: 1 });
    let [from, to] = [0, 1].map(|rank| SenderId::new(Name { job: 1, rank }, WorkerId::FIRST));
    let dial = Dial::new(from, to, 0, [1; 16]);
    let greet = |hello: &Hello| Challenged::new(&secret, listener, hello, [2; 16]);
    let challenged = greet(&dial.hello(&secret)).unwrap();
    let challenge = challenged.challenge(&secret);
    let proof = dial.prove(&secret, &challenge).unwrap();
    assert!(challenged.admits(&secret, &proof));
    assert!(spoiled(dial.hello(&secret).as_bytes(), bytes).all(|hello| greet(&hello).is_none()));
    assert!(
        spoiled(challenge.as_bytes(), bytes).all(|other| dial.prove(&secret, &other).is_none())
    );
    assert!(spoiled(&proof, bytes).all(|other| !challenged.admits(&secret, &other)));
}

/// Reads the bytes as the records of a TCP connection.
pub fn check_records(mut bytes: &[u8]) {
    while let Ok(Some(header)) = Header::decode(bytes) {
        assert_eq!(header.as_bytes(), &bytes[..Header::LEN]);
        assert!(header.frame_len() <= MAX_FRAME && header.to().index() < WorkerId::END);
        let (shares, mut end) = (header.shares(), 0);
        for (socket, share) in shares.iter().enumerate() {
            assert!(share.start == end && share.end >= end);
            assert!(share.is_empty() || (header.stripes | 1) >> socket & 1 == 1);
            end = share.end;
        }
        assert_eq!(end, header.payload_len().unwrap_or(0));
        bytes = bytes.get(Header::LEN + header.frame_len() + shares[0].len()..).unwrap_or_default();
    }
}
