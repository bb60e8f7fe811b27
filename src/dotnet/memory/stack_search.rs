//! Finds the compiled methods on a thread's stack without unwinding it, for when there is no time to.

use rustc_hash::FxHashMap;

use super::code::Code;
use super::code_map::SPAN_BYTES;
use super::code_reader::Listing;
use super::handles::{CompiledMethod, Module};
use super::runtime::Runtime;

const SEARCHED_BYTES: usize = 64 << 10;
/// After an overflow, the stack pointer can lie this far below the stack.
const OVERFLOW_BYTES: u64 = 4 << 10;

impl Runtime {
    /// The methods that the thread is in, and some that it has left. Those that can be freed are left out.
    pub fn methods_on_stack(&self, ip: u64, sp: u64) -> Listing {
        let mut stack = vec![0; SEARCHED_BYTES];
        let mut length = self.memory().read(sp, &mut stack);
        if length == 0 {
            length = self.memory().read(sp.wrapping_add(OVERFLOW_BYTES), &mut stack);
        }
        // A return address can be the first byte after its method.
        let calls = stack[..length].as_chunks().0.iter().map(|&word| u64::from_le_bytes(word).wrapping_sub(1));
        let mut listing = Listing::default();
        let mut has_code = FxHashMap::default();
        self.with_cached_pages(|| {
            for address in std::iter::once(ip).chain(calls) {
                let span = has_code.entry(address / SPAN_BYTES);
                if *span.or_insert_with(|| matches!(self.first_fragment(address), Ok(Some(_)))) {
                    self.add_method_at(address, &mut listing);
                }
            }
        });
        listing
    }

    fn add_method_at(&self, address: u64, listing: &mut Listing) -> Option<()> {
        if listing.methods.iter().any(|known| address.wrapping_sub(known.start) < known.size.into()) {
            return None;
        }
        let Code::Method(code @ CompiledMethod { can_be_freed: false, .. }) = self.code_at(address).ok()?? else {
            return None;
        };
        let method = self.jit_method(&code).ok()?;
        let module = Module(method.module_id);
        listing.modules.push((module, self.module_path(module).ok()?, false));
        listing.methods.push(method);
        Some(())
    }
}
