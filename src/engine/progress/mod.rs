//! Progress: which context a thread uses, how progress and flushes reach them all, and the helper thread.

mod flush;
mod helper;
mod poll;
mod threads;
mod unattended;

pub use helper::{Helper, Task};
pub use threads::Slot;
pub use unattended::{MAX_BCOPY_PUT, SendOptions, Waits};
