//! Addresses and frames that no sound peer sends.

use crate::job::{Job, name};
use crate::memory::Memory;
use crate::steps::PLAIN;
use btl_uct::engine::Error;
use btl_uct::lane::{Connection, Handlers, Lane, LongPayload, Remote};
use btl_uct::mem::Buffer;
use btl_uct::proto::select::{Contact, Offer};
use btl_uct::proto::wire::{
    CopyRequest, Fragment, IfaceAddress, LanePair, Malformed, OpenStream, Process, Refusal,
    Replies, Request, SenderId, Stage, Target, VERSION, WireupRequest, WorkerAddress, WorkerId, id,
};
use btl_uct::proto::wire::{LaneAddress, Roles};
use btl_uct::tcp::{Settings, Tcp, TcpLane};
use btl_uct::uct::{Domain, Iface, Setting, Worker};
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;
use zerocopy::IntoBytes;

on_every_lane!(
    malformed_frames_to_a_context_are_errors_and_deliver_nothing,
    malformed_frames_to_the_service_are_errors_and_write_nothing,
    a_request_outside_every_registration_is_answered_with_a_refusal,
);

const FIRST_LANES: LanePair = LanePair { local: 0, remote: 0 };

type Frames = Rc<RefCell<Vec<(u8, Vec<u8>)>>>;

/// A bare connection to one worker of rank 0, on its first lane. Over TCP it knows the job's secret.
struct Stranger<'a> {
    job: &'a Job,
    endpoint: Box<dyn Connection>,
    lane: Box<dyn Lane>,
    address: IfaceAddress,
    handlers: Handlers,
    replies: Frames,
}

fn sender() -> SenderId {
    SenderId::new(name(9), WorkerId::FIRST)
}

fn uct_lane(offer: &Offer, theirs: &LaneAddress) -> Box<dyn Lane> {
    let (_, domain) = Domain::open_all(std::slice::from_ref(&offer.domain)).unwrap().remove(0);
    // A shared-memory sender assumes that the receiver's queue is laid out like its own.
    let ([entries, _], segment) = (theirs.geometry, theirs.first.frame_limit);
    let layout = [("FIFO_SIZE", entries), ("SEG_SIZE", segment)].map(|(name, value)| Setting {
        name,
        value: value.to_string(),
        is_needed: true,
    });
    let iface =
        Iface::open(&Worker::new(0, true).unwrap(), &domain.unwrap(), &offer.resource, &layout)
            .unwrap();
    iface.listen().unwrap();
    Box::new(iface)
}

fn tcp_lane(offer: &Offer) -> Box<dyn Lane> {
    let (addresses, peer_timeout) =
        (vec![(0, offer.ip.unwrap().address())], Duration::from_secs(60));
    let settings =
        Settings { name: sender().name(), addresses, ports: None, peer_timeout, failover: false };
    Box::new(TcpLane::new(Tcp::open(settings).unwrap(), sender().worker(), Rc::default()))
}

impl<'a> Stranger<'a> {
    fn new(job: &'a Job, worker: WorkerId) -> Self {
        let engine = &job.ranks[0].engine;
        let (offer, published) =
            (&engine.plan().lanes[0].offer, WorkerAddress::decode(&engine.address()).unwrap());
        let theirs = &published.lanes[0];
        let lane = if offer.is_uct() { uct_lane(offer, theirs) } else { tcp_lane(offer) };
        let (replies, mut handlers) = (Frames::default(), Handlers::new(|_| panic!("no such id")));
        for id in 0..id::END {
            let replies = replies.clone();
            handlers.set(id, move |frame| replies.borrow_mut().push((id, frame.to_vec())));
        }
        let contact = Contact::new(engine.plan(), (&published, &published), Roles::MESSAGES);
        let (address, contact) = (Some(theirs.address(worker)), contact.as_ref());
        let endpoint =
            lane.connect(Remote { name: name(0), worker, address, contact, flow: None }).unwrap();
        let frame_limit = IfaceAddress::MIN_FRAME as u32;
        let address = IfaceAddress { frame_limit, ..lane.address().unwrap() };
        Self { job, endpoint, lane, address, handlers, replies }
    }

    fn run_until(&self, mut is_over: impl FnMut() -> bool) {
        self.job.run_until(|| {
            self.lane.progress(&self.handlers);
            is_over()
        });
    }

    fn send_in_place(&self, id: u8, frame: &[u8], bytes: &[u8]) {
        let payload = LongPayload { id, frame, bytes: bytes.into(), stays_until_received: false };
        self.run_until(|| self.endpoint.send_in_place(&payload).unwrap());
    }

