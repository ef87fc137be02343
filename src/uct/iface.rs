//! An interface: one transport on one device, in one worker.

use super::status::{check, explained};
use super::{Domain, Extensible, Worker, c_string, caps, spellings, text, worker};
use crate::lane::Error;
use crate::proto::select::{Caps, Resource, TCP, UCX_TCP};
use crate::proto::wire::id;
use std::ffi::{c_uint, c_void};
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use ucx_sys::{self as sys, ucx};

/// A value for one of a transport's `UCX_*` variables.
#[derive(Clone, Debug)]
pub struct Setting {
    pub name: &'static str,
    pub value: String,
    /// If not, it applies only where the user has not set that variable.
    pub is_needed: bool,
}

pub struct Iface {
    pub(super) raw: sys::uct_iface_h,
    pub(super) ops: sys::uct_iface_ops_t,
    pub(super) progress: unsafe extern "C" fn(sys::uct_iface_h) -> c_uint,
    pub(super) worker: Rc<Worker>,
    pub(super) domain: Arc<Domain>,
    pub(super) attributes: sys::uct_iface_attr,
    pub caps: Caps,
    pub(super) is_dc: bool,
    pub(super) is_nic: bool,
    /// Whether a read may pass a write, as on srd and under mlx5's adaptive routing. Others are not fenced:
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
        let uct_name = if resource.transport == UCX_TCP { TCP } else { &resource.transport };
        let (transport, device) = (c_string(uct_name), c_string(&resource.device));
        let mut params = Extensible::<sys::uct_iface_params>::default();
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
        let mut attributes = Extensible::<sys::uct_iface_attr>::default();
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
            for Setting { name, value, is_needed } in settings {
                // Releases differ in the prefix that they expect, and one may lack the variable.
                let names = spellings(uct_name, name);
                if *is_needed
                    || names.iter().all(|name| std::env::var_os(format!("UCX_{name}")).is_none())
                {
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
            for name in spellings(uct_name, "FIFO_SIZE") {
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
        let is_nic = !resource.on_node && uct_name != TCP;
        let is_srd = resource.transport == "srd";
        let caps = Caps { is_srd, ..caps::read(&attributes.value, &domain.attributes) };
        Ok(Rc::new(Self {
            raw,
            ops,
            progress: ops.iface_progress.expect("every transport has progress"),
            worker: worker.clone(),
            domain: domain.clone(),
            attributes: attributes.value,
            caps: if is_nic { caps::behind_tags(caps) } else { caps },
            is_nic,
            is_dc: resource.transport.starts_with("dc"),
            reorders: resource.transport.ends_with("mlx5") || is_srd,
            is_posix: resource.transport == "posix",
            queue_len: text(&queue_len).parse().unwrap_or_default(),
        }))
    }

    /// Starts receiving. On rc this is what allocates and locks the receive buffers.
    pub fn listen(&self) -> Result<(), Error> {
        macro_rules! callbacks {
            ($($id:literal)*) => { [$([worker::received::<$id>, worker::received_in_flow::<$id>]),*] };
        }
        const CALLBACKS: [[AmCallback; 2]; id::END as usize] = callbacks!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
        if self.caps.am_bcopy == 0 {
            return Ok(());
        }
        let worker = Rc::as_ptr(&self.worker).cast_mut().cast();
        for (callbacks, id) in CALLBACKS.into_iter().zip(0..) {
            let callback = callbacks[usize::from(self.is_nic)];
            // SAFETY: the worker outlives the interface. Without the ASYNC flag, UCT runs the callback
            // only from progress.
            check(unsafe {
                ucx().uct_iface_set_am_handler(self.raw, id, Some(callback), worker, 0)
            })?;
        }
        let enable = self.ops.iface_progress_enable.expect("every transport has progress");
        // SAFETY: the interface is open.
        unsafe { enable(self.raw, sys::UCT_PROGRESS_SEND | sys::UCT_PROGRESS_RECV) };
        Ok(())
    }
}

impl Drop for Iface {
    fn drop(&mut self) {
        assert!(!self.worker.is_polling(), "a handler closed an interface");
        // SAFETY: every endpoint holds an `Rc` of its interface, so all of them are destroyed.
        unsafe { ucx().uct_iface_close(self.raw) }
    }
}

type AmCallback =
    unsafe extern "C" fn(*mut c_void, *mut c_void, usize, c_uint) -> sys::ucs_status_t;
