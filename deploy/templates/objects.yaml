{{- /* The objects are those in manifests/, which `nodescope install` also applies. This only puts the values in. */ -}}
{{- $values := .Values -}}
{{- if eq .Release.Namespace "nodescope" -}}
  {{- fail "the chart makes namespace nodescope, so keep the release in another: add --namespace kube-system" -}}
{{- end -}}
{{- range $path, $_ := .Files.Glob "manifests/*.yaml" -}}
{{- range $document := regexSplit "(?m)^---$" ($.Files.Get $path) -1 -}}
{{- $object := fromYaml $document -}}
{{- if eq $object.kind "DaemonSet" -}}
  {{- $pod := $object.spec.template.spec -}}
  {{- $agent := first $pod.containers -}}
  {{- $flags := $agent.args -}}
  {{- range $values.disable }}{{ $flags = append $flags (print "--disable=" .) }}{{ end -}}
  {{- range $name, $limit := $values.limits -}}
    {{- if $limit }}{{ $flags = append $flags (printf "--%s=%d" (kebabcase $name) (int $limit)) }}{{ end -}}
  {{- end -}}
  {{- /* `helm upgrade --reuse-values` from an older chart has no such value. */ -}}
  {{- $history := $values.history | default dict -}}
  {{- if eq (toString $history.enabled) "false" }}{{ $flags = append $flags "--no-history" }}{{ end -}}
  {{- range $name, $value := pick $history "size" "interval" "folder" -}}
    {{- if $value }}{{ $flags = append $flags (printf "--history-%s=%v" $name (ternary (int64 $value) $value (kindIs "float64" $value))) }}{{ end -}}
  {{- end -}}
  {{- with int $values.metricsPort -}}
    {{- $flags = append $flags (printf "--metrics-port=%d" .) -}}
    {{- $_ := set $agent "ports" (append $agent.ports (dict "name" "metrics" "containerPort" .)) -}}
  {{- end -}}
  {{- $_ := set $agent "args" (concat $flags $values.agentFlags) -}}
  {{- $_ := set $agent "image" (required "no image is published, so build one and add --set image=REF" $values.image) -}}
  {{- if not (kindIs "invalid" $values.resources) }}{{ $_ := set $agent "resources" $values.resources }}{{ end -}}
  {{- range $field, $value := pick $values "tolerations" "priorityClassName" -}}
    {{- if not (kindIs "invalid" $value) }}{{ $_ := set $pod $field $value }}{{ end -}}
  {{- end -}}
  {{- range $values.imagePullSecrets -}}
    {{- $_ := set $pod "imagePullSecrets" (append ($pod.imagePullSecrets | default list) (dict "name" .)) -}}
  {{- end -}}
{{- end -}}
{{- /* `nodescope debug` may have made its namespace already, and Helm refuses an object that is not the release's. */ -}}
{{- $isForeign := false -}}
{{- if eq $object.metadata.name "nodescope-debug" -}}
  {{- with lookup "v1" "Namespace" "" "nodescope-debug" -}}
    {{- $isForeign = ne (dig "metadata" "annotations" "meta.helm.sh/release-name" "" .) $.Release.Name -}}
  {{- end -}}
{{- end -}}
{{- if not $isForeign }}
---
{{ toYaml $object }}
{{- end -}}
{{- end -}}
{{- end -}}
