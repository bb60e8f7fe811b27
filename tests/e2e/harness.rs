//! The harness against a trace that ucollect did not write, so that a fault in one cannot hide a fault in the other.

use crate::support::*;

#[test]
fn the_judge_finds_a_known_burst_in_a_trace_by_dotnet_trace() {
    isolated(|| {
        let shop = managed("Shop", 10);
        sh("touch go");
        let providers = format!("Shop-Orders:0:4,{CLR}:0x801D:5");
        let mut collect = cmd![dotnet(10), cache().join("diagnostics/dotnet-trace.dll"), "collect"];
        collect.args(args!["-o", "out.nettrace", "--providers", providers, "--", shop.dotnet, shop.dll, 0.01, "go"]);
        run(collect.env("DOTNET_ROLL_FORWARD", "Major")).success();

        let trace = Trace::read("out.nettrace");
        let orders = trace.named("Shop-Orders/OrderPlaced");
        assert!(orders.iter().map(|order| order.number("id")).eq(0..1000));
        assert_eq!(orders[0].field("title"), "Zoë's book");
        orders.assert_share(&["<Main>$", "Emit"], 100.0..);
        assert_eq!(trace.gcs.iter().filter(|gc| gc.reason == "Induced").count(), 25);
    });
}

#[test]
fn the_guest_runs_what_the_host_built_on_a_kernel_with_user_events() {
    in_guest(|| {
        assert!(std::path::Path::new("/proc/sys/kernel/user_events_max").exists());
        run(cmd![native("split.c"), 0.01]).success();
    });
}