    fn send(&self, id: u8, frame: &[u8]) {
        self.run_until(|| self.endpoint.send(id, frame.into(), Buffer::EMPTY).unwrap());
    }

    fn open_stream(&self, lanes: LanePair) -> Vec<u8> {
        OpenStream {
            sender: sender(),
            process: Process::default(),
            stream: 5,
            lanes,
            address: self.address.clone(),
        }
        .encode()
    }

    #[track_caller]
    fn assert_rejected(&self, id: u8, frame: &[u8], expected: Malformed) {
        let rank = &self.job.ranks[0];
        self.send(id, frame);
        self.run_until(|| !rank.log.errors.lock().is_empty());
        let error = rank.take_error();
        assert!(
            matches!(error, Some(Error::Malformed { why, .. }) if why == expected),
            "{error:?}"
        );
    }
}

fn fragment(total: u32, offset: u32, len: usize) -> Vec<u8> {
    let head = Fragment { sender: sender(), total, offset, client: 0, tag: PLAIN, padding: [0; 6] };
    [head.as_bytes(), &vec![1; len]].concat()
}

fn request(request: Request, region: u32, address: u64) -> Vec<u8> {
    let mut frame = sender().as_bytes().to_vec();
    request.append(Target { region, address }, &mut frame);
    frame
}

fn malformed_frames_to_a_context_are_errors_and_deliver_nothing(domains: &str) {
    use Malformed::{Field, Trailing, Truncated, Version};
    let job = Job::new(domains, 1);
    let stranger = Stranger::new(&job, WorkerId::FIRST);
    stranger.assert_rejected(27, &[0; 8], Field("kind"));
    stranger.assert_rejected(id::REQUESTS, &[0; 8], Field("kind"));
    stranger.assert_rejected(id::BATCH, &[PLAIN, 200, 0, 0, 1, 2, 3, 4], Truncated);
    stranger.assert_rejected(id::BATCH, &[id::BATCH, 0, 0, 0], Field("kind"));
    stranger.assert_rejected(id::FRAGMENT, &[0; 9], Truncated);
    stranger.assert_rejected(id::FRAGMENT, &fragment(8, 4, 8), Field("length"));
    stranger.assert_rejected(id::FRAGMENT, &fragment(u32::MAX, 0, 8), Field("length"));
    stranger.assert_rejected(id::FRAGMENT, &fragment(16, 8, 8), Field("offset"));
    let replies = Replies { stream: 0, finished: 1 };
    stranger.assert_rejected(id::REPLIES, replies.as_bytes(), Field("stream"));
    stranger.assert_rejected(id::REFUSAL, &[0; 16], Field("stream"));
    stranger.assert_rejected(id::REFUSAL, &[0; 17], Trailing);
    stranger.assert_rejected(id::COPY_REQUEST, &[0xff; size_of::<CopyRequest>()], Field("worker"));
    let mut neither_way = [0xff_u8; size_of::<CopyRequest>()];
    neither_way[std::mem::offset_of!(CopyRequest, sender)..][..size_of::<SenderId>()]
        .copy_from_slice(sender().as_bytes());
    stranger.assert_rejected(id::COPY_REQUEST, &neither_way, Field("copy request"));
    stranger.assert_rejected(id::WIREUP, &[0xff; 40], Version(0xffff));
    let call = WireupRequest {
        sender: sender(),
        process: Process::default(),
        stage: Stage::Created,
        lanes: FIRST_LANES,
        address: stranger.address.clone(),
        endpoint: Vec::new(),
        via: LanePair { local: 0, remote: 200 },
        via_address: stranger.address.clone(),
    };
    stranger.assert_rejected(id::WIREUP, &call.encode(), Field("lane"));
    assert_eq!(job.ranks[0].received(), 0);

    stranger.send(id::FRAGMENT, &fragment(8, 0, 8));
    stranger.run_until(|| job.ranks[0].received() == 1);
    job.assert_no_error();
}

