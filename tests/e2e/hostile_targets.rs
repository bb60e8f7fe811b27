//! A target's files, rules and names are untrusted. At worst they cost that one process its names.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;

use crate::support::*;

/// Records while `act` runs, and checks that an ordinary process beside it was recorded as usual.
fn record_beside_a_bystander(act: impl FnOnce(&Recording)) -> (Trace, String) {
    let bystander = busy();
    let mut recording = Recording::start(ALL_CPU);
    act(&recording);
    bystander.run_for(0.5);
    assert_within("ucollect's peak MiB", peak_mib(recording.pid()), ..256);
    let trace = recording.stop();
    assert_busy_recorded(&trace, bystander.pid(), 0.5);
    (trace, recording.output())
}

/// Runs a variant of `busy.c` to its end, and returns its PID.
fn run_briefly(command: impl std::borrow::BorrowMut<std::process::Command>) -> u32 {
    let mut process = Process::spawn(command);
    assert_eq!(process.wait(), 0);
    process.pid()
}

/// Makes a static `app` whose function `secret` is named only in `app.debug`, to which it has a debug link.
fn split_debug_file() {
    let program = Native::new("busy.c", &["gcc", "-O2", "-static", "-DWORK=secret"]).build();
    run(cmd!["objcopy", "--only-keep-debug", program, "app.debug"]).success();
    run(cmd!["objcopy", "--strip-all", "--add-gnu-debuglink=app.debug", program, "app"]).success();
}

