//! Which epochs a process has open on a window, and which calls may follow. It is pure.

use super::error::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Access {
    #[default]
    None,
    /// A fence begins an epoch only if an operation follows it.
    Fenced,
    Fence,
    Start,
    /// How many targets are locked.
    Locks(usize),
    LockAll {
        is_checked: bool,
    },
}

#[derive(Debug, Default)]
pub struct Epoch {
    access: Access,
    is_posted: bool,
}

impl Epoch {
    /// For the first operation of an epoch on a target that no call has named. Returns whether it
    /// needs a shared lock.
    #[inline]
    pub fn admit(&mut self, rank: usize) -> Result<bool> {
        match self.access {
            Access::Fenced | Access::Fence => {
                self.access = Access::Fence;
                Ok(false)
            }
            Access::LockAll { is_checked } => Ok(is_checked),
            _ => Error::NoEpoch(rank).raise(),
        }
    }

    pub fn fence(&mut self, may_be_followed: bool) -> Result {
        self.check_unposted()?;
        if self.access != Access::Fence {
            self.check_closed()?;
        }
        self.access = if may_be_followed { Access::Fenced } else { Access::None };
        Ok(())
    }

    pub fn start(&mut self) -> Result {
        self.check_closed().map(|()| self.access = Access::Start)
    }

    pub fn complete(&mut self) -> Result {
        self.end(self.access == Access::Start, "MPI_Win_start")
    }

    pub fn post(&mut self) -> Result {
        self.check_unposted()?;
        match self.access {
            Access::Fence => return self.check_closed(),
            Access::Fenced => self.access = Access::None,
            _ => {}
        }
        self.is_posted = true;
        Ok(())
    }

    pub fn check_posted(&self) -> Result {
        if self.is_posted { Ok(()) } else { Error::NotBegun("MPI_Win_post").raise() }
    }

    pub fn end_exposure(&mut self) {
        self.is_posted = false;
    }

    #[inline]
    pub fn lock(&mut self) -> Result {
        self.access = match self.access {
            Access::Locks(count) => Access::Locks(count + 1),
            _ => self.check_closed().map(|()| Access::Locks(1))?,
        };
        Ok(())
    }

    #[inline]
    pub fn has_locks(&self) -> bool {
        matches!(self.access, Access::Locks(_))
    }

    /// For a target that is locked.
    #[inline]
    pub fn unlock(&mut self) {
        self.access = match self.access {
            Access::Locks(count @ 2..) => Access::Locks(count - 1),
            _ => Access::None,
        };
    }

    pub fn lock_all(&mut self, is_checked: bool) -> Result {
        self.check_closed().map(|()| self.access = Access::LockAll { is_checked })
    }

    pub fn unlock_all(&mut self) -> Result {
        self.end(self.has_locked_all(), "MPI_Win_lock_all")
    }

    #[inline]
    pub fn has_locked_all(&self) -> bool {
        matches!(self.access, Access::LockAll { .. })
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        matches!(self.access, Access::None | Access::Fenced)
    }

    #[inline]
    pub fn is_passive(&self) -> bool {
        self.has_locks() || self.has_locked_all()
    }

    #[inline]
    pub fn check_passive(&self) -> Result {
        match self.is_passive() {
            true => Ok(()),
            false => Error::NotBegun("MPI_Win_lock or MPI_Win_lock_all").raise(),
        }
    }

    fn end(&mut self, has_begun: bool, beginning: &'static str) -> Result {
        if !has_begun {
            return Error::NotBegun(beginning).raise();
        }
        self.access = Access::None;
        Ok(())
    }

    fn check_unposted(&self) -> Result {
        if self.is_posted { Error::OpenEpoch("MPI_Win_post").raise() } else { Ok(()) }
    }

    #[inline]
    fn check_closed(&self) -> Result {
        let beginning = match self.access {
            Access::None | Access::Fenced => return Ok(()),
            Access::Fence => "MPI_Win_fence",
            Access::Start => "MPI_Win_start",
            Access::Locks(_) => "MPI_Win_lock",
            Access::LockAll { .. } => "MPI_Win_lock_all",
        };
        Error::OpenEpoch(beginning).raise()
    }
}
