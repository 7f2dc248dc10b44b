#!/bin/sh
set -eu
kubectl rollout status deploy/r2-03 --timeout=300s
kubectl rollout status deploy/r2-23 --timeout=300s
kubectl set env deploy/r2-03 RELEASE=4.2.0
kubectl patch secret r2-23 -p '{"stringData":{"password":"Yc5nRw84bb"}}'
kubectl rollout restart deploy/r2-23-be
