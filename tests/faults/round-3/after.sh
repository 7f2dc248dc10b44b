#!/bin/sh
set -eu
kubectl set env deploy/r3-01 RELEASE=2.8.0
kubectl patch job/r3-19 --type=merge -p '{"spec":{"suspend":false}}'
kubectl set image deploy/r3-17 prepare=lab.1ocal/busybox:1
kubectl patch secret/r3-14-s --type=merge -p '{"stringData":{"token":"sample-e97b"}}'
kubectl rollout restart deploy/r3-14-be
kubectl scale deploy/r3-03-st --replicas=0
