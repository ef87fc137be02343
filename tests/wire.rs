//! The wire formats.

#[path = "support/decoders.rs"]
mod decoders;
#[path = "support/seeded.rs"]
mod seeded;

use btl_uct::mem::{Atomic, AtomicOp, Buffer, Width};
use btl_uct::proto::wire::*;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use std::fmt::Debug;
use zerocopy::IntoBytes;

mod values {
    use super::*;

    pub fn bytes(longest: usize) -> impl Strategy<Value = Vec<u8>> {
        vec(any::<u8>(), 0..=longest)
    }

    pub fn sender() -> impl Strategy<Value = SenderId> {
        (any::<u32>(), 0..Name::RANK_END, 0..MAX_CONTEXTS).prop_map(|(job, rank, worker)| {
            SenderId::new(Name { job, rank }, WorkerId::context(worker))
        })
    }

    fn process() -> impl Strategy<Value = Process> {
        any::<(u64, u32, u32)>().prop_map(|(machine, pid_namespace, pid)| Process {
            machine,
            pid_namespace,
            pid,
        })
    }

    fn pair() -> impl Strategy<Value = LanePair> {
        any::<(u8, u8)>().prop_map(|(local, remote)| LanePair { local, remote })
    }

    fn address() -> impl Strategy<Value = IfaceAddress> {
        (bytes(8), prop_oneof![bytes(2), bytes(8)], IfaceAddress::MIN_FRAME as u32.., 0..3u64)
            .prop_map(|(device, iface, frame_limit, token)| IfaceAddress {
                device,
                iface,
                frame_limit,
                token,
            })
    }

    fn interface(bits: u128, other: u128) -> IpInterface {
        let address = match other % 2 {
            0 => std::net::IpAddr::from((bits as u32).to_be_bytes()),
            _ => bits.to_be_bytes().into(),
        };
        IpInterface {
            net: ipnet::IpNet::new(address, (other % 33) as u8).unwrap(),
            speed: (other >> 8) as u32,
        }
    }

    fn lane() -> impl Strategy<Value = LaneAddress> {
        let names = (select(&["posix", "rc_mlx5"][..]), select(&["", "mlx5_0:1", "é"][..]));
        let numbers = any::<(u8, [u32; 2], Option<(u128, u128)>)>();
        (names, numbers, 0..MAX_RAILS as u8, address(), address()).prop_map(
            |((transport, device), (roles, geometry, subnet), slot, first, service)| {
                let roles = Roles::from_bits_truncate(roles);
                LaneAddress {
                    transport: transport.into(),
                    device: device.into(),
                    roles,
                    geometry,
                    realm: geometry[1].into(),
                    gigabits: geometry[0] as u16,
                    ip: subnet.map(|(bits, prefix)| interface(bits, prefix)),
                    key_slot: roles.contains(Roles::RDMA).then_some(slot),
                    first,
                    service,
                }
            },
        )
    }

    pub fn worker_address() -> impl Strategy<Value = WorkerAddress> {
        let shared_page = option::of((any::<u64>(), bytes(24)));
        (any::<(u64, u32, u32, bool)>(), shared_page, vec(lane(), 0..4)).prop_map(
            |((machine, pid_namespace, pid, narrow), shared_page, lanes)| {
                let nic =
                    lanes.iter().position(|lane| lane.roles.contains(Roles::ATOMICS | Roles::RDMA));
                let atomics = nic.map(|lane| NativeAtomics { lane: lane as u8, narrow });
                let process = Process { machine, pid_namespace, pid };
                WorkerAddress {
                    host: format!("node{}", pid % 100),
                    process,
                    atomics,
                    shared_page,
                    tcp: narrow.then_some((pid as u16, greeting::Secret([machine as u8; 32]))),
                    prefers_rdma: pid % 2 == 0,
                    has_helper: pid % 3 == 0,
                    lanes,
                }
            },
        )
    }

    pub fn wireup_request() -> impl Strategy<Value = WireupRequest> {
        let stage = select(&[Stage::Created, Stage::Connected, Stage::Ready][..]);
        (sender(), process(), stage, pair(), address(), bytes(12), pair(), address()).prop_map(
            |(sender, process, stage, lanes, address, endpoint, via, via_address)| WireupRequest {
                sender,
                process,
                stage,
                lanes,
                address,
                endpoint,
                via,
                via_address,
            },
        )
    }

