//! Tells which traces are of one machine, so that equal PIDs on two machines stay two processes.

use jiff::{SignedDuration, Timestamp};

use super::survey::Part;

/// The wall clock can be set by this much while a machine runs.
const BOOT_TOLERANCE: SignedDuration = SignedDuration::from_secs(5);

/// A machine, as its latest trace shows it.
struct Machine<'a> {
    name: String,
    host: &'a str,
    booted: Timestamp,
    end: Timestamp,
}

/// For each part, a name that no other machine has. The parts come oldest first.
///
/// Two machines can have one host name, and other tools write none. Their traces give them away by running at the
/// same time.
pub fn machine_names(parts: &[Part]) -> Vec<String> {
    let mut machines: Vec<Machine<'_>> = Vec::new();
    let mut names = Vec::new();
    for part in parts {
        let host = part.head.host();
        let booted = part.head.time_at(0);
        let is_same_boot = |machine: &Machine<'_>| {
            machine.host == host && !host.is_empty() && machine.booted.duration_since(booted).abs() < BOOT_TOLERANCE
        };
        let is_free = |machine: &Machine<'_>| machine.host == host && machine.end <= part.head.start;
        let known = machines.iter().position(is_same_boot).or_else(|| machines.iter().position(is_free));
        let index = known.unwrap_or_else(|| {
            let name = match machines.iter().filter(|machine| machine.host == host).count() {
                _ if host.is_empty() => part.name.clone(),
                0 => host.to_owned(),
                namesakes => format!("{host} #{}", namesakes + 1),
            };
            machines.push(Machine { name, host, booted, end: part.end });
            machines.len() - 1
        });
        let machine = &mut machines[index];
        machine.booted = booted;
        machine.end = machine.end.max(part.end);
        names.push(machine.name.clone());
    }
    names
}
