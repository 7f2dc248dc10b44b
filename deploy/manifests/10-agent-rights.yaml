# What the agent may ask of the API server. Nothing here reads a pod or a Secret, or reaches another node.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodescope-agent
  namespace: nodescope
  labels: {app.kubernetes.io/part-of: nodescope}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodescope-agent
  labels: {app.kubernetes.io/part-of: nodescope}
rules:
  # To ask whether a caller may do what they ask.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # To note shells and captures on their target. Every kubelet has this right already.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To learn the API server's own addresses, for when kube-proxy or the CNI is broken.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodescope-agent
  labels: {app.kubernetes.io/part-of: nodescope}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodescope-agent}
subjects:
  - {kind: ServiceAccount, name: nodescope-agent, namespace: nodescope}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodescope-agent-handshake
  labels: {app.kubernetes.io/part-of: nodescope}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodescope-handshake}
subjects:
  - {kind: ServiceAccount, name: nodescope-agent, namespace: nodescope}
