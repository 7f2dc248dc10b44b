{{- /* The same bindings, under the same names, as `nodescope install --allow-group` makes. */ -}}
{{- range $group := .Values.allowGroups -}}
{{- range $kind, $role := dict "ClusterRole" "nodescope-handshake" "Role" "nodescope-reach" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: nodescope-group-{{ regexReplaceAll "[^a-z0-9]" (lower $group) "" | trunc 40 }}-{{ sha256sum $group | trunc 8 }}
  {{- if eq $kind "Role" }}
  namespace: nodescope
  {{- end }}
  labels: {app.kubernetes.io/part-of: nodescope}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role }}}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ toJson $group }}}
{{- end -}}
{{- end -}}
