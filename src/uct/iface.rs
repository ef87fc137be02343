//! An interface: one transport on one device, in one worker.

use super::status::{check, explained};
use super::{Caps, Domain, Error, Resource, Roomy, Worker, c_string, text, worker};
use std::ffi::{c_uint, c_void};
use std::os::fd::RawFd;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use ucx_sys::{self as sys, ucx};

/// A value for one of a transport's `UCX_*` variables. It applies unless the user set that variable.
#[derive(Clone, Debug)]
pub struct Setting(pub &'static str, pub String);

/// What frames are delivered to. It runs inside UCT's progress.
pub trait Receiver {
    fn receive(&self, id: u8, frame: &[u8]);
}

pub struct Iface {
    pub(super) raw: sys::uct_iface_h,
    pub(super) ops: sys::uct_iface_ops_t,
    progress: unsafe extern "C" fn(sys::uct_iface_h) -> c_uint,
    pub(super) worker: Rc<Worker>,
    pub(super) domain: Arc<Domain>,
    pub(super) attributes: sys::uct_iface_attr,
    pub caps: Caps,
    /// Whether a short message may be any length, and is sent from where its parts lie.
    pub(super) gathers: bool,
    /// Whether a read may pass a write, as under mlx5's adaptive routing. Others are not fenced:
    /// Soft-RoCE never finishes a fenced read that it has to send again.
    pub(super) reorders: bool,
    /// Whether its memory is in `/dev/shm`.
    pub(super) is_posix: bool,
    /// The entries in a shared-memory queue; 0 for other transports.
    pub queue_len: u32,
}

impl Iface {
    pub fn open(
        worker: &Rc<Worker>,
        domain: &Arc<Domain>,
        resource: &Resource,
        settings: &[Setting],
    ) -> Result<Rc<Self>, Error> {
        let (transport, device) = (c_string(&resource.transport), c_string(&resource.device));
        let mut params = Roomy::<sys::uct_iface_params>::default();
        params.value.field_mask = (sys::UCT_IFACE_PARAM_FIELD_OPEN_MODE
            | sys::UCT_IFACE_PARAM_FIELD_DEVICE
            | sys::UCT_IFACE_PARAM_FIELD_ERR_HANDLER
            | sys::UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG)
            .into();
        params.value.open_mode = sys::UCT_IFACE_OPEN_MODE_DEVICE.into();
        params.value.mode.device.tl_name = transport.as_ptr();
        params.value.mode.device.dev_name = device.as_ptr();
        params.value.err_handler = Some(worker::broken);
        params.value.err_handler_arg = Rc::as_ptr(worker).cast_mut().cast();

        let (mut config, mut raw, mut queue_len) = (ptr::null_mut(), ptr::null_mut(), [0; 32]);
        let mut attributes = Roomy::<sys::uct_iface_attr>::default();
        // SAFETY: the domain and worker are alive, the strings outlive the calls, the outputs have
        // room, and the configuration is released after its last use.
        let ops = unsafe {
            explained(|| {
                ucx().uct_md_iface_config_read(
                    domain.raw,
                    transport.as_ptr(),
                    ptr::null(),
                    ptr::null(),
                    &mut config,
                )
            })?;
            for Setting(name, value) in settings {
                // Releases differ in the prefix that they expect, and one may lack the variable.
                let names = spellings(&resource.transport, name);
                if names.iter().all(|name| std::env::var_os(format!("UCX_{name}")).is_none()) {
                    let value = c_string(value);
                    names.iter().any(|name| {
                        ucx().uct_config_modify(
                            config.cast(),
                            c_string(name).as_ptr(),
                            value.as_ptr(),
                        ) == sys::UCS_OK
                    });
                }
            }
            for name in spellings(&resource.transport, "FIFO_SIZE") {
                ucx().uct_config_get(
                    config.cast(),
                    c_string(&name).as_ptr(),
                    queue_len.as_mut_ptr(),
                    queue_len.len(),
                );
            }
            let opened = explained(|| {
                ucx().uct_iface_open(domain.raw, worker.raw, params.as_mut_ptr(), config, &mut raw)
            });
            ucx().uct_config_release(config.cast());
            opened?;
            check(ucx().uct_iface_query(raw, attributes.as_mut_ptr()))
                .inspect_err(|_| ucx().uct_iface_close(raw))?;
            (*raw).ops
        };
        Ok(Rc::new(Self {
            raw,
            ops,
            progress: ops.iface_progress.expect("every transport has progress"),
            worker: worker.clone(),
            domain: domain.clone(),
            attributes: attributes.value,
            caps: Caps::new(&attributes.value, &domain.attributes),
            gathers: resource.transport == "tcp",
            reorders: resource.transport.ends_with("mlx5"),
            is_posix: resource.transport == "posix",
            queue_len: text(&queue_len).parse().unwrap_or_default(),
        }))
    }

    /// Delivers all frames to `receiver` from now on.
    ///
    /// # Safety
    /// `receiver` stays valid and in place for as long as this interface or its worker is progressed.
    pub unsafe fn listen<R: Receiver>(&self, receiver: *const R) -> Result<(), Error> {
        macro_rules! handlers {
            ($($id:literal)*) => { [$(deliver::<R, $id> as Handler),*] };
        }
        let handlers =
            handlers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27);
        if self.caps.am_bcopy == 0 {
            return Ok(());
        }
        for (handler, id) in handlers.into_iter().zip(0..) {
            // SAFETY: the caller vouches for the receiver. Without the ASYNC flag UCT calls the
            // handler only from progress.
            check(unsafe {
                ucx().uct_iface_set_am_handler(
                    self.raw,
                    id,
                    Some(handler),
                    receiver.cast_mut().cast(),
                    0,
                )
            })?;
        }
        let enable = self.ops.iface_progress_enable.expect("every transport has progress");
        // SAFETY: the interface is open.
        unsafe { enable(self.raw, sys::UCT_PROGRESS_SEND | sys::UCT_PROGRESS_RECV) };
        Ok(())
    }

    /// Returns how many things happened.
    #[inline(always)]
    pub fn progress(&self) -> u32 {
        // SAFETY: the interface is open, and `poll` rules out recursion.
        self.worker.poll(|| unsafe { (self.progress)(self.raw) })
    }

    /// The device's address and the interface's.
    pub fn addresses(&self) -> Result<(Vec<u8>, Vec<u8>), Error> {
        let (mut device, mut iface) =
            (vec![0; self.attributes.device_addr_len], vec![0; self.attributes.iface_addr_len]);
        // SAFETY: each buffer has the length that the interface asked for.
        unsafe {
            check(ucx().uct_iface_get_device_address(self.raw, device.as_mut_ptr().cast()))?;
            if !iface.is_empty() {
                check(ucx().uct_iface_get_address(self.raw, iface.as_mut_ptr().cast()))?;
            }
        }
        Ok((device, iface))
    }

    pub fn reaches(&self, device: &[u8], iface: &[u8]) -> bool {
        let (device, iface) = (padded(device), padded(iface));
        // SAFETY: the interface is open, and the buffers are longer than any address.
        unsafe {
            ucx().uct_iface_is_reachable(self.raw, device.as_ptr().cast(), iface.as_ptr().cast())
                != 0
        }
    }

    /// A descriptor that becomes readable on traffic after [`Self::arm`].
    pub fn event_fd(&self) -> Option<RawFd> {
        let mut fd = -1;
        let has_one =
            self.attributes.cap.event_flags & u64::from(sys::UCT_IFACE_FLAG_EVENT_FD) != 0;
        // SAFETY: the interface is open and has the operation.
        (has_one && unsafe { ucx().uct_iface_event_fd_get(self.raw, &mut fd) } == sys::UCS_OK)
            .then_some(fd)
    }

    /// Asks for a signal on the next frame. False means that there is work to progress first.
    pub fn arm(&self) -> bool {
        // SAFETY: the interface is open, and has the operation if it has a descriptor.
        self.event_fd().is_some()
            && unsafe { ucx().uct_iface_event_arm(self.raw, sys::UCT_EVENT_RECV) } == sys::UCS_OK
    }
}

