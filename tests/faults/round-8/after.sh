#!/bin/sh
set -eu

kubectl patch role r8-02 --type=json -p '[{"op":"replace","path":"/rules/0/verbs","value":["get"]}]'
kubectl set resources deploy/r8-14 --limits=memory=24Mi
kubectl scale sts/r8-16 --replicas=1
kubectl set image deploy/r8-18-store app=lab.local/distroles:1
kubectl patch deploy r8-19-api --type=json -p '[{"op":"replace","path":"/spec/template/spec/volumes/0/configMap/name","value":"r8-19-api-v2"}]'
kubectl scale deploy/r8-20 --replicas=3
kubectl delete svc r8-22-cart
kubectl delete secret r8-23-keys
kubectl delete pod -l app=r8-23-auth --wait=false
kubectl patch cm r8-25-db-conf --type=merge -p '{"data":{"db.conf":"max_connections=50\nread_only=on\n"}}'
kubectl rollout restart deploy/r8-25-db

kubectl rollout status deploy/r8-03-api --timeout=300s
ip=$(kubectl get pod -l app=r8-03-api -o 'jsonpath={.items[0].status.podIP}')
kubectl patch endpointslice r8-03-1 --type=merge -p "{\"endpoints\":[{\"addresses\":[\"$ip\"],\"conditions\":{\"ready\":true}}]}"
