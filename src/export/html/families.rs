//! Joins the many small frames whose names differ only in a number, such as `Regex123_Scan`. Apart, none of them
//! would be wide enough to see.

use indexmap::IndexMap;

use super::tables::{Colour, PageFrame};

const MIN_MEMBERS: usize = 10;
/// A frame with this share of a view is worth seeing under its own name.
const OWN_SHARE: f64 = 0.01;

/// For each family, the frame that stands for it, and the numbers of its members.
///
/// `shares` has each frame's largest share of any view.
pub fn families<'a>(frames: impl Iterator<Item = &'a PageFrame>, shares: &[f64]) -> IndexMap<PageFrame, Vec<usize>> {
    let mut families = IndexMap::<_, Vec<_>>::new();
    for (number, frame) in frames.enumerate() {
        let is_small_code = frame.colour != Colour::Label && shares[number] < OWN_SHARE;
        if is_small_code && frame.name.contains(|c: char| c.is_ascii_digit()) {
            families.entry(PageFrame { name: pattern(frame), ..frame.clone() }).or_default().push(number);
        }
    }
    families.retain(|_, members| members.len() >= MIN_MEMBERS);
    families
}

/// The name with `#` for each number.
fn pattern(PageFrame { name, module, .. }: &PageFrame) -> String {
    if name.strip_prefix(module).is_some_and(|rest| rest.starts_with("+0x")) {
        return format!("{module}+0x#");
    }
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| if run[0].is_ascii_digit() { "#".into() } else { String::from_utf8_lossy(run) }).collect()
}

#[test]
fn only_many_small_frames_are_joined() {
    let frame = |name| PageFrame { name, module: "libz1.so".into(), colour: Colour::Own, is_own: true };
    let mut frames: Vec<_> = (95..110).map(|number| frame(format!("Régex{number}_Scan"))).collect();
    frames.extend((0xa8..0xb2).map(|offset| frame(format!("libz1.so+{offset:#x}"))));
    frames.extend(["Sha1", "Sha256", "Sha512"].map(|name| frame(name.into())));
    let mut shares = vec![0.001; frames.len()];
    shares[0] = 0.4;
    let found = families(frames.iter(), &shares);
    let found: Vec<_> = found.iter().map(|(frame, members)| (frame.name.as_str(), members[0], members.len())).collect();
    assert_eq!(found, [("Régex#_Scan", 1, 14), ("libz1.so+0x#", 15, 10)]);
}
