#!/bin/sh
set -eu
kubectl rollout status deploy/r12-10 --timeout=60s || true
kubectl set env deploy/r12-10 INDEX_SHARDS=1440
kubectl delete pvc r12-14 --wait=false
kubectl set image deploy/r12-20 app=lab.local/distroles:1
