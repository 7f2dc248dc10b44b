#!/bin/sh
set -eu
ns=$(kubectl get deploy r13-11 -o jsonpath='{.metadata.namespace}')

kubectl apply -f - <<END
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: r13-11-policy
webhooks:
- name: pods.policy.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  timeoutSeconds: 2
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: "$ns"}
  objectSelector:
    matchLabels: {app: r13-11}
  clientConfig:
    service: {name: r13-11-policy, namespace: "$ns", path: /validate}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
END

kubectl set env sts/r13-03 RELEASE=42
patch=$(cat <<'END'
{"spec": {"template": {"spec": {"containers": [{"name": "app", "command": ["sh", "-c", "log() { echo \"$(date -u +%FT%TZ) $*\"; }\nmkdir -p /www/cgi-bin; echo ok > /www/healthz\ncat > /www/cgi-bin/quote <<'EOF'\n#!/bin/sh\nlog() { echo \"$(date -u +%FT%TZ) $*\" > /proc/1/fd/1; }\nreply() { printf 'HTTP/1.0 %s\\r\\nContent-Type: text/plain\\r\\n\\r\\n%s\\n' \"$1\" \"$2\"; }\ns=$(date +%s)\nsleep 8\nreply \"200 OK\" 4.90 > /www/.last\nlog \"INFO GET /quote 200 duration=$$(( $(date +%s) - s ))s\"\ncat /www/.last\nEOF\nchmod +x /www/cgi-bin/quote\nlog \"INFO listening on :8080\"\nexec httpd -f -p 8080 -h /www\n"]}]}}}}
END
)
kubectl patch deploy r13-04-calc -p "$patch"
kubectl patch configmap r13-06-config -p '{"data":{"settings.ini":"batch=50\nretries=3\n"}}'
kubectl rollout restart deploy/r13-06
kubectl delete configmap r13-16-config
kubectl delete pod -l app=r13-16 --wait=false
kubectl patch configmap r13-19-state -p '{"data":{"batch":"closed"}}'
kubectl patch deploy r13-21 -p '{"spec":{"template":{"spec":{"initContainers":[{"name":"index","env":[{"name":"SHARDS","value":"4096"}]}]}}}}'
kubectl patch deploy r13-25-geo -p '{"spec":{"template":{"spec":{"containers":[{"name":"geo","command":["/opt/bin/profile"]}]}}}}'
sleep 2
kubectl delete pod -l app=r13-11 --wait=false
