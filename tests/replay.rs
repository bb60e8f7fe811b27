//! Every fixture in `tests/replay` gives the stacks that it is known to hold. It takes neither root nor .NET.

use std::fs;
use std::path::Path;
use std::process::Command;

#[test]
fn each_fixture_replays_as_expected() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = fs::read_dir(root.join("tests/replay")).unwrap().map(|entry| entry.unwrap().path());
    // The end-to-end tests run arm64's under emulation.
    let is_ours = |folder: &Path| folder.to_string_lossy().contains("/replay/arm64-") == cfg!(target_arch = "aarch64");
    let mut replayed = 0;
    for folder in folders.filter(|folder| is_ours(folder)) {
        let mut command = Command::new(root.join("scripts/show-fixture"));
        let output = command.arg(&folder).arg(env!("CARGO_BIN_EXE_ucollect")).output().unwrap();
        assert!(output.status.success(), "{}: {}", folder.display(), String::from_utf8_lossy(&output.stderr));

        let found = String::from_utf8(output.stdout).unwrap();
        let expected = fs::read_to_string(folder.join("expected.txt")).unwrap();
        let difference = found.lines().zip(expected.lines()).find(|(found, expected)| found != expected);
        assert!(found == expected, "{}: the first lines that differ are {difference:#?}", folder.display());
        replayed += 1;
    }
    assert!(replayed > 0);
}
