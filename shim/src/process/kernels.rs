//! What is launched: the key by which launches are told apart, and whether a kernel is one of NCCL's.

use core::ffi::c_uint;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicUsize};

use gpuledger_shim_pages::control::scramble;
use gpuledger_shim_pages::counters::flags;

use super::device;
use crate::driver::{self, Handle};
use crate::system::contains;
use crate::system::loader::is_nccl_loaded;

const CACHE_SIZE: usize = 4096;

/// The kernels that are known not to be NCCL's, by a hash of their handles.
static CHECKED: [AtomicUsize; CACHE_SIZE] = [const { AtomicUsize::new(0) }; CACHE_SIZE];
/// How often a graph has been destroyed, by the same hash. The driver gives its handle to another graph.
static GENERATIONS: [AtomicU8; CACHE_SIZE] = [const { AtomicU8::new(0) }; CACHE_SIZE];

#[derive(Clone, Copy)]
pub enum Launch {
    /// A function and its grid.
    Kernel(Handle, [c_uint; 3]),
    Graph(Handle),
}

fn place_of(handle: Handle) -> usize {
    scramble(handle as u64) as usize % CACHE_SIZE
}

impl Launch {
    /// Returns a hash of the kernel and its grid, or of the graph.
    pub fn key(self) -> u32 {
        let (handle, detail) = match self {
            Launch::Kernel(function, [x, y, z]) => (function, u64::from(x) ^ u64::from(y) << 32 ^ u64::from(z) << 48),
            Launch::Graph(graph) => (graph, GENERATIONS[place_of(graph)].load(Relaxed).into()),
        };
        scramble(scramble(handle as u64).wrapping_add(detail)) as u32
    }

    /// Raises the flag for NCCL if this is one of its kernels. Each kernel is looked at once.
    #[inline]
    pub fn check_for_nccl(self) {
        if let Launch::Kernel(function, _) = self
            && CHECKED[place_of(function)].load(Relaxed) != function
            && function != 0
            && !device::has_any_flag(flags::NCCL)
        {
            CHECKED[place_of(function)].store(function, Relaxed);
            if !driver::can_name_kernels() {
                check_for_nccl_library();
            } else if contains(driver::kernel_name(&function), b"nccl") {
                device::raise_flag(flags::NCCL);
            }
        }
    }
}

/// Where the driver cannot name kernels, any process that has loaded NCCL is taken to use it.
pub fn check_for_nccl_library() {
    if !driver::can_name_kernels() && !device::has_any_flag(flags::NCCL) && is_nccl_loaded() {
        device::raise_flag(flags::NCCL);
    }
}

pub fn forget_graph(graph: Handle) {
    GENERATIONS[place_of(graph)].fetch_add(1, Relaxed);
}

/// Forgets which kernels were checked, since their handles may now be given to others.
pub fn forget_kernels() {
    for function in CHECKED.iter().filter(|function| function.load(Relaxed) != 0) {
        function.store(0, Relaxed);
    }
}
