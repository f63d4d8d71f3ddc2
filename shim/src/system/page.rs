//! Memory: the pages that are shared with the exporter, and private memory in place of an allocator.

use core::ffi::CStr;
use core::ops::Deref;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::Call;
use super::descriptor::Descriptor;

const PROT_READ: usize = 1;
const PROT_READ_WRITE: usize = 3;
const MAP_SHARED: usize = 1;
const MAP_PRIVATE_ANONYMOUS: usize = 0x22;
const MFD_CLOEXEC_ALLOW_SEALING: usize = 3;
const F_ADD_SEALS: usize = 1033;
const F_GET_SEALS: usize = 1034;
const F_SEAL_SEAL: usize = 1;
const F_SEAL_SHRINK: usize = 2;
const F_SEAL_GROW: usize = 4;
const F_SEAL_FUTURE_WRITE: usize = 0x10;
const RLIMIT_FSIZE: usize = 1;

/// A file of huge pages is larger than this. Reading one raises SIGBUS when the machine has none left.
const MAX_FOREIGN_BYTES: u64 = 65_536;

/// Who may write to a page, besides this process.
#[derive(Clone, Copy, PartialEq)]
pub enum Writers {
    Anyone,
    /// This needs Linux 5.1.
    Nobody,
}

/// A mapping of a shared page.
pub struct Page<const WORDS: usize>(&'static [AtomicU64; WORDS]);

impl<const WORDS: usize> Page<WORDS> {
    const BYTES: usize = WORDS * size_of::<u64>();

    /// Makes a sealed page of zeros.
    pub fn create(name: &CStr, writers: Writers) -> Option<(Page<WORDS>, Descriptor)> {
        let mut limits = [0_usize; 2];
        // SAFETY: The buffer is a `struct rlimit`.
        unsafe { Call::GETRLIMIT.make([RLIMIT_FSIZE, limits.as_mut_ptr() as usize]) }.ok()?;
        if limits[0] < Self::BYTES {
            // Growing the file would raise SIGXFSZ.
            return None;
        }

        // SAFETY: The name is a C string.
        let number = unsafe { Call::MEMFD_CREATE.make([name.as_ptr() as usize, MFD_CLOEXEC_ALLOW_SEALING]) }.ok()?;
        let file = Descriptor::new(number)?;
        // SAFETY: The file is ours.
        unsafe { Call::FTRUNCATE.make([file.number()?, Self::BYTES]) }.ok()?;
        let page = Page::map(&file, PROT_READ_WRITE)?;
        let write_seal = if writers == Writers::Nobody { F_SEAL_FUTURE_WRITE } else { 0 };
        file.control(F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL | write_seal)?;
        Some((page, file))
    }

    /// Maps another process's page for reading, unless that process could make a read of it fault.
    pub fn open(file: &Descriptor) -> Option<Page<WORDS>> {
        let can_shrink = file.control(F_GET_SEALS, 0)? & F_SEAL_SHRINK == 0;
        // The size is read after the seal, since it could have changed until then.
        if can_shrink || !(Self::BYTES as u64..=MAX_FOREIGN_BYTES).contains(&file.size()?) {
            return None;
        }
        Page::map(file, PROT_READ)
    }

    fn map(file: &Descriptor, protection: usize) -> Option<Page<WORDS>> {
        // SAFETY: The kernel picks the address, so nothing is replaced.
        let address = unsafe { Call::MMAP.make([0, Self::BYTES, protection, MAP_SHARED, file.number()?]) }.ok()?;
        // SAFETY: The mapping is aligned and large enough. The reference is lent out only while the page lives.
        Some(Page(unsafe { &*(address as *const [AtomicU64; WORDS]) }))
    }

    /// Returns a word, or 0 for one beyond the page.
    pub fn read(&self, index: usize) -> u64 {
        self.0.get(index).map_or(0, |word| word.load(Relaxed))
    }

    /// Writes a word of a page that this process has made.
    pub fn write(&self, index: usize, value: u64) {
        if let Some(word) = self.0.get(index) {
            word.store(value, Relaxed);
        }
    }
}

impl<const WORDS: usize> Deref for Page<WORDS> {
    type Target = [AtomicU64; WORDS];

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl<const WORDS: usize> Drop for Page<WORDS> {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and nothing borrows it any more.
        let _ = unsafe { Call::MUNMAP.make([self.0.as_ptr() as usize, Self::BYTES]) };
    }
}

/// Moves a value into memory of its own, for the rest of the process's life.
pub fn leak<T>(value: T) -> Option<&'static T> {
    let arguments = [0, size_of::<T>(), PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS, usize::MAX];
    // SAFETY: The kernel picks the address, so nothing is replaced.
    let place = unsafe { Call::MMAP.make(arguments) }.ok()? as *mut T;
    // SAFETY: The mapping is new, aligned and large enough, and it is never unmapped.
    unsafe {
        place.write(value);
        Some(&*place)
    }
}
