//! The unit under real systemd, the image under podman, and the manifests against Kubernetes' schema.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

const WHOLE_AND_NAMED: [&str; 3] = ["__libc_start_main", "<Main>$", "Pricing.Discount"];

/// The names in a YAML list such as `add: [PERFMON, BPF]`.
fn capabilities_in(manifest: &str) -> Vec<String> {
    let text = fs::read_to_string(project_path("packaging").join(manifest)).unwrap();
    let list = text.split_once("add: [").unwrap().1.split_once(']').unwrap().0;
    list.split(", ").map(String::from).collect()
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    listing(folder).iter().map(|name| Path::new(folder).join(name)).collect()
}

/// A shell that runs `script` in `cgroup`, which it sees as the root of a machine with cgroups of version 2 alone.
fn machine_in(cgroup: &Cgroup, script: &str) -> Command {
    let enter = r#"echo $$ > "$0/cgroup.procs" && exec unshare --cgroup --mount bash -euc "$1""#;
    let mounts = "umount -lR /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; mount -t tmpfs none /run";
    // systemd takes the cgroup of PID 1 for the root.
    let first_process = "mount --bind /proc/$$/cgroup /proc/1/cgroup";
    cmd!["sh", "-c", enter, cgroup.path, format!("{mounts}\n{first_process}\n{script}")]
}

/// A missing privilege is told with its fix.
fn assert_nothing_lacked(said: &str) {
    assert!(said.contains("none lost") && !said.contains("fix:"), "{said}");
}

#[test]
fn the_unit_records_another_service_under_systemd_and_keeps_that_over_a_restart() {
    isolated(|| {
        let app = managed("Shop", 10);
        let units = "root/etc/systemd/system";
        sh(&format!(
            "mkdir -p {units}/ucollect.service.d root/usr traces
            for name in bin lib lib64 sbin; do ln -s usr/$name root/$name; done
            cp /etc/os-release /etc/passwd /etc/group root/etc; cp {} {units}",
            project_path("packaging/ucollect.service").display()
        ));
        // Nothing else of a boot is started. /usr is read-only, so the binary cannot be put where the unit has it.
        let unit = fs::read_to_string(format!("{units}/ucollect.service")).unwrap();
        fs::write(format!("{units}/ucollect.service"), unit.replace("/usr/bin/ucollect", "/opt/ucollect")).unwrap();
        let alone = "[Unit]\nDefaultDependencies=no\n";
        let extra = format!("{alone}Wants=shop.service\n[Service]\nStandardOutput=append:/var/lib/ucollect/.log\n");
        fs::write(format!("{units}/ucollect.service.d/test.conf"), extra).unwrap();
        let command = format!("{} {} 600", app.dotnet.display(), app.dll.display());
        let shop = format!("{alone}[Service]\nUser=nobody\nPrivateTmp=yes\nExecStart={command}\n");
        fs::write(format!("{units}/shop.service"), shop).unwrap();

        let cgroup = Cgroup::new("systemd");
        let boot = format!(
            "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 exec systemd-nspawn -D root --register=no --keep-unit --private-network \
                --capability=all --system-call-filter='bpf perf_event_open' --console=pipe --bind-ro=/usr \
                --bind-ro={} --bind-ro={}:/opt/ucollect --bind=$PWD/traces:/var/lib/ucollect -b -- --unit=ucollect.service",
            cache().display(),
            ucollect_path().display(),
        );
        let machine = Process::spawn(machine_in(&cgroup, &boot));
        let log = || fs::read_to_string("traces/.log").unwrap_or_default();
        let systemctl = |words: &str| sh(&format!("nsenter -t {} -m -p systemctl {words}", machine.child_pid()));
        for runs in 1..=2 {
            wait_until("the unit records", || log().matches("Recording").count() == runs);
            wait_until("the service is in the newest file", || {
                let newest = files_in("traces").pop().unwrap();
                run(ucollect(args!["report", newest, "cpu"])).stdout.contains("Pricing.Discount")
            });
            systemctl(if runs == 1 { "restart ucollect" } else { "stop ucollect" });
        }
        assert_eq!(systemctl("show ucollect --value -p Result"), "success\n");
        assert_nothing_lacked(&log());
        let files = files_in("traces");
        assert_eq!(files.len(), 2, "a restart must keep what was recorded before it");
        for trace in Trace::read_all(&files) {
            assert_within("named samples", trace.all_samples().through(&WHOLE_AND_NAMED).len(), 1..);
        }
        systemctl("stop shop");
    });
}

