# The three rights. A RoleBinding grants one namespace's pods; a ClusterRoleBinding grants nodes as well.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodescope-inspect
  labels: {app.kubernetes.io/part-of: nodescope}
rules:
  - {apiGroups: [nodescope.io], resources: [pods, nodes], verbs: [inspect]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodescope-capture
  labels: {app.kubernetes.io/part-of: nodescope}
rules:
  - {apiGroups: [nodescope.io], resources: [pods, nodes], verbs: [capture]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodescope-exec
  labels: {app.kubernetes.io/part-of: nodescope}
rules:
  - {apiGroups: [nodescope.io], resources: [pods, nodes], verbs: [exec]}
---
# The next two roles let a subject reach the agents, which by itself permits nothing.
# `nodescope install --allow-group GROUP` binds both.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodescope-handshake
  labels: {app.kubernetes.io/part-of: nodescope}
rules:
  # A POST has no name in its URL, so the empty name permits it. The policy below checks
  # with a name, and so can tell this rule from a right to create that comes from elsewhere.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    resourceNames: [""]
    verbs: [create]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [get]
  # Marks the subjects that the policy below applies to.
  - apiGroups: [nodescope.io]
    resources: [signers]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodescope-reach
  namespace: nodescope
  labels: {app.kubernetes.io/part-of: nodescope}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  # WebSockets need get, and from Kubernetes 1.35 create as well.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
# RBAC cannot limit the right to create CertificateSigningRequests to one signer. This does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodescope-signers
  labels: {app.kubernetes.io/part-of: nodescope}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [certificates.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [certificatesigningrequests]
  matchConditions:
    - name: another-signer
      expression: "!(object.spec.signerName in ['nodescope.io/caller', 'nodescope.io/agent'])"
  validations:
    - expression: >-
        !authorizer.group('nodescope.io').resource('signers').check('use').allowed() ||
        authorizer.group('certificates.k8s.io').resource('certificatesigningrequests')
        .name(object.metadata.name).check('create').allowed()
      reason: Forbidden
      message: the role nodescope-handshake permits requests to nodescope's own signers only
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodescope-signers
  labels: {app.kubernetes.io/part-of: nodescope}
spec:
  policyName: nodescope-signers
  validationActions: [Deny]