    pub fn open_stream() -> impl Strategy<Value = OpenStream> {
        (sender(), process(), any::<u32>(), pair(), address()).prop_map(
            |(sender, process, stream, lanes, address)| OpenStream {
                sender,
                process,
                stream,
                lanes,
                address,
            },
        )
    }

    pub fn copy_request() -> impl Strategy<Value = CopyRequest> {
        (sender(), any::<[u64; 4]>(), any::<u32>(), 0..2u32).prop_map(
            |(sender, [origin, address, len, sequence], region, inward)| CopyRequest {
                sender,
                origin,
                address,
                len,
                sequence,
                region,
                inward,
            },
        )
    }

    /// Often at the edge of a width.
    pub fn word() -> impl Strategy<Value = u64> {
        prop_oneof![
            any::<u64>(),
            select(&[0, 1, u32::MAX as u64, 1 << 32, (1 << 32) + 1, u64::MAX][..])
        ]
    }

    pub fn atomic() -> impl Strategy<Value = Atomic> {
        use AtomicOp::{Add, And, CompareSwap, Or, Swap, Xor};
        let op = prop_oneof![select(&[Add, And, Or, Xor, Swap][..]), word().prop_map(CompareSwap)];
        (op, select(&[Width::Bits32, Width::Bits64][..]), word())
            .prop_map(|(op, width, operand)| Atomic { op, width, operand })
    }

    pub fn requests() -> impl Strategy<Value = Vec<(Target, Request<'static>)>> {
        let len = || prop_oneof![0..=Request::MAX_LEN as u32, Just(Request::MAX_LEN as u32)];
        let request = prop_oneof![
            (0..=26usize).prop_map(|len| Request::Put(&b"abcdefghijklmnopqrstuvwxyz"[..len])),
            (0..=26usize)
                .prop_map(|len| Request::PutFragment(&b"abcdefghijklmnopqrstuvwxyz"[..len])),
            len().prop_map(|len| Request::Get { len }),
            len().prop_map(|len| Request::GetInPlace { len }),
            len().prop_map(|len| Request::PutInPlace { len }),
            atomic().prop_map(Request::Atomic),
        ];
        let target = any::<(u32, u64)>().prop_map(|(region, address)| Target { region, address });
        vec((target, request), 0..6)
    }

    pub fn messages() -> impl Strategy<Value = Vec<(u8, Vec<u8>)>> {
        vec((any::<u8>(), bytes(13)), 0..6)
    }
}

/// A frame, and the offsets at which it could end.
fn request_frame(sender: SenderId, requests: &[(Target, Request)]) -> (Vec<u8>, Vec<usize>) {
    let (mut frame, mut ends) = (sender.as_bytes().to_vec(), vec![size_of::<SenderId>()]);
    for (target, request) in requests {
        request.append(*target, &mut frame);
        ends.push(frame.len());
    }
    (frame, ends)
}

fn batch_frame(messages: &[(u8, Vec<u8>)]) -> (Vec<u8>, Vec<usize>) {
    let (mut frame, mut ends) = (Vec::new(), vec![0]);
    for (tag, message) in messages {
        Batch::append(
            &mut frame,
            *tag,
            <[_; 2]>::from(message.split_at(message.len() / 2)).map(Buffer::from),
        );
        ends.push(frame.len());
    }
    (frame, ends)
}

mod records {
    use super::*;

    /// `bytes` decode to `value`, and neither a prefix nor one byte more decodes at all.
    fn assert_exact<T: Debug + PartialEq>(
        value: T,
        bytes: &[u8],
        decode: fn(&[u8]) -> Result<T, Malformed>,
    ) {
        assert_eq!(decode(bytes), Ok(value));
        (0..bytes.len())
            .for_each(|len| assert_eq!(decode(&bytes[..len]), Err(Malformed::Truncated)));
        assert_eq!(decode(&[bytes, &[0]].concat()), Err(Malformed::Trailing));
    }

