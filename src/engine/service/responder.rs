//! The target's side of put, get and atomics in software: checks each request and carries it out.

use super::replies::ReplyStream;
use crate::engine::channel::{Channel, Held, Server};
use crate::engine::counters::{Counter, Counters};
use crate::engine::deferred::Deferred;
use crate::engine::endpoint::SendMode;
use crate::engine::mr::Regions;
use crate::engine::worker::{Rings, Worker};
use crate::mem::{Buffer, BufferMut};
use crate::proto::wire::{Malformed, OpenStream, Request, Requests, SenderId, Target, id};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{Ordering::Release, fence};
use zerocopy::FromBytes;

const WHAT: &str = "one-sided request";

pub struct Responder {
    streams: RefCell<FxHashMap<SenderId, ReplyStream>>,
    regions: Rc<RefCell<Regions>>,
    rings: Rc<Rings>,
    deferred: Rc<Deferred>,
    counters: Arc<Counters>,
}

/// Has the worker serve requests on these regions.
pub fn register(worker: &Rc<Worker>, regions: Rc<RefCell<Regions>>) -> Rc<Responder> {
    let responder = Rc::new(Responder {
        streams: RefCell::default(),
        regions,
        rings: worker.rings.clone(),
        deferred: worker.deferred.clone(),
        counters: worker.counters.clone(),
    });
    let (opener, its_worker) = (responder.clone(), Rc::downgrade(worker));
    worker.register(id::OPEN_STREAM, WHAT, move |frame| {
        opener.open_stream(&its_worker.upgrade().expect("the worker is polling"), frame)
    });
    let placer = responder.clone();
    worker
        .register_placer(id::REQUESTS, move |frame, len, fill| _ = placer.place(frame, len, fill));
    let answerer = responder.clone();
    worker.register(id::REQUESTS, WHAT, move |frame| {
        let (sender, requests) = Requests::decode(frame)?;
        if let Err(why) = answerer.answer(sender, requests) {
            answerer.deferred.report_malformed(WHAT, Some(sender.name()), why);
        }
        Ok(())
    });
    responder
}

impl Responder {
    /// Has `server` get the frames of all channels.
    pub fn register_server(self: Rc<Self>, worker: &Rc<Worker>, server: impl Server) {
        // SAFETY: only the handler has it.
        let held = unsafe { Held::for_handlers(worker) };
        worker.register(id::CHANNEL_REQUESTS, WHAT, move |frame| {
            let (sender, requests) =
                SenderId::read_from_prefix(frame).map_err(|_| Malformed::Truncated)?;
            let endpoint = self.streams.borrow().get(&sender).map(|to| to.endpoint.clone());
            let (endpoint, rings) = (endpoint.ok_or(Malformed::Field("sender"))?, &self.rings);
            let replies = Channel { endpoint, id: id::CHANNEL_REPLIES, header: &[], rings };
            match server.serve(held, requests, &replies) {
                Ok(count) => self.counters.add(Counter::Served, count),
                Err(why) => self.deferred.report_malformed(WHAT, Some(sender.name()), why),
            }
            if replies.endpoint.is_backed_up() {
                replies.send(SendMode::Now);
            }
            Ok(())
        });
    }

    fn open_stream(&self, worker: &Worker, frame: &[u8]) -> Result<(), Malformed> {
        let OpenStream { sender, process, stream, lanes, address } = OpenStream::decode(frame)?;
        let endpoint = worker.connect_back((sender, process), lanes, &address)?;
        self.streams.borrow_mut().insert(sender, ReplyStream::new(endpoint, stream));
        Ok(())
    }

    /// Gives `fill` the target of a put whose bytes are the frame's payload, if a region has it.
    fn place(&self, frame: &[u8], len: usize, fill: &mut dyn FnMut(BufferMut)) -> Option<()> {
        let (sender, mut requests) = Requests::decode(frame).ok()?;
        let (target, request) = requests.next_request().ok()??;
        let is_open = self.streams.borrow().get(&sender)?.is_open();
        (is_open && request == Request::PutInPlace { len: len as u32 }).then_some(())?;
        fence(Release);
        self.regions.borrow().writable(target, len).map(fill)
    }

