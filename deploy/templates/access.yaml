{{- /* The same bindings, under the same names, as `nodescope install` makes for --allow-group, --allow-user and --namespace-access. */ -}}
{{- define "nodescope.binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if .namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ .prefix }}-{{ lower .kind }}-{{ regexReplaceAll "[^a-z0-9]" (lower .name) "" | trunc 40 }}-{{ sha256sum .name | trunc 8 }}
  {{- with .namespace }}
  namespace: {{ toJson . }}
  {{- end }}
  labels: {app.kubernetes.io/part-of: nodescope}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .roleKind | default "ClusterRole" }}, name: {{ .role }}}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ toJson .name }}}
{{- end -}}

{{- range $kind, $names := dict "Group" .Values.allowGroups "User" .Values.allowUsers -}}
{{- range $name := $names -}}
  {{- $subject := dict "kind" $kind "name" $name -}}
  {{- include "nodescope.binding" (merge (dict "prefix" "nodescope" "role" "nodescope-handshake") $subject) -}}
  {{- include "nodescope.binding" (merge (dict "prefix" "nodescope" "role" "nodescope-reach" "roleKind" "Role" "namespace" "nodescope") $subject) -}}
  {{- range $namespace := $.Values.namespaceAccess -}}
  {{- range $word, $role := dict "inspect" "nodescope-inspect" "capture" "nodescope-capture" "exec" "nodescope-exec" "view" "view" -}}
    {{- include "nodescope.binding" (merge (dict "prefix" (print "nodescope-" $word) "role" $role "namespace" $namespace) $subject) -}}
  {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}
