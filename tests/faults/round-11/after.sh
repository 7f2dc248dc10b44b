#!/bin/sh
set -eu
kubectl patch configmap r11-07-db-conf --type merge -p '{"data":{"db.conf":"max_connections=100\nread_only=on\n"}}'
for d in r11-05-agent r11-09-cache r11-06 r11-17-api r11-22; do
  kubectl rollout status "deploy/$d" --timeout=300s
done
kubectl scale deploy/r11-05 deploy/r11-09 --replicas=1
kubectl delete service r11-06-api
kubectl scale deploy/r11-11-db --replicas=0
kubectl patch deploy r11-22 -p '{"spec":{"template":{"spec":{"initContainers":[{"name":"prepare","image":"lab.local/busybox:1","command":["sh","-c","echo preparing assets; while :; do sleep 3600; done"],"resources":{"requests":{"cpu":"5m"}}}]}}}}'
kubectl exec -i deploy/r11-17-api -- sh <<'END'
echo 'sleep 3; while :; do :; done' > /tmp/task.sh
for i in $(seq 24); do setsid sh /tmp/task.sh </dev/null >/dev/null 2>&1 & done
END
kubectl annotate pod -l app=r11-07-db --overwrite example.com/synced=1
