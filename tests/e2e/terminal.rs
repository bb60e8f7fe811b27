//! A recording with a terminal, with none, and with nobody listening.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use nix::pty::{Winsize, openpty};
use nix::sys::termios::tcgetattr;

use crate::support::*;

#[test]
fn a_terminal_gets_a_live_line_and_is_left_as_it_was() {
    isolated(|| {
        let busy = busy();
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let settings = tcgetattr(&pty.master).unwrap();
        let mut command = ucollect(args!["-p", busy.pid(), "--duration", "2500ms", "-o", "out.nettrace"]);
        command.env("TERM", "xterm").stdin(pty.slave.try_clone().unwrap()).stderr(pty.slave);
        let mut child = command.spawn().unwrap();
        drop(command);

        let (mut master, mut screen) = (File::from(pty.master), Vec::new());
        master.read_to_end(&mut screen).expect_err("a terminal ends with EIO");
        assert!(child.wait().unwrap().success());

        let screen = String::from_utf8(screen).unwrap().replace("\r\n", "\n");
        let live = screen.split('\n').max_by_key(|line| line.matches('\r').count()).unwrap();
        let mut drawn: Vec<_> = live.split('\r').filter(|text| text.contains("samples")).collect();
        drawn.dedup();
        assert!(drawn.len() >= 2, "{screen:?}");
        assert_contains(&screen, "Recorded");
        assert!(screen.ends_with('\n'), "{screen:?}");
        assert!(screen.rfind("\x1b[?25l") <= screen.rfind("\x1b[?25h"), "the cursor stays hidden: {screen:?}");
        assert_eq!(tcgetattr(&master).unwrap(), settings);
    });
}

#[test]
fn with_no_terminal_the_lines_are_plain() {
    isolated(|| {
        let busy = busy();
        let mut command = cmd!["setsid", "--wait", ucollect_path(), "--all", "--duration", "1500ms"];
        let finished = run(command.args(["-o", "out.nettrace"])).expect_status(0);

        assert!(!finished.stderr.contains(['\r', '\x1b']), "{:?}", finished.stderr);
        assert_contains(&finished.stderr, "Recorded");
        assert_busy_recorded(&Trace::read("out.nettrace"), busy.pid(), 0.1);
    });
}

#[test]
fn a_pipe_that_closes_early_does_not_end_the_recording() {
    isolated(|| {
        let busy = busy();
        let mut command = ucollect(args!["-p", busy.pid(), "--duration", "1500ms", "-o", "out.nettrace"]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop((child.stdout.take(), child.stderr.take()));
        assert_eq!(child.wait().unwrap().code(), Some(0));

        let trace = Trace::read("out.nettrace");
        let samples = trace.samples(busy.pid());
        assert_within("ms sampled", samples.last().unwrap().ms - samples[0].ms, 1300.0..);
    });
}
