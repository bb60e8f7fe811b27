# Records one Kubernetes node for 30 seconds, then waits an hour for the trace to be fetched.
# It fits Kubernetes' schema, but is untested on a cluster. See docs/fleets.md.
#
#   kubectl apply -f debug-pod.yaml
#   kubectl logs -f ucollect
#   kubectl cp ucollect:/traces/node.nettrace node.nettrace
#   kubectl delete pod ucollect
#
# The namespace has to admit privileged pods, since this one shares the node's processes.
apiVersion: v1
kind: Pod
metadata:
  name: ucollect
spec:
  nodeName: NODE # The node to record.
  hostPID: true
  restartPolicy: Never
  automountServiceAccountToken: false
  tolerations:
    - operator: Exists
  containers:
    - name: ucollect
      image: REGISTRY/ucollect # Built from packaging/Containerfile.
      command: [sh, -c, "ucollect --all --duration 30s -o /traces/node.nettrace && sleep 3600"]
      securityContext:
        readOnlyRootFilesystem: true
        # The default AppArmor profile forbids reading processes that run under another.
        appArmorProfile: { type: Unconfined }
        # CRI-O's default allows bpf and perf_event_open only with SYS_ADMIN.
        seccompProfile: { type: Unconfined }
        capabilities:
          drop: [ALL]
          add: [PERFMON, BPF, SYS_PTRACE, DAC_OVERRIDE, CHECKPOINT_RESTORE, SYSLOG, IPC_LOCK]
      volumeMounts:
        - { name: traces, mountPath: /traces }
        - { name: tracefs, mountPath: /sys/kernel/tracing }
  volumes:
    - name: traces
      emptyDir: {}
    - name: tracefs
      hostPath: { path: /sys/kernel/tracing }
