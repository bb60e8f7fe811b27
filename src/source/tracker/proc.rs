//! Reads what `/proc` says of a process. It may vanish at any moment, which is routine.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};
use procfs::FromRead;

use super::files::kind_of;
use crate::dotnet::entry_assembly_from_command_line;
use crate::model::{FileOffset, Pid, Tid};
use crate::process::{MappingKind, ProcessInfo};
use crate::source::side_band::MapEntry;

/// The numbered entries of a directory.
fn numbers(directory: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(directory).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn all_pids() -> Vec<Pid> {
    numbers("/proc").map(Pid).collect()
}

pub fn read_text(tid: Tid, name: &str) -> Option<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(format!("/proc/{tid}/{name}")).ok()?.take(16 << 10).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn stat(pid: Pid) -> Option<procfs::process::Stat> {
    procfs::process::Stat::from_read(read_text(pid.main_thread(), "stat")?.as_bytes()).ok()
}

/// The process that a thread belongs to.
pub fn owner(tid: Tid) -> Option<Pid> {
    status_field(&read_text(tid, "status")?, "Tgid:").map(Pid)
}

/// The last number on a line of `/proc/PID/status`.
fn status_field(status: &str, key: &str) -> Option<u32> {
    status.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next_back()?.parse().ok()
}

/// The living threads and their names. A main thread that has exited lingers in `/proc`, and is left out.
pub fn threads(pid: Pid) -> Vec<(Tid, String)> {
    let has_main = stat(pid).is_some_and(|stat| !matches!(stat.state, 'Z' | 'X'));
    let tids = numbers(&format!("/proc/{pid}/task")).map(Tid).filter(|&tid| has_main || tid != pid.main_thread());
    tids.filter_map(|tid| Some((tid, thread_name(tid)?))).collect()
}

/// Whether any of its threads has yet to exit.
pub fn is_alive(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1)
}

pub fn thread_name(tid: Tid) -> Option<String> {
    read_text(tid, "comm").map(|name| name.trim_end_matches('\n').to_owned())
}

/// The entry assembly of `dotnet App.dll`, or the whole of a program's name that the kernel has cut short.
pub fn long_name(tid: Tid, kernel_name: &str) -> Option<String> {
    let words: Vec<String> = read_text(tid, "cmdline")?.split_terminator('\0').map(String::from).collect();
    let program = words.first()?.rsplit('/').next()?;
    let is_cut = kernel_name.len() == crate::sys::bpf::TASK_NAME_BYTES && program.starts_with(kernel_name);
    entry_assembly_from_command_line(&words).or_else(|| is_cut.then(|| program.to_owned()))
}

/// Describes the process of a living thread, but for its root. `start_ticks` is from its `stat`.
pub fn describe(pid: Pid, tid: Tid, kernel_name: &str, start_ticks: Option<u64>) -> Option<ProcessInfo> {
    let own_pid = status_field(&read_text(tid, "status")?, "NStgid:").unwrap_or(pid.0);
    let cgroups = read_text(tid, "cgroup").unwrap_or_default();
    let paths: Vec<&str> = cgroups.lines().rev().filter_map(|line| line.splitn(3, ':').nth(2)).collect();
    let cgroup = paths.iter().find(|&&path| path != "/").or(paths.first()).copied().unwrap_or_default();
    Some(ProcessInfo {
        name: long_name(tid, kernel_name),
        own_pid,
        user: fs::metadata(format!("/proc/{tid}")).ok()?.uid(),
        started: start_ticks.and_then(time_since).and_then(|age| SystemTime::now().checked_sub(age)),
        cgroup: cgroup.to_owned(),
        container: paths.iter().find_map(|path| container_id(path)).unwrap_or_default().to_owned(),
        ..ProcessInfo::default()
    })
}

/// The values of these variables in a process's environment. One that is not set is empty.
pub fn variables<const N: usize>(tid: Tid, names: [&str; N]) -> [String; N] {
    let environment = fs::read(format!("/proc/{tid}/environ")).unwrap_or_default();
    let environment = String::from_utf8_lossy(&environment);
    names.map(|name| {
        let value = environment.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        value.unwrap_or_default().to_owned()
    })
}

pub fn age(pid: Pid) -> Option<Duration> {
    time_since(stat(pid)?.starttime)
}

/// `ticks` count from the boot.
fn time_since(ticks: u64) -> Option<Duration> {
    let after_boot = Duration::from_millis(ticks.checked_mul(1000)? / procfs::ticks_per_second());
    Some(Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?).saturating_sub(after_boot))
}