impl Drop for Iface {
    fn drop(&mut self) {
        // SAFETY: every endpoint holds an `Rc` of its interface, so all of them are destroyed.
        unsafe { ucx().uct_iface_close(self.raw) }
    }
}

type Handler = unsafe extern "C" fn(*mut c_void, *mut c_void, usize, c_uint) -> sys::ucs_status_t;

unsafe extern "C" fn deliver<R: Receiver, const ID: u8>(
    receiver: *mut c_void,
    data: *mut c_void,
    len: usize,
    _flags: c_uint,
) -> sys::ucs_status_t {
    // SAFETY: `listen`'s caller vouches for the receiver, and UCT for the frame until we return.
    let (receiver, frame) =
        unsafe { (&*receiver.cast::<R>(), std::slice::from_raw_parts(data.cast(), len)) };
    receiver.receive(ID, frame);
    sys::UCS_OK
}

/// UCT takes a peer's address or key without its length, so a short one must not end its buffer.
pub(super) fn padded(address: &[u8]) -> Vec<u8> {
    [address, &[0; 256]].concat()
}

/// `name` under each prefix that UCX reads for this transport, and under none.
fn spellings(transport: &str, name: &str) -> Vec<String> {
    let own = transport.to_uppercase();
    let family = own.split('_').next().unwrap_or_default();
    let inherited: &[&str] = match family {
        "POSIX" | "SYSV" | "XPMEM" => &["MM", "SM"],
        "CMA" | "KNEM" => &["SCOPY", "SM"],
        "RC" | "DC" | "UD" => &["IB"],
        _ => &[],
    };
    let prefixes = [&[own.as_str(), family], inherited].concat();
    prefixes.iter().map(|prefix| format!("{prefix}_{name}")).chain([name.into()]).collect()
}
