# shellcheck shell=dash
# The main job, on a stock kernel. `tests/e2e/stock_kernel.rs` lays out the programs, and judges what this leaves in out/.
set -eu
export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 AZURE_MCP_COLLECT_TELEMETRY=false

# Waits for a process to print a line, and fails if it ends without.
wait_for() { # PID FILE TEXT
    until grep -qs "^$3" "$2"; do
        kill -0 "$1" || { cat "$2" && return 1; }
        sleep 0.2
    done
}

start() { # COMMAND...
    : >workload.log
    "$@" >>workload.log 2>&1 &
    workload=$!
    wait_for "$workload" workload.log ready
}

cpu_ticks() {
    awk '{ print $14 + $15 }' "/proc/$workload/stat"
}

# Records the workload while it uses this much CPU time.
record() { # NAME SECONDS OPTION...
    local name="$1" seconds="$2" recorder end
    shift 2
    echo "$workload" >"out/$name.pid"
    ./ucollect -p "$workload" -o "out/$name.nettrace" "$@" 2>"out/$name.log" &
    recorder=$!
    wait_for "$recorder" "out/$name.log" Recording
    touch go
    end=$(($(cpu_ticks) + 100 * seconds))
    while [ "$(cpu_ticks)" -lt "$end" ]; do sleep 0.5; done
    kill "$recorder"
    wait "$recorder"
    rm go
}

./ucollect check --json >out/check.json

start ./exact
record bpf 6 --sampler bpf --frequency 499
record perf 3 --sampler perf --frequency 99
kill "$workload"

start ./signals
record signals 3 --frequency 499
kill "$workload"

start ./ping_pong 5000000
record waits 2 --profile thread-time --perf-events syscalls:sys_enter_clock_nanosleep
kill "$workload"

start ./Exact ./libinterop.so
record managed 15 --frequency 199
kill "$workload"

# Some kernels tell of an exit before they free the process's memory, and of its status only after.
mkdir -p /tmp/cgroup
mount -t cgroup2 none /tmp/cgroup
echo +memory >/tmp/cgroup/cgroup.subtree_control
mkdir /tmp/cgroup/small
echo 100M >/tmp/cgroup/small/memory.max
for ending in fault status oom; do
    start ./large_exit "$ending"
    if [ "$ending" = oom ]; then echo "$workload" >/tmp/cgroup/small/cgroup.procs; fi
    ./ucollect -p "$workload" --frequency 19 -o "out/$ending.nettrace" 2>"out/$ending.log" &
    wait_for $! "out/$ending.log" Recording
    touch go
    wait $!
    rm go
done

if [ -e azmcp ]; then
    ./ucollect --frequency 99 -o out/azmcp.nettrace -- ./azmcp --version >out/azmcp.log 2>&1
fi
