#!/bin/sh
set -eu

kubectl scale deploy/r9-05 --replicas=3
kubectl scale sts/r9-07 --replicas=2
kubectl patch deploy/r9-12 --type=json \
  -p '[{"op":"replace","path":"/spec/template/spec/volumes/0/persistentVolumeClaim/claimName","value":"r9-12-data-v2"}]'
kubectl delete configmap/r9-20-api
kubectl delete pod -l app=r9-20-api --wait=false
kubectl patch configmap/r9-22-db-conf --type=merge -p '{"data":{"roles":"admin admin root\nreports geo read\n"}}'
kubectl rollout restart deploy/r9-22-db
kubectl patch deploy/r9-23-api --type=json \
  -p '[{"op":"replace","path":"/spec/template/spec/volumes/0/configMap/name","value":"r9-23-api-v2"}]'

kubectl wait pvc/r9-14-archive --for=jsonpath='{.status.phase}'=Bound --timeout=300s
kubectl apply -f - <<END
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r9-14-data
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: r9-14
  volumeName: r9-14-vol
  resources:
    requests:
      storage: 1Gi
END
kubectl scale deploy/r9-14 --replicas=1

kubectl rollout status deploy/r9-25-api --timeout=300s
address=$(kubectl get pod -l app=r9-25-api -o jsonpath='{.items[0].status.podIP}')
kubectl apply -f - <<END
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: r9-25-api-1
  labels:
    kubernetes.io/service-name: r9-25-api
addressType: IPv4
ports:
- {name: main, port: 8080, protocol: TCP}
endpoints:
- addresses: ["$address"]
  conditions: {ready: true}
END