#[test]
fn the_image_records_another_container_under_podman_with_the_daemonsets_capabilities() {
    isolated(|| {
        let app = managed("Shop", 10);
        run(cmd!["strip", "-o", "binary", ucollect_path()]).success();
        run(cmd![project_path("scripts/package"), "--binary", "binary", "--output", "dist"]).success();
        // No registry is asked. This busybox also has the libraries of .NET, and of a ucollect that is not static.
        let runtime = app.dotnet.with_file_name("shared/Microsoft.NETCore.App");
        sh(&format!(
            "mkdir -p base/bin base/tmp traces; cp /bin/busybox base/bin; ln -s busybox base/bin/sh; ln -s busybox base/bin/ln
            cp --parents $(ldd binary {}/*/libcoreclr.so | grep -oP '\\s\\K/lib\\S*' | sort -u) base; tar -C base -cf base.tar .",
            runtime.display()
        ));

        let capabilities = capabilities_in("daemonset.yaml").join(",");
        let (cache, dotnet, dll) = (cache(), app.dotnet.display(), app.dll.display());
        let script = format!(
            "podman() {{ command podman --root $PWD/storage --storage-driver vfs --runtime runc --cgroup-manager cgroupfs \
                --events-backend none \"$@\"; }}
            mount -t tmpfs none /var/lib; mount -t tmpfs none /dev/shm
            mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing
            podman import base.tar busybox
            podman build --pull=never --isolation=chroot -t ucollect -f {containerfile} dist
            podman run --pids-limit=0 -d --name shop --network=none -v {cache}:{cache}:ro busybox {dotnet} {dll} 600 > container-id
            until podman logs shop | grep -q ready; do sleep 0.1; done
            podman run --pids-limit=0 --rm --pid=host --network=none --read-only --security-opt no-new-privileges \
                --security-opt seccomp=unconfined --cap-drop=ALL --cap-add={capabilities} \
                -v /sys/kernel/tracing:/sys/kernel/tracing -v $PWD/traces:/traces ucollect --all --duration 2s -o /traces/out.nettrace
            podman rm --force --time 0 shop",
            containerfile = project_path("packaging/Containerfile").display(),
            cache = cache.display(),
        );
        let cgroup = Cgroup::new("podman");
        let said = run(machine_in(&cgroup, &script)).expect_status(0).stderr;
        assert_nothing_lacked(&said);

        let trace = Trace::read("traces/out.nettrace");
        let named = trace.all_samples().through(&WHOLE_AND_NAMED);
        assert_within("named samples of the other container", named.len(), 20..);
        let summary = run(ucollect(["report", "traces/out.nettrace", "--json"])).success();
        assert_contains(&summary, &fs::read_to_string("container-id").unwrap()[..12]);
    });
}

#[test]
fn the_manifests_fit_the_schema_of_kubernetes() {
    let folder = tempfile::tempdir().unwrap();
    let validate = |file: &Path| run(cmd![cache().join("kubernetes-validate"), "--strict", file]);
    for name in ["daemonset.yaml", "debug-pod.yaml"] {
        let manifest = project_path("packaging").join(name);
        assert_contains(&validate(&manifest).success(), "passed for resource");

        let misspelt = folder.path().join(name);
        fs::write(&misspelt, fs::read_to_string(&manifest).unwrap().replace("hostPID", "hostPid")).unwrap();
        assert_ne!(validate(&misspelt).status, 0);
    }
    assert_eq!(capabilities_in("daemonset.yaml"), capabilities_in("debug-pod.yaml"));
}
