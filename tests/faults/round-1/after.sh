#!/bin/sh
set -eu
kubectl set env deploy/r1-04 RELEASE=42
kubectl patch ds/r1-13 --type=json -p '[{"op":"remove","path":"/spec/template/spec/nodeSelector"}]'
kubectl patch secret r1-12 -p '{"stringData":{"password":"sample-two"}}'
kubectl rollout restart deploy/r1-12-be
