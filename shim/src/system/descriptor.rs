//! A file descriptor in a process that does not know of it, and so may close it and give its number to another file.

use super::Call;

const F_DUPFD_CLOEXEC: usize = 1030;
/// A program that has closed its standard streams may still write to their numbers.
const FIRST_NUMBER: usize = 3;

/// What `fstat` says of a file.
struct Status {
    /// The device and the inode.
    identity: [u64; 2],
    size: u64,
}

fn status(number: usize) -> Option<Status> {
    let mut words = [0_u64; 18];
    // SAFETY: The buffer is as large as `struct stat` on either architecture. These three fields lie alike on both.
    unsafe { Call::FSTAT.make([number, words.as_mut_ptr() as usize]) }.ok()?;
    Some(Status { identity: [words[0], words[1]], size: words[6] })
}

/// An open file, which is used and closed only while its number still stands for it.
pub struct Descriptor {
    number: usize,
    identity: [u64; 2],
}

impl Descriptor {
    /// Takes charge of a descriptor that the kernel has just given out.
    pub(super) fn new(number: usize) -> Option<Descriptor> {
        let first = Descriptor { number, identity: status(number)?.identity };
        if number >= FIRST_NUMBER {
            return Some(first);
        }
        Some(Descriptor { number: first.control(F_DUPFD_CLOEXEC, FIRST_NUMBER)?, identity: first.identity })
    }

    /// Returns the number, unless the program has closed it.
    pub fn number(&self) -> Option<usize> {
        (status(self.number)?.identity == self.identity).then_some(self.number)
    }

    pub(super) fn size(&self) -> Option<u64> {
        Some(status(self.number()?)?.size)
    }

    /// Calls `fcntl` with a command that takes a number.
    pub(super) fn control(&self, command: usize, argument: usize) -> Option<usize> {
        // SAFETY: No pointer is passed.
        unsafe { Call::FCNTL.make([self.number()?, command, argument]) }.ok()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if let Some(number) = self.number() {
            // SAFETY: The descriptor is ours.
            let _ = unsafe { Call::CLOSE.make([number]) };
        }
    }
}
