//! A UCT interface as a lane.

use super::endpoint::Endpoint;
use super::iface::Iface;
use super::padded;
use super::status::check;
use crate::lane::{Connection, Error, Handlers, Lane, Remote};
use crate::proto::wire::IfaceAddress;
use std::os::fd::RawFd;
use std::rc::Rc;
use ucx_sys::{self as sys, ucx};

impl Lane for Rc<Iface> {
    fn address(&self) -> Result<IfaceAddress, Error> {
        let mut address = IfaceAddress {
            device: vec![0; self.attributes.device_addr_len],
            iface: vec![0; self.attributes.iface_addr_len],
            frame_limit: self.caps.am_bcopy.clamp(IfaceAddress::MIN_FRAME, u32::MAX as usize)
                as u32,
            token: if self.is_nic { self.worker.token } else { 0 },
        };
        // SAFETY: each buffer has the length that the interface asked for.
        unsafe {
            check(
                ucx().uct_iface_get_device_address(self.raw, address.device.as_mut_ptr().cast()),
            )?;
            if !address.iface.is_empty() {
                check(ucx().uct_iface_get_address(self.raw, address.iface.as_mut_ptr().cast()))?;
            }
        }
        Ok(address)
    }

    fn reaches(&self, peer: &IfaceAddress) -> bool {
        let (device, iface) = (padded(&peer.device), padded(&peer.iface));
        let (device, iface) = (device.as_ptr().cast(), iface.as_ptr().cast());
        // SAFETY: the interface is open, and the buffers are longer than any address.
        unsafe { ucx().uct_iface_is_reachable(self.raw, device, iface) != 0 }
    }

    fn connect(&self, to: Remote) -> Result<Box<dyn Connection>, Error> {
        Ok(Box::new(Endpoint::new(self, to.address, to.flow.cloned())?))
    }

    fn progress(&self, handlers: &Handlers) -> u32 {
        // SAFETY: the interface is open, and `poll` rules out recursion.
        self.worker.poll(handlers, || unsafe { (self.progress)(self.raw) })
    }

    fn arm(&self) -> Option<RawFd> {
        let mut fd = -1;
        let has_fd = self.attributes.cap.event_flags & u64::from(sys::UCT_IFACE_FLAG_EVENT_FD) != 0;
        // SAFETY: the interface is open, and with that flag it has both operations.
        let is_armed = has_fd
            && unsafe {
                ucx().uct_iface_event_fd_get(self.raw, &mut fd) == sys::UCS_OK
                    && ucx().uct_iface_event_arm(self.raw, sys::UCT_EVENT_RECV) == sys::UCS_OK
            };
        is_armed.then_some(fd)
    }
}
