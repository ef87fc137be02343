//! The MPI calls that the ranks make, on `MPI_COMM_WORLD` and on 64-bit words. Each is complete when it
//! returns, and an error ends the job, by MPI's default handler.

use anyhow::{Context, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use std::ffi::{CStr, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

/// In Open MPI a handle is an address.
type Handle = *mut c_void;
type In = *const u64;
type Out = *mut u64;

const IGNORE_STATUS: Handle = null_mut();
const MAX_PROCESSOR_NAME: usize = 256;
const WORD: usize = size_of::<u64>();

macro_rules! symbols {
    ($($handle:ident),*; $($function:ident($($parameter:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Symbols {
            $($handle: Handle,)*
            $($function: unsafe extern "C" fn($($parameter),*) -> c_int,)*
        }

        impl Symbols {
            fn find(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of Open MPI's mpi.h.
                unsafe {
                    Ok(Self {
                        $($handle: *library.get(stringify!($handle).as_bytes())?,)*
                        $($function: *library.get(stringify!($function).as_bytes())?,)*
                    })
                }
            }
        }
    };
}

symbols! {
    ompi_mpi_comm_world, ompi_mpi_uint64_t, ompi_mpi_op_sum, ompi_mpi_info_null;
    MPI_Init(Handle, Handle);
    MPI_Finalize();
    MPI_Comm_rank(Handle, &mut c_int);
    MPI_Comm_size(Handle, &mut c_int);
    MPI_Get_processor_name(*mut u8, &mut c_int);
    MPI_Send(In, c_int, Handle, c_int, c_int, Handle);
    MPI_Recv(Out, c_int, Handle, c_int, c_int, Handle, Handle);
    MPI_Isend(In, c_int, Handle, c_int, c_int, Handle, &mut Handle);
    MPI_Irecv(Out, c_int, Handle, c_int, c_int, Handle, &mut Handle);
    MPI_Waitall(c_int, *mut Handle, Handle);
    MPI_Barrier(Handle);
    MPI_Bcast(Out, c_int, Handle, c_int, Handle);
    MPI_Allreduce(In, Out, c_int, Handle, Handle, Handle);
    MPI_Allgather(In, c_int, Handle, Out, c_int, Handle, Handle);
    MPI_Alltoall(In, c_int, Handle, Out, c_int, Handle, Handle);
    MPI_Win_create(Out, isize, c_int, Handle, Handle, &mut Handle);
    MPI_Win_free(&mut Handle);
    MPI_Win_lock_all(c_int, Handle);
    MPI_Win_unlock_all(Handle);
    MPI_Win_flush(c_int, Handle);
    MPI_Put(In, c_int, Handle, c_int, isize, c_int, Handle, Handle);
    MPI_Get(Out, c_int, Handle, c_int, isize, c_int, Handle, Handle);
    MPI_Accumulate(In, c_int, Handle, c_int, isize, c_int, Handle, Handle, Handle);
    MPI_Fetch_and_op(In, Out, Handle, c_int, isize, Handle, Handle);
    MPI_Compare_and_swap(In, In, Out, Handle, c_int, isize, Handle);
}

/// Calls an MPI function. Each use passes buffers with their own lengths, which outlive the operation.
macro_rules! call {
    ($mpi:expr, $function:ident($($argument:expr),*)) => {{
        // SAFETY: as above.
        let status = unsafe { ($mpi.symbols.$function)($($argument),*) };
        assert_eq!(status, 0, stringify!($function));
    }};
}

fn int(number: usize) -> c_int {
    number.try_into().expect("counts and ranks fit an int")
}

pub struct Mpi {
    symbols: Symbols,
    world: Handle,
    word: Handle,
    pub rank: usize,
    pub ranks: usize,
}

impl Mpi {
    pub fn start(library: &Path) -> Result<Self> {
        // SAFETY: it is Open MPI's library, which is never unloaded.
        let opened = unsafe { Library::open(Some(library), RTLD_NOW | RTLD_GLOBAL) };
        std::mem::forget(opened.context("cannot load Open MPI")?);
        // A preloaded profiler comes first, as it would in any program.
        let symbols = Symbols::find(&Library::this()).context("the library is not Open MPI's")?;
        let (world, word) = (symbols.ompi_mpi_comm_world, symbols.ompi_mpi_uint64_t);
        let (mpi, mut rank, mut ranks) = (Self { symbols, world, word, rank: 0, ranks: 0 }, 0, 0);
        call!(mpi, MPI_Init(null_mut(), null_mut()));
        call!(mpi, MPI_Comm_rank(world, &mut rank));
        call!(mpi, MPI_Comm_size(world, &mut ranks));
        Ok(Self { rank: rank.try_into()?, ranks: ranks.try_into()?, ..mpi })
    }

    pub fn finalize(self) {
        call!(self, MPI_Finalize());
    }

    /// By rank.
    pub fn node_names(&self) -> Vec<String> {
        let mut own = [0; MAX_PROCESSOR_NAME / WORD];
        call!(self, MPI_Get_processor_name(own.as_mut_ptr().cast(), &mut 0));
        let bytes: Vec<_> = self.allgather(&own).into_iter().flat_map(u64::to_ne_bytes).collect();
        let names = bytes.chunks(MAX_PROCESSOR_NAME).map(CStr::from_bytes_until_nul);
        names.map(|name| name.unwrap_or_default().to_string_lossy().into()).collect()
    }

    pub fn send(&self, words: &[u64], to: usize) {
        call!(self, MPI_Send(words.as_ptr(), int(words.len()), self.word, int(to), 0, self.world));
    }

    pub fn receive(&self, words: &mut [u64], from: usize) {
        call!(
            self,
            MPI_Recv(
                words.as_mut_ptr(),
                int(words.len()),
                self.word,
                int(from),
                0,
                self.world,
                IGNORE_STATUS
            )
        );
    }

    /// Sends `out` and receives `into` as messages of `len` words, all in flight at once.
    pub fn exchange(
        &self,
        len: usize,
        (out, to): (&[u64], usize),
        (into, from): (&mut [u64], usize),
    ) {
        let (mut requests, mut request) = (Vec::new(), null_mut());
        for words in out.chunks(len) {
            call!(
                self,
                MPI_Isend(
                    words.as_ptr(),
                    int(words.len()),
                    self.word,
                    int(to),
                    0,
                    self.world,
                    &mut request
                )
            );
            requests.push(request);
        }
        for words in into.chunks_mut(len) {
            call!(
                self,
                MPI_Irecv(
                    words.as_mut_ptr(),
                    int(words.len()),
                    self.word,
                    int(from),
                    0,
                    self.world,
                    &mut request
                )
            );
            requests.push(request);
        }
        call!(self, MPI_Waitall(int(requests.len()), requests.as_mut_ptr(), IGNORE_STATUS));
    }

    pub fn barrier(&self) {
        call!(self, MPI_Barrier(self.world));
    }

    pub fn broadcast(&self, words: &mut [u64], root: usize) {
        call!(
            self,
            MPI_Bcast(words.as_mut_ptr(), int(words.len()), self.word, int(root), self.world)
        );
    }

    pub fn sum(&self, own: &[u64], sums: &mut [u64]) {
        assert_eq!(own.len(), sums.len());
        call!(
            self,
            MPI_Allreduce(
                own.as_ptr(),
                sums.as_mut_ptr(),
                int(own.len()),
                self.word,
                self.symbols.ompi_mpi_op_sum,
                self.world
            )
        );
    }

    pub fn allgather(&self, own: &[u64]) -> Vec<u64> {
        let (mut all, len) = (vec![0; own.len() * self.ranks], int(own.len()));
        call!(
            self,
            MPI_Allgather(
                own.as_ptr(),
                len,
                self.word,
                all.as_mut_ptr(),
                len,
                self.word,
                self.world
            )
        );
        all
    }

    pub fn alltoall(&self, out: &[u64]) -> Vec<u64> {
        let (mut all, len) = (vec![0; out.len()], int(out.len() / self.ranks));
        call!(
            self,
            MPI_Alltoall(
                out.as_ptr(),
                len,
                self.word,
                all.as_mut_ptr(),
                len,
                self.word,
                self.world
            )
        );
        all
    }

    /// Exposes `memory` while all ranks do `work`, in one passive epoch.
    pub fn with_window(&self, memory: &mut [u64], work: impl FnOnce(&Window)) {
        let (mut handle, info) = (null_mut(), self.symbols.ompi_mpi_info_null);
        call!(
            self,
            MPI_Win_create(
                memory.as_mut_ptr(),
                size_of_val(memory) as isize,
                int(WORD),
                info,
                self.world,
                &mut handle
            )
        );
        call!(self, MPI_Win_lock_all(0, handle));
        work(&Window { mpi: self, handle, len: memory.len() });
        call!(self, MPI_Win_unlock_all(handle));
        self.barrier();
        call!(self, MPI_Win_free(&mut handle));
    }
}

/// All ranks expose as many words. A place in it is a rank and the index of a word.
pub struct Window<'a> {
    mpi: &'a Mpi,
    handle: Handle,
    len: usize,
}

impl Window<'_> {
    fn access(
        &self,
        (rank, at): (usize, usize),
        len: usize,
        start: impl FnOnce(c_int, isize, c_int, Handle),
    ) {
        assert!(at + len <= self.len);
        start(int(rank), at as isize, int(len), self.mpi.word);
        call!(self.mpi, MPI_Win_flush(int(rank), self.handle));
    }

    pub fn put(&self, words: &[u64], place: (usize, usize)) {
        self.access(place, words.len(), |rank, at, len, word| {
            call!(self.mpi, MPI_Put(words.as_ptr(), len, word, rank, at, len, word, self.handle))
        });
    }

    pub fn get(&self, words: &mut [u64], place: (usize, usize)) {
        let into = words.as_mut_ptr();
        self.access(place, words.len(), |rank, at, len, word| {
            call!(self.mpi, MPI_Get(into, len, word, rank, at, len, word, self.handle))
        });
    }

    pub fn add(&self, words: &[u64], place: (usize, usize)) {
        let sum = self.mpi.symbols.ompi_mpi_op_sum;
        self.access(place, words.len(), |rank, at, len, word| {
            call!(
                self.mpi,
                MPI_Accumulate(words.as_ptr(), len, word, rank, at, len, word, sum, self.handle)
            )
        });
    }

    pub fn fetch_and_add(&self, value: u64, place: (usize, usize)) -> u64 {
        let (mut old, sum) = (0, self.mpi.symbols.ompi_mpi_op_sum);
        let (from, into) = (&raw const value, &raw mut old);
        self.access(place, 1, |rank, at, _, word| {
            call!(self.mpi, MPI_Fetch_and_op(from, into, word, rank, at, sum, self.handle))
        });
        old
    }

    pub fn compare_and_swap(&self, expected: u64, new: u64, place: (usize, usize)) -> u64 {
        let mut old = 0;
        let (from, compared, into) = (&raw const new, &raw const expected, &raw mut old);
        self.access(place, 1, |rank, at, _, word| {
            call!(self.mpi, MPI_Compare_and_swap(from, compared, into, word, rank, at, self.handle))
        });
        old
    }
}
