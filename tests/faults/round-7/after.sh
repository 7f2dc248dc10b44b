#!/bin/sh
set -eu
kubectl patch ingress r7-05 --type=json -p '[{"op":"replace","path":"/spec/rules/0/http/paths/0/backend/service/name","value":"r7-05-web"}]'
kubectl patch job r7-07 -p '{"spec":{"suspend":false}}'
kubectl scale sts r7-15 --replicas=2
kubectl delete svc r7-18-be --wait=false
kubectl scale deploy r7-21 --replicas=1
