//! `--when`: only the time around a firing is kept.

use crate::report_support::*;
use crate::requests::Storefront;
use crate::support::*;

fn files(ending: &str) -> Vec<String> {
    listing(".").into_iter().filter(|name| name.ends_with(ending)).collect()
}

#[test]
fn a_level_fires_once_until_it_has_been_false_and_each_capture_holds_the_time_before() {
    isolated_alone(|| {
        let workload = busy();
        workload.signal(Signal::SIGSTOP);
        let when = ["--when", "CPU > 30% for 1s", "--before", "3s", "--after", "500ms", "--max-captures", "2"];
        let mut recording = Recording::start([&["-p", &workload.pid().to_string()], &when[..]].concat());
        sleep(1.5);
        assert_eq!(files(".nettrace"), [""; 0]);
        workload.signal(Signal::SIGCONT);
        workload.run_for(5.0);
        assert_eq!(files(".nettrace").len(), 1);
        workload.signal(Signal::SIGSTOP);
        sleep(2.5);
        workload.signal(Signal::SIGCONT);
        assert_eq!(recording.wait(), 0);

        let captures = files(".nettrace");
        assert_eq!(captures.len(), 2);
        for (path, trace) in captures.iter().zip(Trace::read_all(&captures)) {
            // The half second after the firing could not give this many.
            assert_busy_recorded(&trace, workload.pid(), 0.9);
            assert_contains(&report(&[path]), "for CPU > 30% for 1s in busy");
        }
    });
}

#[test]
fn a_signal_fires_by_hand_and_stacks_and_the_heap_are_saved_beside_the_capture() {
    isolated(|| {
        let shop = shop();
        let when = args!["--when", "rss>1TiB", "--after", "0", "--max-captures", 1, "--then", "stacks,heap"];
        let mut recording = Recording::start(args!["-p", shop.pid()].into_iter().chain(when));
        shop.run_for(0.5);
        recording.signal(Signal::SIGUSR1);
        assert_eq!(recording.wait(), 0);
        assert_eq!(report_json(&[&files(".nettrace")[0]])["triggers"][0]["condition"], "SIGUSR1");
        assert_contains(&std::fs::read_to_string(&files(".stacks.txt")[0]).unwrap(), "Idle.Sleep");
        assert_contains(&report(&[&files(".gcdump")[0]]), "live objects");
    });
}

#[test]
fn every_kind_of_condition_fires_when_it_is_met_and_not_before() {
    isolated(|| {
        let site = Storefront::start(10);
        let pid = site.process.pid();
        let watch = |condition: &str, more: &[&str]| {
            let words = args!["-p", pid, "--when", condition, "--after", "0", "--max-captures", 1];
            Recording::to(
                condition.split(['>', ':']).next().unwrap(),
                words.into_iter().chain(more.iter().map(Into::into)),
            )
        };
        assert_eq!(watch("rss>10MiB", &[]).wait(), 0);
        assert_eq!(watch("counter:dotnet.process.cpu.count>0", &["--counters", "System.Runtime"]).wait(), 0);
        let mut waiting = [
            (watch("request>250ms", &["--profile", "requests"]), "orders/1"),
            (watch("gc-pause>1ms", &[]), "sweep"),
            (watch("exceptions>20/s", &[]), "refunds/[1-399:2]"),
        ];
        let mut crash = watch("crash", &[]);
        sleep(1.5);
        assert_eq!(files(".nettrace").len(), 2);
        for (recording, path) in &mut waiting {
            site.get(path);
            assert_eq!(recording.wait(), 0);
        }
        // The runtime's handler takes the first.
        sh(&format!("kill -ABRT {pid}; sleep 0.5; kill -ABRT {pid} || true"));
        assert_eq!(crash.wait(), 0);

        assert_eq!(files(".nettrace").len(), 6);
        for path in files(".nettrace") {
            let fired = &report_json(&[&path])["triggers"][0];
            assert!(
                fired["condition"].as_str().unwrap().starts_with(path.split('_').next().unwrap()),
                "{path}: {fired}"
            );
            assert_eq!(fired["pid"], pid);
        }
    });
}

#[test]
fn a_condition_that_cannot_be_read_or_met_is_refused_with_an_example() {
    isolated(|| {
        let refusal = |words: &[&str]| run(ucollect(["--all"]).args(words)).expect_status(2).stderr;
        assert_contains(&refusal(&["--when", "cpu"]), "'cpu>80% for 10s'");
        assert_contains(&refusal(&["--when", "request>2s"]), "--profile requests");
        assert_contains(&refusal(&["--when", "counter:depth>1"]), "--counters");
        assert_contains(&refusal(&["--when", "gc-pause>1s", "--profile", "cpu-sampling"]), "--profile dotnet-common");
        assert_contains(&refusal(&["--before", "1s"]), "--when");
    });
}