fn malformed_frames_to_the_service_are_errors_and_write_nothing(domains: &str) {
    use Malformed::{Field, Truncated, Version};
    let (memory, job) = (Memory::zeroed(4096), Job::new(domains, 1));
    let (region, address) = (job.ranks[0].window(memory.all()).handle().region, memory.address(0));
    let stranger = Stranger::new(&job, WorkerId::SERVICE);
    let put = request(Request::Put(&[7; 8]), region, address);
    stranger.assert_rejected(0, &put, Field("kind"));
    stranger.assert_rejected(id::REQUESTS, &put, Field("sender"));
    stranger.assert_rejected(id::OPEN_STREAM, &[0xff; 40], Version(0xffff));
    let astray = stranger.open_stream(LanePair { local: 0, remote: 200 });
    stranger.assert_rejected(id::OPEN_STREAM, &astray, Field("lane"));

    stranger.send(id::OPEN_STREAM, &stranger.open_stream(FIRST_LANES));
    for len in (1..put.len()).filter(|&len| len != size_of::<SenderId>()) {
        stranger.assert_rejected(id::REQUESTS, &put[..len], Truncated);
    }
    let get = request(Request::Get { len: 4096 }, region, address);
    stranger.assert_rejected(id::REQUESTS, &get, Field("length"));
    let mut odd_width = put.clone();
    odd_width[size_of::<SenderId>()] = 3 << 3 | 3;
    stranger.assert_rejected(id::REQUESTS, &odd_width, Field("width"));
    assert!(memory.to_vec() == [0; 4096]);

    stranger.send(id::REQUESTS, &put);
    stranger.run_until(|| !stranger.replies.borrow().is_empty());
    assert_eq!(memory.slice(0, 8).to_vec(), [7; 8]);
    job.assert_no_error();
}

fn a_request_outside_every_registration_is_answered_with_a_refusal(domains: &str) {
    let (memory, job) = (Memory::zeroed(64), Job::new(domains, 1));
    let (region, address) = (job.ranks[0].window(memory.all()).handle().region, u64::MAX - 3);
    let stranger = Stranger::new(&job, WorkerId::SERVICE);
    let mut frame = request(Request::Put(&[7; 8]), region, address);
    Request::Put(&[7; 8]).append(Target { region, address: memory.address(0) }, &mut frame);
    stranger.send(id::OPEN_STREAM, &stranger.open_stream(FIRST_LANES));
    stranger.send(id::REQUESTS, &frame);
    stranger.run_until(|| !stranger.replies.borrow().is_empty());
    let refusal = Refusal { stream: 5, len: 8, address };
    assert_eq!(stranger.replies.take(), [(id::REFUSAL, refusal.as_bytes().to_vec())]);
    assert_eq!(memory.to_vec(), [0; 64], "a refusal ends the stream");
}

#[test]
fn a_payload_lands_only_where_its_frame_and_a_live_registration_say() {
    const LEN: usize = 1 << 20;
    let (memory, job) = (Memory::zeroed(3 * LEN), Job::new("lo", 1));
    let region = job.ranks[0].window(memory.slice(LEN, LEN)).handle().region;
    let put = |len: usize, at| {
        request(Request::PutInPlace { len: len as u32 }, region, memory.address(at))
    };
    let stranger = Stranger::new(&job, WorkerId::SERVICE);
    stranger.send(id::OPEN_STREAM, &stranger.open_stream(FIRST_LANES));
    stranger.send_in_place(id::REQUESTS, &put(LEN, LEN), &vec![1; LEN]);
    stranger.send_in_place(id::REQUESTS, &put(8, LEN), &vec![2; 2 * LEN]);
    stranger.send_in_place(id::REQUESTS, &put(LEN, LEN + 8), &vec![3; LEN]);
    stranger
        .run_until(|| stranger.replies.borrow().last().is_some_and(|(id, _)| *id == id::REFUSAL));
    assert!(memory.to_vec() == [[0; LEN], [1; LEN], [0; LEN]].concat());
}

#[test]
fn an_address_of_another_wire_version_names_both_versions() {
    let job = Job::new("posix", 2);
    job.modex.addresses.lock()[1].as_mut().unwrap()[..2].copy_from_slice((VERSION + 1).as_bytes());
    let message = job.ranks[0].engine.peer(name(1)).unwrap_err().to_string();
    let versions = format!("version {} and this process speaks version {VERSION}", VERSION + 1);
    assert!(message.contains("rank 1") && message.contains(&versions), "{message}");
}

#[test]
fn a_peer_without_an_address_is_unreachable_and_no_error() {
    let job = Job::new("posix", 2);
    job.modex.addresses.lock()[1] = None;
    assert!(
        job.ranks[0]
            .engine
            .peer(name(1))
            .is_err_and(|error| matches!(error, Error::Unreachable { .. }))
    );
    job.assert_no_error();
}

#[test]
fn a_peer_with_no_common_transport_is_unreachable_with_both_sides_lanes() {
    let job = Job::with("posix", 2, |settings| {
        if settings.name == name(1) {
            settings.lists.memory_domains = "sysv".into();
        }
    });
    let reason = job.ranks[0].engine.peer(name(1)).unwrap_err().to_string();
    assert!(reason.contains("posix/memory") && reason.contains("sysv/memory"), "{reason}");
}
