apiVersion: v1
kind: Namespace
metadata:
  name: nodescope
  labels:
    app.kubernetes.io/part-of: nodescope
    # The agent is privileged, which the baseline and restricted levels refuse.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
---
# GKE admits system-node-critical pods outside kube-system only under a quota for that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: nodescope-critical-pods
  namespace: nodescope
  labels: {app.kubernetes.io/part-of: nodescope}
spec:
  hard: {pods: "1M"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
