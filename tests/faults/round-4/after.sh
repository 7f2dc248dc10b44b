#!/bin/sh
set -eu

kubectl delete pvc r4-04-data --wait=false

kubectl delete priorityclass r4-06
sleep 2
kubectl scale deploy/r4-06 --replicas=3

kubectl rollout restart deploy/r4-12

kubectl delete pvc r4-13-data --timeout=300s
kubectl create -f - <<'END'
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r4-13-data
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: 16Mi
  storageClassName: ''
  volumeName: r4-13-pv
END
kubectl scale deploy/r4-13 --replicas=1

kubectl delete svc r4-18-be
kubectl create -f - <<'END'
apiVersion: v1
kind: Service
metadata:
  name: r4-18-be
spec:
  ports:
  - name: http
    port: 80
    targetPort: 8080
  selector:
    app: r4-18-be
END

kubectl set env sts/r4-24 STORE_ENGINE=lsm

kubectl rollout status deploy/r4-08-be --timeout=300s
pid=$(kubectl exec deploy/r4-08-be -- cat /tmp/server.pid)
kubectl exec deploy/r4-08-be -- sh -c "kill -STOP $pid"