    proptest! {
        #![proptest_config(seeded::cases(100))]

        #[test]
        fn a_worker_address_decodes_only_whole(worker_address in values::worker_address()) {
            assert_exact(worker_address.clone(), &worker_address.encode(), WorkerAddress::decode);
        }

        #[test]
        fn a_wireup_request_decodes_only_whole_and_fits_every_lane(wireup_request in values::wireup_request()) {
            assert_exact(wireup_request.clone(), &wireup_request.encode(), WireupRequest::decode);
            prop_assert!(wireup_request.encode().len() <= IfaceAddress::MIN_FRAME);
        }

        #[test]
        fn a_open_stream_decodes_only_whole(open_stream in values::open_stream()) {
            assert_exact(open_stream.clone(), &open_stream.encode(), OpenStream::decode);
        }

        #[test]
        fn an_invitation_decodes_only_whole(copy_request in values::copy_request()) {
            assert_exact(copy_request, copy_request.as_bytes(), CopyRequest::decode);
        }

        #[test]
        fn a_refusal_decodes_only_whole(stream: u32, len: u32, address: u64) {
            let refusal = Refusal { stream, len, address };
            assert_exact(refusal, refusal.as_bytes(), Refusal::decode);
        }

        #[test]
        fn another_version_is_named_whatever_follows(version in VERSION + 1.., rest in values::bytes(40)) {
            let bytes = [version.as_bytes(), &rest].concat();
            let errors = [WorkerAddress::decode(&bytes).err(), WireupRequest::decode(&bytes).err(), OpenStream::decode(&bytes).err()];
            prop_assert_eq!(errors, [Some(Malformed::Version(version)); 3]);
        }

        #[test]
        fn a_worker_address_that_contradicts_itself_is_refused(worker_address in values::worker_address()) {
            prop_assume!(!worker_address.lanes.is_empty());
            let spoilers: [(_, fn(&mut WorkerAddress)); 5] = [
                ("number of lanes", |worker_address| worker_address.lanes.resize(MAX_LANES + 1, worker_address.lanes[0].clone())),
                ("lane for atomics", |worker_address| worker_address.atomics = Some(NativeAtomics { lane: 4, narrow: false })),
                ("key slot", |worker_address| worker_address.lanes[0].key_slot = Some(MAX_RAILS as u8)),
                ("key slot", |worker_address| worker_address.lanes[0].roles.toggle(Roles::RDMA)),
                ("frame limit", |worker_address| worker_address.lanes[0].service.frame_limit = IfaceAddress::MIN_FRAME as u32 - 1),
            ];
            for (field, spoil) in spoilers {
                let mut worker_address = worker_address.clone();
                spoil(&mut worker_address);
                prop_assert_eq!(WorkerAddress::decode(&worker_address.encode()), Err(Malformed::Field(field)));
            }
        }

        #[test]
        fn a_sender_keeps_its_name_and_port(job: u32, rank in 0..Name::RANK_END, context in 0..MAX_CONTEXTS) {
            for worker in [WorkerId::context(context), WorkerId::SERVICE] {
                let sender = SenderId::new(Name { job, rank }, worker);
                prop_assert_eq!((sender.name(), sender.worker()), (Name { job, rank }, worker));
            }
        }
    }
}

mod frames {
    use super::*;
    use std::iter::from_fn;

