//! The calls that work before `cuInit`: looking up functions, and the driver's version.

use super::{Call, ENTRIES, Entry, Out, Text};
use crate::driver::MACHINE;
use crate::driver::status::{Error, Result, put};

const PER_THREAD_FLAG: u64 = 2;

/// `CUdriverProcAddressQueryResult`.
enum Reason {
    Found = 0,
    NotFound = 1,
    VersionNotSufficient = 2,
}

pub(super) fn address(call: Call, name: Text, address: Out<usize>, version: i32, flags: u64) -> Result {
    address_and_reason(call, name, address, version, flags, None)
}

/// Answers with the newest variant that `version` has. As with NVIDIA's driver, an unknown name succeeds with null.
pub(super) fn address_and_reason(
    _: Call,
    name: Text,
    address: Out<usize>,
    version: i32,
    flags: u64,
    reason: Out<u32>,
) -> Result {
    if version > MACHINE.version || flags > PER_THREAD_FLAG {
        return Err(Error::InvalidValue);
    }
    let name = name.read()?.to_bytes();
    let is_variant = |entry: &&Entry| {
        let has_right_default = flags == PER_THREAD_FLAG || !Call(entry.symbol).is_per_thread();
        entry.name.as_bytes() == name && has_right_default && !MACHINE.lacks.iter().any(|lack| lack == entry.symbol)
    };
    let mut variants = ENTRIES.iter().filter(is_variant);
    let old_enough = variants.clone().filter(|entry| entry.version <= version);
    let best = old_enough.max_by_key(|entry| (entry.version, Call(entry.symbol).is_per_thread()));

    if let Some(reason) = reason {
        *reason = match (best, variants.next()) {
            (Some(_), _) => Reason::Found,
            (None, Some(_)) => Reason::VersionNotSufficient,
            (None, None) => Reason::NotFound,
        } as u32;
    }
    put(address, best.map_or(0, |entry| (entry.address)()))
}

/// NVIDIA does not document its tables. This one holds only its own size, and is given for every id.
pub(super) fn export_table(_: Call, table: Out<usize>, id: Option<&[u8; 16]>) -> Result {
    static TABLE: usize = size_of::<usize>();
    id.ok_or(Error::InvalidValue)?;
    put(table, &raw const TABLE as usize)
}

pub(super) fn driver_version(_: Call, version: Out<i32>) -> Result {
    put(version, MACHINE.version)
}
