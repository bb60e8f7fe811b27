//! The flame graph page in Chromium. Each test here records traces, which a file in `tests/page` converts and uses.

use crate::report_support::*;
use crate::support::*;

/// The browser has no network, so a page that loaded anything would fail.
fn use_page(script: &str) {
    let folder = project_path("tests/page");
    assert!(folder.join("node_modules").exists(), "the browser's driver is missing\nfix: run scripts/install-js-tools");
    let mut node = cmd!["unshare", "--net", "node", "--test", folder.join(script)];
    run(node.env("HOME", "/tmp").env("TZ", "IST-5:30")).success();
}

#[test]
fn a_native_graph_can_be_used_with_mouse_keys_and_fingers() {
    isolated(|| {
        let program = Native::new("wide_and_deep.c", &["gcc", "-O0"]).build();
        let odd = Process::ready(cmd![native("odd_names.c")]);
        let first = Process::ready(cmd![program]);
        record("native.nettrace", first.pid(), &["-p", &odd.pid().to_string()], || first.run_for(1.0));
        drop((first, odd));
        let changed = Process::ready(cmd![program, "changed"]);
        record("changed.nettrace", changed.pid(), &[], || changed.run_for(1.0));
        drop(changed);
        use_page("native.test.js");
    });
}

#[test]
fn a_dotnet_page_has_the_pauses_findings_and_counters_of_the_report() {
    isolated(|| {
        let program = Process::ready(managed("Warehouse", 10).command(["run"]));
        let options = ["--profile", "cpu-sampling,dotnet-common,gc-verbose", "--counters", "System.Runtime"];
        record("dotnet.nettrace", program.pid(), &options, || {
            wait_until("the trace has some seconds of counters", || {
                let counters = report_json(&["dotnet.nettrace", "counters"]);
                rows(&counters["counters"]).iter().any(|counter| rows(&counter["points"]).len() >= 2)
            });
        });
        drop(program);
        use_page("dotnet.test.js");
    });
}

#[test]
fn a_services_page_has_the_routes_of_the_report() {
    isolated(|| {
        let bookstore = Managed::new("Bookstore", 10).aspnet().build();
        let mut service = Process::spawn(bookstore.command(["serve"]));
        let load = Process::ready(bookstore.command(["load", &service.wait_for("ready")]));
        record("service.nettrace", service.pid(), &["--profile", "cpu-sampling,requests"], || sleep(5.0));
        drop((load, service));
        use_page("service.test.js");
    });
}
