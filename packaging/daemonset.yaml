# Records every Kubernetes node all the time. It pushes profiles, and keeps each node's last 30 minutes on that node.
# It fits Kubernetes' schema, but is untested on a cluster. See docs/fleets.md.
#
#   kubectl create secret generic ucollect --from-literal=headers='Authorization=Bearer%20TOKEN'   # if needed
#   kubectl apply -f daemonset.yaml
#
# The namespace has to admit privileged pods, since these share their node's processes.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ucollect
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: ucollect }
  template:
    metadata:
      labels: { app.kubernetes.io/name: ucollect }
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector: { kubernetes.io/os: linux }
      tolerations:
        - operator: Exists
      containers:
        - name: ucollect
          image: REGISTRY/ucollect # Built from packaging/Containerfile.
          args:
            - --all
            - --frequency=19
            - --profile=cpu-sampling,gc-collect
            - --push=otlp=http://COLLECTOR:4318
            # The pod's own host name is not its node's. For Pyroscope, the key is `host`.
            - --label=host.name=$(NODE_NAME)
            - --rotate=1m
            - --keep=30
            - --max-size=64MiB
            - --output=/traces/flight.nettrace
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - name: OTEL_EXPORTER_OTLP_HEADERS
              valueFrom:
                secretKeyRef: { name: ucollect, key: headers, optional: true }
          # No CPU limit: a throttled collector loses samples.
          resources:
            requests: { cpu: 20m, memory: 96Mi }
            limits: { memory: 256Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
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
            - { name: certificates, mountPath: /etc/ssl/certs, readOnly: true }
      volumes:
        - name: traces
          hostPath: { path: /var/lib/ucollect, type: DirectoryOrCreate }
        - name: tracefs
          hostPath: { path: /sys/kernel/tracing }
        - name: certificates
          hostPath: { path: /etc/ssl/certs }
