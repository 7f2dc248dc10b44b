apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodescope-agent
  namespace: nodescope
  labels:
    app.kubernetes.io/name: nodescope-agent
    app.kubernetes.io/part-of: nodescope
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodescope-agent}
  # A rolling update would delete the agent of a sick node, where no new one can start.
  # `nodescope install` replaces the agents on Ready nodes instead.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodescope-agent
        app.kubernetes.io/part-of: nodescope
        sidecar.istio.io/inject: "false"
      annotations:
        linkerd.io/inject: disabled
    spec:
      # The automounted token outlives a dead kubelet. A custom projection would expire within the hour.
      serviceAccountName: nodescope-agent
      nodeSelector: {kubernetes.io/os: linux}
      # These nodes run no DaemonSet, and its pods would stay Pending there.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
      tolerations:
        - operator: Exists
      # Under disk or pid pressure the kubelet admits and keeps only critical pods.
      priorityClassName: system-node-critical
      # To list the node's processes, and to reach their namespaces through /proc.
      # There is no hostNetwork: forwarding to such a pod would open every loopback port of the node.
      hostPID: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      containers:
        - name: agent
          # `nodescope install --image REF` sets this. No image is published.
          image: nodescope-agent
          imagePullPolicy: IfNotPresent
          args: [serve, --host-root=/host]
          env:
            - {name: NODESCOPE_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODESCOPE_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: NODESCOPE_POD_IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}
            # After a burst, each small block in a thread's cache keeps a page of the heap resident.
            - {name: GLIBC_TUNABLES, value: glibc.malloc.tcache_count=1}
          ports:
            # The one port besides 443 that private GKE clusters open to their control plane.
            - {name: tunnel, containerPort: 10250}
          securityContext:
            # setns needs SYS_ADMIN and SYS_CHROOT, reading other users' /proc entries SYS_PTRACE, capture
            # NET_RAW and NET_ADMIN, and snoop BPF and PERFMON. A root shell on the node needs every other capability,
            # the node's devices, and freedom from seccomp, AppArmor and SELinux, which only `privileged` gives.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            # Shells run in cgroups of their own. The memory is for the buffers of 128 stalled sessions, and for
            # the 384 MiB of capture buffers on a kernel that charges those too.
            limits: {cpu: "2", memory: 1Gi}
          readinessProbe:
            tcpSocket: {port: tunnel}
            periodSeconds: 10
          # Over loopback, because a probe from the node would kill the agent whenever the CNI breaks.
          livenessProbe:
            exec: {command: [/usr/bin/nodescope-agent, ping]}
            periodSeconds: 60
            timeoutSeconds: 20
            failureThreshold: 5
          volumeMounts:
            # The root for `shell --chroot`. HostToContainer passes unmounts on, or other pods would stick in Terminating.
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
