//! Small reads of code and tables.

use crate::model::Memory;

/// Every size of page is a multiple of this.
const PAGE_BYTES: u64 = 4096;

pub fn read_array<const N: usize>(memory: &dyn Memory, address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    (memory.read(address, &mut bytes) == N).then_some(bytes)
}

/// The `N` bytes before `address`. Those that lie before the start of its mapping are zero.
pub fn bytes_before<const N: usize>(memory: &dyn Memory, address: u64) -> [u8; N] {
    let mut bytes = [0; N];
    if memory.read(address.wrapping_sub(N as u64), &mut bytes) < N {
        bytes = [0; N];
        let in_page = (address % PAGE_BYTES).min(N as u64);
        memory.read(address - in_page, &mut bytes[N - in_page as usize..]);
    }
    bytes
}
