//! Tells since when a method that can be freed has been at its address, from readings of memory alone.
//!
//! Two readings that agree prove nothing where the same methods are made again and again: the runtime gives each the
//! address of the last. So an address is no longer believed once it shows any sign of that.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::Timestamp;

/// Beyond this many of anything but the survey, all is forgotten and learnt again.
const MAX_LATER: usize = 1 << 16;

/// A method at an address. Another of the same name and size has the same fingerprint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sighting {
    pub start: u64,
    pub fingerprint: u64,
}

#[derive(Default)]
pub struct Sightings {
    /// In order.
    surveyed: Vec<Sighting>,
    surveyed_at: Timestamp,
    /// By start: a fingerprint, and when it was first seen. It overrides `surveyed`.
    later: FxHashMap<u64, (u64, Timestamp)>,
    /// The fingerprints of methods that were seen to be gone.
    gone: FxHashSet<u64>,
    /// The starts at which methods take turns.
    contested: FxHashSet<u64>,
}

impl Sightings {
    /// Takes all that was there by `time`. Surveys follow each other so closely that any loss is a sign of turns.
    pub fn survey(&mut self, mut found: Vec<Sighting>, time: Timestamp) {
        found.sort_unstable();
        found.shrink_to_fit();
        for lost in self.surveyed.iter().filter(|earlier| found.binary_search(earlier).is_err()) {
            self.gone.insert(lost.fingerprint);
            self.contested.insert(lost.start);
        }
        self.surveyed = found;
        self.surveyed_at = time;
    }

    /// Returns since when this method has been there, if that can be told.
    pub fn see(&mut self, Sighting { start, fingerprint }: Sighting, now: Timestamp) -> Option<Timestamp> {
        if self.later.len().max(self.gone.len()).max(self.contested.len()) >= MAX_LATER {
            *self = Sightings::default();
        }
        let since = match self.last_at(start) {
            Some((known, since)) if known == fingerprint => since,
            replaced => {
                self.gone.extend(replaced.map(|(known, _)| known));
                self.later.insert(start, (fingerprint, now));
                now
            }
        };
        if self.gone.contains(&fingerprint) {
            self.contested.insert(start);
        }
        (!self.contested.contains(&start)).then_some(since)
    }

    fn last_at(&self, start: u64) -> Option<(u64, Timestamp)> {
        self.later.get(&start).copied().or_else(|| {
            let index = self.surveyed.binary_search_by_key(&start, |sighting| sighting.start).ok()?;
            Some((self.surveyed[index].fingerprint, self.surveyed_at))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(start: u64, name: char) -> Sighting {
        Sighting { start, fingerprint: name.into() }
    }

    /// Reads each letter at one address, at the times 10, 11 and so on.
    fn answers(sightings: &mut Sightings, start: u64, names: &str) -> Vec<Option<u64>> {
        let see = |(name, time)| Some(sightings.see(at(start, name), Timestamp(time))?.0);
        names.chars().zip(10..).map(see).collect()
    }

    #[test]
    fn each_new_method_at_an_address_counts_from_its_first_reading() {
        let mut sightings = Sightings::default();
        sightings.survey(vec![at(2, 'z'), at(1, 'a')], Timestamp(5));
        assert_eq!(answers(&mut sightings, 1, "abbcc"), [5, 11, 11, 13, 13].map(Some));
        assert_eq!(answers(&mut sightings, 2, "z"), [Some(5)]);
    }

    #[test]
    fn an_address_to_which_a_method_returns_is_never_believed_again() {
        let mut sightings = Sightings::default();
        assert_eq!(answers(&mut sightings, 1, "abaacc"), [Some(10), Some(11), None, None, None, None]);
        assert_eq!(answers(&mut sightings, 2, "bb"), [None, None]);
    }

    #[test]
    fn what_changes_during_the_surveys_is_not_believed_and_the_rest_is() {
        let mut sightings = Sightings::default();
        sightings.survey(vec![at(1, 'a'), at(2, 'z')], Timestamp(4));
        sightings.survey(vec![at(2, 'z'), at(3, 'y')], Timestamp(5));
        assert_eq!(answers(&mut sightings, 1, "bb"), [None, None]);
        assert_eq!([answers(&mut sightings, 2, "z"), answers(&mut sightings, 3, "y")], [[Some(5)]; 2]);
    }
}