#[test]
fn symlinks_do_not_lead_out_of_a_containers_root() {
    isolated(|| {
        split_debug_file();
        sh(r#"for root in honest absolute relative; do mkdir -p $root/old; cp app "$(command -v busybox)" $root; done
              cp app.debug honest/real; ln -s /real honest/app.debug
              ln -s "$PWD/app.debug" absolute/app.debug
              ln -s ../app.debug relative/app.debug"#);
        let contain = |root: &str| {
            let enter = "mount --bind $0 $0; cd $0; exec ./busybox sh -c '
                         ./busybox pivot_root . old; /busybox umount -l /old; exec /app 0.5'";
            run_briefly(cmd!["unshare", "-m", "sh", "-c", enter, root])
        };
        let mut pids = [0; 3];
        let (trace, _) = record_beside_a_bystander(|_| pids = ["honest", "absolute", "relative"].map(contain));

        trace.samples(pids[0]).assert_share(&["app!secret"], 90.0..);
        for pid in &pids[1..] {
            trace.samples(*pid).assert_share(&["app!"], 90.0..);
            trace.samples(*pid).assert_share(&["secret"], ..=0.0);
        }
    });
}

/// Its writer stays blocked for as long as nobody opens it.
fn watched_fifo(path: &str) -> Process {
    run(cmd!["mkfifo", path]).success();
    Process::spawn(cmd!["sh", "-c", ": > $0", path])
}

#[test]
fn a_fifo_or_device_in_place_of_a_binary_is_not_opened() {
    isolated(|| {
        split_debug_file();
        sh("mkdir fifo device; cp app fifo; cp app device");
        let (mut pids, mut writer) = ([0; 2], None);
        let (trace, _) = record_beside_a_bystander(|recording| {
            // With ucollect stopped, the processes are gone before it hears of them, and only their paths are left.
            recording.signal(Signal::SIGSTOP);
            pids = ["fifo/app", "device/app"].map(|path| run_briefly(cmd![path, 0.1]));
            sh("rm fifo/app device/app; mknod device/app c 1 5");
            writer = Some(watched_fifo("fifo/app"));
            sleep(0.1);
            recording.signal(Signal::SIGCONT);
        });

        assert!(writer.unwrap().is_running(), "the FIFO was opened");
        pids.iter().for_each(|&pid| trace.samples(pid).assert_share(&["app!?"], 80.0..));
    });
}

#[test]
fn a_fifo_or_device_in_place_of_a_debug_file_is_not_opened() {
    isolated(|| {
        split_debug_file();
        sh("mkdir fifo device; cp app fifo; cp app device; mknod device/app.debug c 1 5");
        let mut writer = watched_fifo("fifo/app.debug");
        let mut pids = [0; 2];
        let (trace, _) =
            record_beside_a_bystander(|_| pids = ["fifo/app", "device/app"].map(|path| run_briefly(cmd![path, 0.4])));

        assert!(writer.is_running(), "the FIFO was opened");
        pids.iter().for_each(|&pid| trace.samples(pid).assert_share(&["app!?"], 90.0..));
    });
}

#[test]
fn libraries_may_shrink_while_they_are_read() {
    isolated(|| {
        let (host, library) = (native("plugin_host.c"), fs::read(plugin("fleeting")).unwrap());
        let (trace, _) = record_beside_a_bystander(|_| {
            // ucollect reads a file when it is mapped, and again one ordering window later.
            let victims: Vec<_> = (0..12)
                .map(|number| {
                    let path = format!("./lib{number}.so");
                    fs::write(&path, &library).unwrap();
                    let mut host = Process::spawn(cmd![host, "stay", path]);
                    host.wait_for("loaded");
                    host.run_for(0.02);
                    host.signal(Signal::SIGSTOP);
                    (File::options().write(true).open(path).unwrap(), host)
                })
                .collect();
            for round in 0..2000 {
                for (file, _) in &victims {
                    file.write_all_at(&library, 0).unwrap();
                    file.set_len((round * 997 % library.len()) as u64).unwrap();
                }
                sleep(0.0005);
            }
            victims.iter().for_each(|(file, _)| file.set_len(0).unwrap());
        });
        assert_within("samples in the libraries", trace.all_samples().through(&["lib11"]).len(), 1..);
    });
}

#[test]
fn a_compression_bomb_is_not_unpacked() {
    isolated(|| {
        const BYTES: u64 = 1 << 30;
        split_debug_file();
        sh(&format!("head -c {} /dev/zero | xz -0 --check=none > bomb.xz", BYTES / 2));
        sh("objcopy -R .gnu_debuglink --add-section .gnu_debugdata=bomb.xz app xz-bomb");

        // After a flush, a deflate stream's next megabyte of zeros can be repeated at will.
        let mut deflate = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        let mut megabyte = || {
            deflate.write_all(&vec![0; 1 << 20]).and_then(|()| deflate.flush()).unwrap();
            std::mem::take(deflate.get_mut())
        };
        let (first, next) = (megabyte(), megabyte());
        let header = [1, BYTES, 1].map(u64::to_le_bytes).concat();
        fs::write("bomb.z", [header, first, next.repeat(1023)].concat()).unwrap();
        sh("objcopy -R .gnu_debuglink --rename-section .eh_frame=.hidden --add-section .debug_frame=bomb.z app z-bomb");
        mark_compressed("z-bomb", fs::metadata("bomb.z").unwrap().len());

        let mut pids = [0; 2];
        let (trace, _) = record_beside_a_bystander(|_| {
            pids = ["./xz-bomb", "./z-bomb"].map(|path| run_briefly(cmd![path, 0.4]));
            sleep(1.0);
        });
        pids.iter().for_each(|&pid| trace.samples(pid).assert_share(&["-bomb!?"], 90.0..));
    });
}

/// Sets `SHF_COMPRESSED` on the section of this size, which objcopy cannot be asked to do.
fn mark_compressed(path: &str, size: u64) {
    use object::elf::{FileHeader64, SHF_COMPRESSED};
    use object::read::elf::FileHeader;
    use object::{LittleEndian as LE, U64};

    let mut bytes = fs::read(path).unwrap();
    let header = FileHeader64::<LE>::parse(&*bytes).unwrap();
    let sections = header.section_headers(LE, &*bytes).unwrap();
    let index = sections.iter().position(|section| section.sh_size == U64::new(LE, size)).unwrap();
    let flags = header.e_shoff.get(LE) as usize + 64 * index + 8;
    bytes[flags..flags + 8].copy_from_slice(&SHF_COMPRESSED.0.to_le_bytes());
    fs::write(path, bytes).unwrap();
}

#[test]
fn endless_unwind_rules_end_in_a_marked_stack() {
    isolated(|| {
        let target = Process::ready(cmd![native("endless_rules.c")]);
        let (trace, _) = record_beside_a_bystander(|_| target.run_for(1.0));

        for function in ["looping_expression", "own_caller", "endless_callers"] {
            trace.samples(target.pid()).through(&[function]).assert_percent(function, is_cut, 100.0..);
        }
        assert_eq!(trace.events_lost, 0);
    });
}

#[test]
fn escape_codes_in_names_never_reach_a_terminal() {
    isolated(|| {
        let (file, process, function) = ("./file\x1b[31m\nRecorded", "\x1b]0;title\x07", "f\x1b[2J\r\u{9b}1A");
        run(cmd!["objcopy", format!("--redefine-sym=spin={function}"), native("busy.c"), file]).success();
        let target = Process::ready(cmd![file, 600, process]);
        let mut recording = Recording::start(args!["-p", target.pid()]);
        target.run_for(0.5);
        recording.stop().samples(target.pid()).assert_share(&["[2J"], 90.0..);

        let report = run(ucollect(["report", "out.nettrace"])).success();
        run(ucollect(["convert", "out.nettrace", "--format", "folded", "-o", "folded"])).success();
        for text in [recording.output(), report, fs::read_to_string("folded").unwrap()] {
            assert_contains(&text, "title");
            assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
            assert!(text.lines().filter(|line| line.starts_with("Recorded")).count() <= 1, "{text:?}");
        }
    });
}

/// Serves the folder `mounted`, with a program `app` in it, and asks the server about every name and attribute.
fn fuse_server() -> Process {
    sh("mkdir served mounted");
    fs::copy(native("busy.c"), "served/app").unwrap();
    let uncached = "kernel_cache,attr_timeout=0,entry_timeout=0,negative_timeout=0";
    let server = Process::spawn(cmd!["bindfs", "-f", "-o", uncached, "served", "mounted"]);
    wait_until("the folder is mounted", || fs::exists("mounted/app").unwrap());
    server
}

#[test]
fn a_file_server_that_hangs_costs_only_the_names_of_its_own_programs() {
    isolated(|| {
        // Declared first so that the server dies first: nothing can exit while it waits for an answer.
        let (served, sleeper, mut recording);
        let server = fuse_server();
        served = Process::ready(cmd!["mounted/app"]);
        // It has several threads, so ucollect looks for a diagnostic socket in its `TMPDIR`.
        let mounted = std::path::absolute("mounted").unwrap();
        let script = "console.log('ready'); setTimeout(() => {}, 6e5)";
        sleeper = Process::ready(cmd!["node", "-e", script].env("TMPDIR", mounted));
        let (trace, _) = record_beside_a_bystander(|_| served.run_for(0.5));
        assert_busy_recorded(&trace, served.pid(), 0.5);

        server.signal(Signal::SIGSTOP);
        let bystander = busy();
        recording = Recording::to("hung.nettrace", ALL_CPU);
        [&bystander, &served].iter().for_each(|process| process.run_for(0.5));
        let trace = recording.stop();
        assert_busy_recorded(&trace, bystander.pid(), 0.5);
        trace.samples(served.pid()).assert_share(&["app!?"], 90.0..);
        assert!(recording.output().contains("mounted/app does not answer in time"), "{}", recording.output());
        drop((server, sleeper));
    });
}

#[test]
fn a_file_server_that_hangs_during_a_recording_holds_up_only_the_exit() {
    isolated(|| {
        let (served, mut recording);
        let server = fuse_server();
        served = Process::ready(cmd!["mounted/app"]);
        served.signal(Signal::SIGSTOP);
        recording = Recording::start(ALL_CPU);
        server.signal(Signal::SIGSTOP);
        served.signal(Signal::SIGCONT);
        let bystander = busy();
        [&served, &bystander].iter().for_each(|process| process.run_for(1.0));
        recording.signal(Signal::SIGINT);
        recording.wait_for("Next:");

        assert_busy_recorded(&Trace::read(&recording.path), bystander.pid(), 1.0);
        assert!(recording.output().contains("does not answer in time"), "{}", recording.output());
        server.signal(Signal::SIGCONT);
        assert_eq!(recording.wait(), 0);
    });
}