    fn read_requests(frame: &[u8]) -> Result<(SenderId, Vec<(Target, Request<'_>)>), Malformed> {
        let (sender, mut requests) = Requests::decode(frame)?;
        Ok((sender, from_fn(|| requests.next_request().transpose()).collect::<Result<_, _>>()?))
    }

    proptest! {
        #![proptest_config(seeded::cases(200))]

        #[test]
        fn requests_decode_only_up_to_the_end_of_one(sender in values::sender(), requests in values::requests()) {
            let (frame, ends) = request_frame(sender, &requests);
            for len in 0..=frame.len() {
                let whole = ends.binary_search(&len).map(|count| (sender, requests[..count].to_vec()));
                prop_assert_eq!(read_requests(&frame[..len]), whole.or(Err(Malformed::Truncated)));
            }
        }

        #[test]
        fn a_batch_decodes_only_up_to_the_end_of_a_message(messages in values::messages()) {
            let (frame, ends) = batch_frame(&messages);
            for len in 0..=frame.len() {
                let mut batch = Batch::decode(&frame[..len]);
                let read = from_fn(|| batch.next_message().transpose());
                let read: Result<Vec<_>, _> = read.map(|next| next.map(|(tag, bytes)| (tag, bytes.to_vec()))).collect();
                let whole = ends.binary_search(&len).map(|count| messages[..count].to_vec());
                prop_assert_eq!(read, whole.or(Err(Malformed::Truncated)));
            }
        }

        #[test]
        fn a_fragment_must_lie_within_a_message_of_legal_length(sender in values::sender(), part in values::bytes(9), room in 0..9u32) {
            let longest = Fragment::MAX_TOTAL as u32;
            for total in [9, longest, longest + 1, u32::MAX] {
                let fragment = Fragment { sender, total, offset: total - room, client: 0, tag: 1, padding: [0; 6] };
                let fits = total <= longest && part.len() <= room as usize;
                let expected = fits.then_some((fragment, &part[..])).ok_or(Malformed::Field("length"));
                let frame = [fragment.as_bytes(), &part].concat();
                prop_assert_eq!(Fragment::decode(&frame), expected);
            }
        }
    }

    #[test]
    fn plain_ids_stand_for_one_tag_each_and_for_no_frame_of_ours() {
        let of = |client| -> Vec<_> {
            (0..=255).filter_map(|tag| Some((tag, AmId { client, tag }.frame_id()?))).collect()
        };
        assert_eq!(of(Client::Btl), (0x40..).zip(0..id::BATCH).collect::<Vec<_>>());
        for client in Client::ALL {
            for (tag, frame_id) in of(client) {
                assert_eq!(AmId::of_frame_id(frame_id), Some(AmId { client, tag }));
                assert!(frame_id < id::END && !(id::BATCH..=id::WAKE).contains(&frame_id));
            }
        }
    }
}

mod damage {
    use super::*;

    fn check(bytes: &[u8]) {
        decoders::check_addresses(bytes);
        decoders::check_wireup(bytes);
        decoders::check_frame(bytes);
        decoders::check_records(bytes);
    }

    fn encoded() -> impl Strategy<Value = Vec<u8>> {
        prop_oneof![
            values::worker_address().prop_map(|worker_address| worker_address.encode()),
            values::wireup_request().prop_map(|wireup_request| wireup_request.encode()),
            values::open_stream().prop_map(|open_stream| open_stream.encode()),
            values::copy_request().prop_map(|copy_request| copy_request.as_bytes().to_vec()),
            values::messages().prop_map(|messages| batch_frame(&messages).0),
            (values::sender(), values::requests())
                .prop_map(|(sender, all)| request_frame(sender, &all).0),
        ]
    }

    proptest! {
        #![proptest_config(seeded::cases(2000))]

        #[test]
        fn arbitrary_bytes_are_refused_or_mean_what_they_say(bytes in values::bytes(80)) {
            check(&bytes);
            check(&[VERSION.as_bytes(), &bytes].concat());
        }

        #[test]
        fn mutated_bytes_are_refused_or_mean_what_they_say(mut bytes in encoded(), edits in vec(any::<(Index, u8, u8)>(), 8)) {
            for (place, kind, byte) in edits {
                let place = place.index(bytes.len() + 1);
                match kind % 8 {
                    _ if place == bytes.len() => bytes.push(byte),
                    0 => bytes.insert(place, byte),
                    1 => _ = bytes.remove(place),
                    2..5 => bytes[place] = byte,
                    _ => bytes[place] ^= 1 << (byte % 8),
                }
                check(&bytes);
            }
        }
    }
}

mod meaning {
    use super::*;

    #[test]
    fn a_handle_covers_its_range_rounded_outward_to_words() {
        let handle = Handle { base: 0x1003, len: 0x0e, ..Handle::default() };
        for (address, len, covered) in [
            (0x1000, 0x18, true),
            (0x0fff, 1, false),
            (0x1000, 0x19, false),
            (0x1017, 1, true),
            (0x1018, 0, true),
            (0x1018, 1, false),
            (0x1008, u64::MAX, false),
            (u64::MAX, 0x1009, false),
        ] {
            assert_eq!(handle.covers(address, len), covered, "{len:#x} at {address:#x}");
        }
    }

