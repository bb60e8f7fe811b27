//! Every type of field that an EventSource can write.

use super::*;
use crate::report_support::report;

#[test]
fn each_field_has_the_value_in_its_source_and_an_oversized_event_is_counted() {
    isolated(|| {
        for major in [8, 10] {
            sh("rm -f go");
            let mut workload = Process::ready(managed("FieldTypes", major).command([""; 0]));
            let providers = "Fields-Manifest,Fields-Described";
            let flags = args!["-p", workload.pid(), "--force", "--transport", "socket", "--providers", providers];
            let mut recording = Recording::start(flags);
            sh("touch go");
            workload.wait_for("done");
            assert_eq!(recording.stop().count("lost.events.runtime_buffer_full"), 3);

            let listed = report(&["out.nettrace", "events", "--list", "--event", "Fields-"]);
            for fields in [
                "Numbers  a=-1 b=2 c=-3 d=4 e=-5 f=6 g=-7 h=18446744073709551615 i=0.1 j=0.25",
                "Flags  yes=true no=false",
                "Enums  small=2 wide=1099511627776 day=5",
            ] {
                assert_contains(&listed, &format!("Fields-Manifest/{fields} last=\"end\""));
                assert_contains(&listed, &format!("Fields-Described/{fields} last=\"end\""));
            }
        }
    });
}
