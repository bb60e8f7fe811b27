//! The packages, made round the binary under test. To test the static one, name it in `UCOLLECT`.

use crate::support::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn the_deb_and_the_tarball_install_the_program_with_its_manual() {
    isolated(|| {
        run(cmd!["strip", "-o", "binary", ucollect_path()]).success();
        run(cmd![project_path("scripts/package"), "--binary", "binary", "--output", "."]).success();
        let dpkg = "dpkg --root=$PWD/root --force-script-chrootless --log=log";
        sh(&format!(
            "mkdir -p root/var/lib/dpkg local
            {dpkg} --install ucollect_{VERSION}_amd64.deb
            tar -xf ucollect-{VERSION}-x86_64-linux.tar.gz -C local --strip-components=1"
        ));
        for prefix in ["root/usr", "local"] {
            assert_eq!(sh(&format!("{prefix}/bin/ucollect --version")), format!("ucollect {VERSION}\n"));
            assert_contains(&sh(&format!("zcat {prefix}/share/man/man1/ucollect.1.gz")), r"\-\-perf\-events");
            assert_contains(&sh(&format!("zcat {prefix}/share/man/man1/ucollect-check.1.gz")), r"\-\-strict");
            let complete =
                "COMP_WORDS=(ucollect --freq) COMP_CWORD=1; _ucollect ucollect --freq ucollect; echo $COMPREPLY";
            assert_eq!(
                sh(&format!(". {prefix}/share/bash-completion/completions/ucollect; {complete}")),
                "--frequency\n"
            );
            sh(&format!("cd {prefix}/share; test -s zsh/*/_ucollect -a -s fish/*/ucollect.fish -a -s doc/*/copyright"));
        }
        // Only a link would switch the unit on.
        assert_eq!(
            sh("find root -name ucollect.service -path '*systemd*'"),
            "root/usr/lib/systemd/system/ucollect.service\n"
        );
        assert_eq!(sh(&format!("{dpkg} --purge ucollect > /dev/null; find root -name '*ucollect*'")), "");
    });
}

#[test]
fn it_records_from_a_root_that_holds_nothing_else() {
    isolated(|| {
        // A static binary has no libraries to copy.
        sh(&format!(
            "mkdir -p bare/proc bare/sys; mount -t proc none bare/proc; mount -t sysfs -o ro none bare/sys
            cp {} bare/ucollect
            for library in $(ldd bare/ucollect | grep -o '/[^ ]*'); do cp --parents $library bare; done",
            ucollect_path().display()
        ));
        let workload = Process::ready(managed("Shop", 10).command(args![600]));
        let process = Process::spawn(cmd!["chroot", "bare", "/ucollect", "-p", workload.pid(), "-o", "/out.nettrace"]);
        let mut recording = Recording::adopt(process, "bare/out.nettrace");
        workload.run_for(1.0);
        let trace = recording.stop();
        trace.samples(workload.pid()).on_thread(workload.pid()).assert_share(&["__libc_start_main", "<Main>$"], 95.0..);
        assert_contains(
            &run(cmd!["chroot", "bare", "/ucollect", "report", "/out.nettrace"]).success(),
            "Pricing.Discount",
        );
        assert_contains(&run(cmd!["chroot", "bare", "/ucollect", "ps"]).success(), "Shop");
        Checks::run(cmd!["chroot", "bare", "/ucollect", "check", "--json"], 0).expect("bpf", "ok", "");
        run(cmd!["chroot", "bare", "/ucollect", "-o", "/launch.nettrace", "--", "/ucollect", "--version"]).success();
    });
}