    #[test]
    fn a_handle_at_the_top_of_memory_does_not_wrap() {
        let handle = Handle { base: u64::MAX - 15, len: 64, ..Handle::default() };
        assert!(handle.covers(u64::MAX - 15, 8));
        assert!(!handle.covers(0, 8) && !handle.covers(u64::MAX - 7, 16));
    }

    #[test]
    fn a_handle_has_only_the_keys_in_its_mask_and_its_array() {
        let handle = Handle {
            key_mask: !0b111_0101,
            keys: std::array::from_fn(|n| [n as u8; 8]),
            ..Handle::default()
        };
        let keys: Vec<_> = (0..=255).filter_map(|slot| handle.key(slot)).collect();
        assert_eq!(keys, [[1; 8], [3; 8], [7; 8]]);
    }

    /// The same operation, by the CPU.
    macro_rules! by_the_cpu {
        ($word:ident, $atomic:expr, $old:expr) => {{
            use std::sync::atomic::{Ordering::Relaxed, $word};
            let (word, operand) = ($word::new($old as _), $atomic.operand as _);
            match $atomic.op {
                AtomicOp::Add => word.fetch_add(operand, Relaxed),
                AtomicOp::And => word.fetch_and(operand, Relaxed),
                AtomicOp::Or => word.fetch_or(operand, Relaxed),
                AtomicOp::Xor => word.fetch_xor(operand, Relaxed),
                AtomicOp::Swap => word.swap(operand, Relaxed),
                AtomicOp::CompareSwap(expected) => {
                    word.compare_exchange(expected as _, operand, Relaxed, Relaxed).unwrap_or(0)
                }
            };
            word.into_inner()
        }};
    }

    proptest! {
        #![proptest_config(seeded::cases(2000))]

        #[test]
        fn coverage_matches_arithmetic_that_cannot_overflow(base in 0..64u64, len in 0..64u64, near in 0..160u64, far in values::word(), extent in 0..80u64) {
            let (handle, words) = (Handle { base, len, ..Handle::default() }, (base + len).div_ceil(8));
            for (address, extent) in [(near, extent), (near, far), (far, extent)] {
                let inside = address / 8 >= base / 8 && u128::from(address) + u128::from(extent) <= u128::from(words * 8);
                prop_assert_eq!(handle.covers(address, extent), inside);
            }
        }

        #[test]
        fn an_atomic_does_what_the_cpu_does(atomic in values::atomic(), old in values::word()) {
            let expected = match atomic.width {
                Width::Bits32 => by_the_cpu!(AtomicU32, atomic, old).into(),
                Width::Bits64 => by_the_cpu!(AtomicU64, atomic, old),
            };
            prop_assert_eq!(atomic.apply(old), expected);
        }
    }
}

#[test]
fn a_write_stays_within_the_banks() {
    use btl_uct::proto::wire::BankWrite;
    let fits = |offset, slot| {
        let write = BankWrite { inbox: 1, offset, slot, stamp: 1, taken: 0 };
        BankWrite::decode(&[write.as_bytes(), &[7; 16]].concat(), 4096).is_ok()
    };
    assert!(fits(4080, 4080) && fits(0, 0));
    for (offset, flag) in [(4081, 0), (u32::MAX, 0), (0, 4088), (0, 4), (0, u32::MAX - 7)] {
        assert!(!fits(offset, flag), "{offset}, {flag}");
    }
}

proptest! {
    #![proptest_config(seeded::cases(200))]

    #[test]
    fn no_change_to_a_greeting_passes(at in 0..72usize, change in 1..=255u8, noise in vec(any::<u8>(), 0..80)) {
        decoders::check_greeting(&[vec![0; at], vec![change]].concat());
        decoders::check_greeting(&noise);
    }

    #[test]
    fn the_shares_of_a_payload_cover_it_once(len: u32, stripes in 0..8u8, frame_len in 1..256usize) {
        let header = record::Header::of_payload(0, WorkerId::SERVICE, stripes << 1, frame_len, len as usize);
        prop_assert_eq!(record::Header::decode(header.as_bytes()), Ok(Some(header)));
        decoders::check_records(header.as_bytes());
    }
}
