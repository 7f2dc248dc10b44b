#!/bin/sh
set -eu
kubectl set env deploy/r6-03 CART_ADDR-
kubectl patch secret r6-04-db -p '{"stringData":{"users":"backup:h8w2ce:read\n"}}'
kubectl patch configmap r6-06 -p '{"data":{"app.conf":"listen=8080\ncache_ttl=120\n"}}'
kubectl delete pod -l app=r6-06 --wait=false
kubectl patch secret r6-08-db -p '{"stringData":{"users":"backup:h8w2ce:read\nrate:m2vx77ab:read\n"}}'
kubectl patch configmap r6-09-cfg -p '{"data":{"flags":"newRanking=on\ncatalogV2Reads=on\nbannerTest=off\n"}}'
kubectl patch deploy r6-12 -p '{"spec":{"template":{"spec":{"initContainers":[{"name":"setup","image":"lab.local/busybox:1","command":["sh","-c","until [ -f /tmp/schema.done ]; do sleep 5; done"],"resources":{"limits":{"memory":"32Mi"}}}]}}}}'
kubectl set image deploy/r6-15-api deploy/r6-15-be app=lab.local/distroless:1
kubectl scale deploy/r6-17-a --replicas=0
kubectl patch configmap r6-23-kv -p '{"data":{"kv.conf":"port 6379\nmaxmemory 16mb\nrequirepass z81nd0pe\n"}}'
kubectl set env deploy/r6-24-be BG_WORKERS=16
# Touching a pod makes the kubelet refresh its mounted files at once.
kubectl annotate pod -l 'app in (r6-04-db,r6-08-db,r6-09-be,r6-23-kv)' --overwrite sync=1