    /// Answers a whole frame of requests with as few frames as it can: usually one.
    #[inline]
    fn answer(&self, sender: SenderId, mut requests: Requests) -> Result<(), Malformed> {
        let (mut streams, regions) = (self.streams.borrow_mut(), self.regions.borrow());
        let replies = streams.get_mut(&sender).ok_or(Malformed::Field("sender"))?;
        let mut execute_all = || {
            loop {
                // The rare way decodes a request again, so that the usual one keeps it in registers.
                let again = requests.clone();
                let Some(next) = requests.next_request()?.filter(|_| replies.is_open()) else {
                    return Ok(());
                };
                match execute(&regions, next, requests.is_at_end(), replies) {
                    Some(outcome) => outcome.map(|()| self.counters.add(Counter::Served, 1))?,
                    None => execute_on_device_or_refuse(&regions, again, replies),
                }
            }
        };
        let outcome = execute_all();
        replies.send();
        self.rings.advance_setup(&replies.endpoint);
        outcome
    }
}

/// `None` if the request reaches outside the regions.
#[inline(always)]
fn execute(
    regions: &Regions,
    (target, request): (Target, Request),
    is_last: bool,
    replies: &mut ReplyStream,
) -> Option<Result<(), Malformed>> {
    let (len, too_long) = (request.extent(), Some(Err(Malformed::Field("length"))));
    match request {
        Request::Put(bytes) | Request::PutFragment(bytes) => {
            // A fence of OpenSHMEM relies on the order of a stream's puts.
            fence(Release);
            regions.writable(target, len)?.put_from(Buffer::from(bytes));
            if matches!(request, Request::Put(_)) {
                replies.finish();
            }
        }
        Request::Atomic(atomic) => {
            let old = regions.writable(target, len)?.atomic(atomic).to_le_bytes();
            replies.finish_with(Buffer::from(&old[..len]), is_last);
        }
        Request::Revoke { slot, key } => regions.revoke(slot, key),
        Request::Get { .. } => match regions.readable(target, len)? {
            _ if len > replies.max_fetched() => return too_long,
            from => replies.finish_with(from, is_last),
        },
        Request::GetInPlace { .. } | Request::PutInPlace { .. }
            if len == 0 || !replies.endpoint.caps().places_payloads =>
        {
            return too_long;
        }
        // SAFETY: whoever registers memory keeps it until its peers' operations on it have ended.
        Request::GetInPlace { .. } => unsafe {
            replies.finish_in_place(regions.readable(target, len)?)
        },
        // Its bytes are in place already, unless the region has gone.
        Request::PutInPlace { .. } => regions.writable(target, len).map(|_| replies.finish())?,
    }
    Some(Ok(()))
}

#[cold]
#[inline(never)]
fn execute_on_device_or_refuse(
    regions: &Regions,
    mut requests: Requests,
    replies: &mut ReplyStream,
) {
    let (target, request) = requests.next_request().ok().flatten().expect("it has been decoded");
    if execute_on_device(regions, (target, request), replies).is_none() {
        replies.refuse(target.address, request.extent());
    }
}

fn execute_on_device(
    regions: &Regions,
    (target, request): (Target, Request),
    replies: &mut ReplyStream,
) -> Option<()> {
    let len = request.extent();
    match request {
        Request::Put(bytes) | Request::PutFragment(bytes) => {
            regions.on_device(target, len, true)?.write(bytes.into());
            if matches!(request, Request::Put(_)) {
                replies.finish();
            }
        }
        Request::Get { .. } if len <= replies.max_fetched() => {
            let (from, mut bytes) = (regions.on_device(target, len, false)?, vec![0; len]);
            from.read(bytes.as_mut_slice().into());
            replies.finish_with(bytes.as_slice().into(), false);
        }
        Request::Atomic(atomic) => {
            let old = regions.on_device(target, len, true)?.atomic(atomic).to_le_bytes();
            replies.finish_with(Buffer::from(&old[..len]), false);
        }
        _ => return None,
    }
    Some(())
}
