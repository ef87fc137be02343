//! What an access does to a window in a GPU's memory.

use super::kernel::{Kernel, Library};
use crate::mem::{Accelerator, Buffer, BufferMut};
use std::sync::Arc;

/// As [`Kernel::apply`], for blocks that may be a GPU's.
#[cold]
pub(super) fn apply<'a>(
    (kernel, gpu): (Kernel, &'static dyn Accelerator),
    blocks: impl Iterator<Item = BufferMut<'a>>,
    (mut data, mut fetched): (Buffer, BufferMut),
    library: &Arc<dyn Library>,
) {
    let mut copy = Vec::new();
    for block in blocks.map(BufferMut::on_device) {
        let (sent, got) = kernel.lengths(block.len());
        let (data, fetched) = (data.take(sent), fetched.take(got));
        if kernel.is_atomic() {
            copy.resize(block.len(), 0);
            let host = BufferMut::from(&mut copy[..]);
            gpu.copy(host, block.read_only());
            kernel.apply([host].into_iter(), data, fetched, library);
            gpu.copy(
                block.slice(0, sent.min(block.len())),
                host.read_only().slice(0, sent.min(block.len())),
            );
        } else {
            gpu.copy(block.slice(0, sent), data);
            gpu.copy(fetched, block.read_only().slice(0, got));
        }
    }
}
