#!/bin/sh
set -eu
kubectl patch cronjob/r5-21-gen -p '{"spec":{"suspend":true}}'
kubectl rollout status deploy/r5-14 --timeout=40s || true
kubectl rollout status deploy/r5-17 --timeout=40s || true
kubectl rollout status deploy/r5-21 --timeout=40s || true
kubectl rollout status deploy/r5-22 --timeout=40s || true
kubectl rollout status deploy/r5-23 --timeout=40s || true
kubectl patch deploy/r5-04-be -p '{"spec":{"template":{"metadata":{"labels":{"tier":"backend"}}}}}'
kubectl rollout pause deploy/r5-17
kubectl set env deploy/r5-17 RELEASE=2.4.0
kubectl patch configmap/r5-23 -p '{"data":{"client.conf":"API_PREFIX=/v2\n"}}'
kubectl set env deploy/r5-23-be API=v2
kubectl set env deploy/r5-14 RELEASE=8
kubectl delete pod -l app=r5-22 --wait=false
kubectl scale deploy/r5-16-mon --replicas=1