/// Docker, containerd, CRI-O and Podman all put a container's 64 hex digits in the name of its cgroup.
pub fn container_id(cgroup: &str) -> Option<&str> {
    cgroup.rsplit(|c: char| !c.is_ascii_hexdigit()).find(|digits| digits.len() == 64)
}

pub fn executable_mappings(tid: Tid) -> std::io::Result<impl Iterator<Item = MapEntry> + use<>> {
    let maps = BufReader::with_capacity(32 << 10, File::open(format!("/proc/{tid}/maps"))?);
    Ok(executable_entries(maps.split(b'\n').map_while(Result::ok)))
}

/// Code that was moved to huge pages lies in anonymous memory, right behind the rest of its file. Such an entry is
/// led by a guess at the part of the file that it replaced, which holds only if their bytes agree.
fn executable_entries(lines: impl Iterator<Item = Vec<u8>>) -> impl Iterator<Item = MapEntry> {
    let mut previous = Vec::new();
    lines.flat_map(move |line| {
        let entry = executable_mapping(&line);
        let guess = entry.as_ref().and_then(|entry| replaced_part_of_file(entry, &previous));
        previous = line;
        guess.into_iter().chain(entry)
    })
}

fn replaced_part_of_file(entry: &MapEntry, previous_line: &[u8]) -> Option<MapEntry> {
    if kind_of(entry) != MappingKind::Generated || entry.inode != 0 {
        return None;
    }
    let file = mapping(previous_line, |_| true).filter(|file| file.range.end == entry.range.start && is_file(file))?;
    let offset = FileOffset(file.offset.0.wrapping_add(file.range.end.wrapping_sub(file.range.start)));
    Some(MapEntry { range: entry.range.clone(), offset, ..file })
}

fn is_file(entry: &MapEntry) -> bool {
    entry.inode != 0 && kind_of(entry) == MappingKind::File
}

pub fn executable_mapping(line: &[u8]) -> Option<MapEntry> {
    mapping(line, |permissions| permissions.contains('x'))
}

/// Paths are bytes: one that is not UTF-8 must not cost the process its other mappings.
fn mapping(line: &[u8], is_wanted: impl Fn(&str) -> bool) -> Option<MapEntry> {
    let mut columns = line.splitn(6, |&byte| byte == b' ');
    let mut text = || std::str::from_utf8(columns.next()?).ok();
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    text().filter(|permissions| is_wanted(permissions))?;
    let (offset, (major, minor), inode) = (hex(text()?)?, text()?.split_once(':')?, text()?.parse().ok()?);
    Some(MapEntry {
        range: hex(start)?..hex(end)?,
        offset: FileOffset(offset),
        device: libc::makedev(hex(major)? as u32, hex(minor)? as u32),
        inode,
        path: columns.next().unwrap_or_default().trim_ascii_start().to_vec(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_keeps_the_spaces_and_odd_bytes_of_its_path() {
        let entry = executable_mapping(b"7f00-7f80 r-xp 00026000 fe:01 1234      /opt/my app/\xff.so").unwrap();
        assert_eq!((entry.range, entry.offset.0, entry.inode), (0x7f00..0x7f80, 0x26000, 1234));
        assert_eq!(entry.path, b"/opt/my app/\xff.so");
        assert_eq!(executable_mapping(b"7f00-7f80 rw-p 00000000 00:00 0 "), None);
    }

    #[test]
    fn anonymous_code_right_behind_a_file_is_led_by_a_guess_at_its_place_in_it() {
        let maps = "1000-3000 r--p 00000000 fe:01 7 /app\n3000-5000 r-xp 00000000 00:00 0 \n\
                    6000-7000 r--p 00000000 fe:01 8 /data\n8000-9000 r-xp 00000000 00:00 0 ";
        let entries = executable_entries(maps.lines().map(Vec::from));
        let seen: Vec<_> = entries.map(|entry| (entry.range.start, entry.offset.0, entry.inode)).collect();
        assert_eq!(seen, [(0x3000, 0x2000, 7), (0x3000, 0, 0), (0x8000, 0, 0)]);
    }

    #[test]
    fn container_ids_are_found_in_each_runtime_s_cgroup_names() {
        let id = "0123456789abcdef".repeat(4);
        for path in [format!("/docker/{id}"), format!("/kubepods.slice/pod1.slice/cri-containerd-{id}.scope")] {
            assert_eq!(container_id(&path), Some(id.as_str()));
        }
        assert_eq!(container_id("/system.slice/cron.service"), None);
    }
}
