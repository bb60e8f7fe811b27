//! Tells the pipeline of code that was read from a runtime's memory, as its events would have.

use crate::dotnet::memory::Listing;
use crate::record::RuntimeChange;

/// A module stands for its assembly too.
pub fn listed_changes(listing: Listing) -> impl Iterator<Item = RuntimeChange> {
    let modules = listing.modules.into_iter().flat_map(|(module, path, is_collectible)| {
        let id = module.0;
        [RuntimeChange::ModuleLoaded { id, assembly: id, path }, RuntimeChange::AssemblyLoaded { id, is_collectible }]
    });
    modules.chain(listing.methods.into_iter().map(|method| RuntimeChange::MethodLoaded(Box::new(method))))
}
