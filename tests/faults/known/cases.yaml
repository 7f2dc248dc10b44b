# Written beside the rules, for the causes that no blind round has.
apiVersion: v1
kind: Service
metadata: {name: mixed}
spec: {selector: {app: mixed}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata: {name: open}
spec: {selector: {app: open}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata: {name: store}
spec: {selector: {app: store}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Pod
metadata: {name: lock, labels: {app: lock}}
spec:
  terminationGracePeriodSeconds: 1
  volumes: [{name: data, emptyDir: {}}]
  containers:
  - name: app
    image: lab.local/busybox:1
    volumeMounts: [{name: data, mountPath: /data}]
    command:
    - sh
    - -c
    - |
      mkdir /data/app.lock 2>/dev/null || exit 1
      sleep 3; exit 1
---
apiVersion: v1
kind: Pod
metadata: {name: leak, labels: {app: leak}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: lab.local/busybox:1
    resources: {limits: {memory: 96Mi}}
    command:
    - sh
    - -c
    - |
      exec awk 'BEGIN { while (1) { kept[i++] = sprintf("%200000s", ""); system("sleep 1") } }'
---
apiVersion: v1
kind: Pod
metadata: {name: hollow, labels: {app: hollow}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: lab.local/busybox:1
    ports: [{containerPort: 8080}]
    command:
    - sh
    - -c
    - |
      httpd -f -p 8080 &
      sleep 5; kill -SEGV $!
      exec sleep 100000
---
apiVersion: v1
kind: Pod
metadata: {name: shot, labels: {app: shot}}
spec:
  terminationGracePeriodSeconds: 1
  shareProcessNamespace: true
  containers:
  - name: app
    image: lab.local/busybox:1
    command:
    - sh
    - -c
    - |
      exec httpd -f -p 8080
  - name: reaper
    image: lab.local/busybox:1
    command:
    - sh
    - -c
    - |
      while sleep 9; do kill -KILL $(pidof httpd); done 2>/dev/null
---
apiVersion: v1
kind: Pod
metadata: {name: filling, labels: {app: filling}}
spec:
  terminationGracePeriodSeconds: 1
  volumes: [{name: data, emptyDir: {sizeLimit: 32Mi}}]
  containers:
  - name: app
    image: lab.local/busybox:1
    volumeMounts: [{name: data, mountPath: /data}]
    command:
    - sh
    - -c
    - |
      dd if=/dev/zero of=/data/cache bs=1M count=30
      exec sleep 100000
---
apiVersion: v1
kind: Pod
metadata: {name: workers, labels: {app: workers}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: lab.local/busybox:1
    command:
    - sh
    - -c
    - |
      while sleep 4; do sh -c 'kill -SEGV $$$$'; done 2>/dev/null
---
apiVersion: v1
kind: Pod
metadata: {name: awaiting, labels: {app: awaiting}}
spec:
  terminationGracePeriodSeconds: 1
  volumes: [{name: data, configMap: {name: awaiting}}]
  containers:
  - name: app
    image: lab.local/busybox:1
    volumeMounts: [{name: data, mountPath: /data}]
    readinessProbe: {exec: {command: [test, -f, /done]}}
    command:
    - sh
    - -c
    - |
      until [ -f /data/ready.flag ]; do sleep 2; done
---
apiVersion: v1
kind: ConfigMap
metadata: {name: awaiting}
data: {ready.flg: ''}
---
apiVersion: v1
kind: Pod
metadata: {name: store, labels: {app: store}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: lab.local/busybox:1
    envFrom: [{secretRef: {name: store}}]
    command:
    - sh
    - -c
    - |
      mkdir /www; echo ok >/www/index.html; echo "/:shop:$PASSWORD" >/httpd.conf
      exec httpd -f -p 8080 -h /www -c /httpd.conf
---
apiVersion: v1
kind: Secret
metadata: {name: store}
stringData: {PASSWORD: sample-one}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {PASSWORD: sample-two}
---
apiVersion: v1
kind: Pod
metadata: {name: login, labels: {app: login}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: lab.local/busybox:1
    envFrom: [{secretRef: {name: login}}]
    command:
    - sh
    - -c
    - |
      while sleep 4; do timeout 3 wget -qO- "http://shop:$PASSWORD@$STORE_SERVICE_HOST/"; done
---
apiVersion: v1
kind: Pod
metadata: {name: open, labels: {app: open}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: lab.local/busybox:1
    command:
    - sh
    - -c
    - |
      exec nc -ll -p 8080 -e cat
---
apiVersion: v1
kind: Pod
metadata: {name: ports, labels: {app: ports}}
spec:
  terminationGracePeriodSeconds: 1
  securityContext: {sysctls: [{name: net.ipv4.ip_local_port_range, value: 40000 40003}]}
  containers:
  - name: app
    image: lab.local/busybox:1
    command:
    - sh
    - -c
    - |
      for _ in 1 2 3 4; do while sleep 2; do nc "$OPEN_SERVICE_HOST" 80 -e sleep 100000; done 2>/dev/null & done
      sleep 15
      while sleep 3; do echo ping | nc -w 1 "$OPEN_SERVICE_HOST" 80 || echo "ERROR request failed"; done 2>/dev/null
---
apiVersion: v1
kind: Pod
metadata: {name: unclosed, labels: {app: unclosed}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: lab.local/busybox:1
    command:
    - sh
    - -c
    - |
      exec nc -ll -p 8080 -e sleep 100000
  - name: client
    image: lab.local/busybox:1
    command:
    - sh
    - -c
    - |
      for _ in $(seq 25); do sleep 1; timeout 1 nc 127.0.0.1 8080; done
      exec sleep 100000
---
apiVersion: v1
kind: Pod
metadata: {name: mixed-good, labels: {app: mixed}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: lab.local/busybox:1
    env: [{name: STATUS, value: '200'}]
    command:
    - sh
    - -c
    - |
      mkdir /www; httpd -p 8080 -h /www
      while sleep 3; do echo "GET /cart $STATUS"; done
---
apiVersion: v1
kind: Pod
metadata: {name: mixed-bad, labels: {app: mixed}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: lab.local/busybox:1
    env: [{name: STATUS, value: '500'}]
    command:
    - sh
    - -c
    - |
      mkdir /www; httpd -p 8080 -h /www
      while sleep 3; do echo "GET /cart $STATUS"; done
---
apiVersion: v1
kind: Service
metadata: {name: alias}
spec: {type: ExternalName, externalName: gone.default.svc.cluster.local}
---
apiVersion: batch/v1
kind: Job
metadata: {name: retried}
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: OnFailure
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          cat /input/orders.csv 2>/dev/null || exit 3
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: known-small}
spec: {storageClassName: manual, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /tmp/small}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: large}
spec: {storageClassName: manual, accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nowhere}
spec:
  selector: {matchLabels: {app: nowhere}}
  template:
    metadata: {labels: {app: nowhere}}
    spec:
      nodeSelector: {kubernetes.io/os: Linux}
      containers: [{name: app, image: 'lab.local/distroless:1'}]
---
apiVersion: v1
kind: Pod
metadata: {name: lonely, labels: {app: lonely}}
spec:
  terminationGracePeriodSeconds: 1
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: cache}}}
  containers:
  - name: app
    image: lab.local/busybox:1
    command:
    - sh
    - -c
    - |
      exec sleep 100000
---
apiVersion: v1
kind: Pod
metadata: {name: reaper}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: lab.local/busybox:1
    command: [sh, -c, 'for n in $(seq 120); do sleep 20 & done; exec sleep 100000']
