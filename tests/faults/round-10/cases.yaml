apiVersion: v1
kind: Service
metadata:
  name: r10-01
spec:
  selector:
    app: r10-01
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-02-db
spec:
  selector:
    app: r10-02-db
  ports:
  - port: 3306
    targetPort: 3306
---
apiVersion: v1
kind: Service
metadata:
  name: r10-05-api
spec:
  selector:
    app: r10-05-api
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-07
spec:
  selector:
    app: r10-07
  ports:
  - port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-08
spec:
  selector:
    app: r10-08
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-10-api
spec:
  selector:
    app: r10-10-api
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-10-pay
spec:
  selector:
    app: r10-10-pay
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-12-api
spec:
  selector:
    app: r10-12-api
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-13
spec:
  selector:
    app: r10-13
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-14-gw
spec:
  selector:
    app: r10-14-gw
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-14-orders
spec:
  selector:
    app: r10-14-orders
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-14-catalog
spec:
  selector:
    app: r10-14-catalog
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-15-api
spec:
  selector:
    app: r10-15-api
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-16-api
spec:
  selector:
    app: r10-16-api
    tier: backend
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-18-db
spec:
  selector:
    app: r10-18-db
  ports:
  - port: 5432
    targetPort: 5432
---
apiVersion: v1
kind: Service
metadata:
  name: r10-19
spec:
  selector:
    app: r10-19
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-20-api
spec:
  selector:
    app: r10-20-api
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-21-api
spec:
  selector:
    app: r10-21-api
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-21-store
spec:
  selector:
    app: r10-21-store
  ports:
  - port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r10-22-db
spec:
  selector:
    app: r10-22-db
  ports:
  - port: 3306
    targetPort: 3306
---
apiVersion: v1
kind: Secret
metadata:
  name: r10-02
stringData:
  password: lab-k2Vd81
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r10-10-pay
data:
  flags: |
    expressCheckout=on
    ledgerV2=off
    receiptEmails=on
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r10-13
provisioner: kubernetes.io/no-provisioner
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r10-13
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  persistentVolumeReclaimPolicy: Retain
  storageClassName: r10-13
  hostPath:
    path: /var/lib/r10-13
    type: DirectoryOrCreate
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r10-14-gw
data:
  routes: |
    /catalog r10-14-catalog
    /orders r10-14-catalog
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r10-17
provisioner: kubernetes.io/no-provisioner
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r10-17
spec:
  capacity:
    storage: 2Gi
  accessModes:
  - ReadWriteOnce
  persistentVolumeReclaimPolicy: Retain
  storageClassName: r10-17
  hostPath:
    path: /var/lib/r10-17
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r10-17
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r10-17
  resources:
    requests:
      storage: 20Gi
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r10-18-db
data:
  init.sql: |
    CREATE TABLE orders (id serial PRIMARY KEY, created timestamptz DEFAULT now());
    ALTER SEQUENCE orders_id_seq RESTART WITH 2147483645;
---
apiVersion: v1
kind: Secret
metadata:
  name: r10-18
stringData:
  password: lab-p93Lmx
---
apiVersion: v1
kind: Secret
metadata:
  name: r10-22
stringData:
  password: lab-Tq71wz
---
apiVersion: v1
kind: Secret
metadata:
  name: r10-22-db
stringData:
  password: lab-Hn40cs
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r10-25
data:
  app.conf: |
    workers=2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-01
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-01
  template:
    metadata:
      labels:
        app: r10-01
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        envFrom:
        - configMapRef:
            name: r10-01-extra
            optional: true
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions:
              - key: disktype
                operator: In
                values:
                - nvme
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-02-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-02-db
  template:
    metadata:
      labels:
        app: r10-02-db
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r user pw query || exit 0
          if [ "$user" != "$DB_USER" ] || [ "$pw" != "$DB_PASSWORD" ]; then
            log "WARN Access denied for user '$user' (using password: YES)"; echo "ERROR 1045 (28000): Access denied for user '$user' (using password: YES)"
          else echo OK; fi
          END
          chmod +x /tmp/handle
          log INFO listening on :3306
          exec nc -ll -p 3306 -e /tmp/handle
        env:
        - name: DB_USER
          value: shop
        - name: DB_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r10-02
              key: password
        ports:
        - containerPort: 3306
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-02
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-02
  template:
    metadata:
      labels:
        app: r10-02
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          while :; do
            out=$(echo "$DB_USER $DB_PASSWORD INSERT INTO orders DEFAULT VALUES" | nc -w 3 "$DB_HOST" "$DB_PORT" 2>&1)
            case $out in
              OK*) log "INFO order stored"; touch /tmp/ready ;;
              *) log "ERROR could not store order: $out"; rm -f /tmp/ready ;;
            esac
            sleep 5
          done
        env:
        - name: DB_HOST
          value: $(R10_02_DB_SERVICE_HOST)
        - name: DB_PORT
          value: '3307'
        - name: DB_USER
          value: shop
        - name: DB_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r10-02
              key: password
        readinessProbe:
          exec:
            command:
            - test
            - -f
            - /tmp/ready
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-03
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-03
  template:
    metadata:
      labels:
        app: r10-03
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: registry.shop.invalid/shop/cart:2.4.1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-04
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-04
  template:
    metadata:
      labels:
        app: r10-04
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: '96'
            memory: 8Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-05-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-05-api
  template:
    metadata:
      labels:
        app: r10-05-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r method path _ || exit 0
          while read -r h && [ ${#h} -gt 1 ]; do :; done
          reply() { printf 'HTTP/1.0 %s\r\nContent-Length: %s\r\n\r\n%s' "$1" ${#2} "$2"; }
          reply '200 OK' '{"status":"ok"}'; log "INFO $method $path 200"
          END
          chmod +x /tmp/handle
          log INFO listening on :8080
          exec nc -ll -p 8080 -e /tmp/handle
      - name: agent
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          while :; do sleep 3600; done
        securityContext:
          capabilities:
            add:
            - NET_ADMIN
        volumeMounts:
        - name: tools
          mountPath: /host/usr
          readOnly: true
      volumes:
      - name: tools
        hostPath:
          path: /usr
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-05
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-05
  template:
    metadata:
      labels:
        app: r10-05
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          exec 2>/dev/null
          while :; do
            t0=$(date +%s)
            if out=$(timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then
              log "INFO GET $UPSTREAM_URL 200 in $(( $(date +%s) - t0 ))s"; touch /tmp/ready
            else
              [ "$out" != Terminated ] || out=
              log "ERROR GET $UPSTREAM_URL failed: ${out:-deadline exceeded}"; rm -f /tmp/ready
            fi
            sleep 3
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R10_05_API_SERVICE_HOST):8080/stock
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r10-06
spec:
  backoffLimit: 4
  template:
    metadata:
      labels:
        app: r10-06
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          if [ ! -f /work/checkpoint ]; then echo 500 > /work/checkpoint; log "ERROR batch 2 aborted: deadlock detected"; exit 1; fi
          log "INFO resuming at row $(cat /work/checkpoint)"; log "INFO import complete rows=1000"
        volumeMounts:
        - name: work
          mountPath: /work
      restartPolicy: OnFailure
      volumes:
      - name: work
        emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-07
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-07
  template:
    metadata:
      labels:
        app: r10-07
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 9090
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-08
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-08
  template:
    metadata:
      labels:
        app: r10-08
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            cpu: 50m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          seq 100000 160000 > /data/prices.db
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r method path _ || exit 0
          while read -r h && [ ${#h} -gt 1 ]; do :; done
          reply() { printf 'HTTP/1.0 %s\r\nContent-Length: %s\r\n\r\n%s' "$1" ${#2} "$2"; }
          t0=$(date +%s)
          for sku in $(seq 1 40); do price=$(dd if=/data/prices.db bs=64 2>/dev/null | tail -n 1); done
          reply '200 OK' "$price"; log "INFO $method $path 200 duration=$(( $(date +%s) - t0 ))s"
          END
          chmod +x /tmp/handle
          log INFO listening on :8080
          exec nc -ll -p 8080 -e /tmp/handle
        volumeMounts:
        - name: data
          mountPath: /data
      volumes:
      - name: data
        emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-08-web
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-08-web
  template:
    metadata:
      labels:
        app: r10-08-web
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          exec 2>/dev/null
          while :; do
            t0=$(date +%s)
            if out=$(timeout 60 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then
              log "INFO GET $UPSTREAM_URL 200 in $(( $(date +%s) - t0 ))s"; touch /tmp/ready
            else
              [ "$out" != Terminated ] || out=
              log "ERROR GET $UPSTREAM_URL failed: ${out:-deadline exceeded}"; rm -f /tmp/ready
            fi
            sleep 2
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R10_08_SERVICE_HOST):8080/prices
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-09
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-09
  template:
    metadata:
      labels:
        app: r10-09
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        livenessProbe:
          httpGet:
            path: /healthz
            port: 8081
          periodSeconds: 3
          timeoutSeconds: 3
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-10-pay
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-10-pay
  template:
    metadata:
      labels:
        app: r10-10-pay
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r method path _ || exit 0
          while read -r h && [ ${#h} -gt 1 ]; do :; done
          reply() { printf 'HTTP/1.0 %s\r\nContent-Length: %s\r\n\r\n%s' "$1" ${#2} "$2"; }
          if grep -q '^ledgerV2=on' /config/flags; then reply '500 Internal Server Error' 'charge failed'; log "ERROR $method $path 500 ledger.v2.post: operation not implemented"
          else reply '200 OK' charged; log "INFO $method $path 200"; fi
          END
          chmod +x /tmp/handle
          log INFO listening on :8080
          exec nc -ll -p 8080 -e /tmp/handle
        volumeMounts:
        - name: config
          mountPath: /config
      volumes:
      - name: config
        configMap:
          name: r10-10-pay
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-10-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-10-api
  template:
    metadata:
      labels:
        app: r10-10-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r method path _ || exit 0
          while read -r h && [ ${#h} -gt 1 ]; do :; done
          reply() { printf 'HTTP/1.0 %s\r\nContent-Length: %s\r\n\r\n%s' "$1" ${#2} "$2"; }
          if out=$(timeout 2 wget -q -O - "$BACKEND_URL$path" 2>&1); then reply '200 OK' "$out"; log "INFO $method $path 200"
          else reply '502 Bad Gateway' 'upstream error'; log "ERROR $method $path 502 upstream=$BACKEND_URL: $out"; fi
          END
          chmod +x /tmp/handle
          log INFO listening on :8080
          exec nc -ll -p 8080 -e /tmp/handle
        env:
        - name: BACKEND_URL
          value: http://$(R10_10_PAY_SERVICE_HOST):8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-10
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-10
  template:
    metadata:
      labels:
        app: r10-10
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          exec 2>/dev/null
          while :; do
            t0=$(date +%s)
            if out=$(timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then
              log "INFO GET $UPSTREAM_URL 200 in $(( $(date +%s) - t0 ))s"; touch /tmp/ready
            else
              [ "$out" != Terminated ] || out=
              log "ERROR GET $UPSTREAM_URL failed: ${out:-deadline exceeded}"; rm -f /tmp/ready
            fi
            sleep 5
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R10_10_API_SERVICE_HOST):8080/charge
        readinessProbe:
          exec:
            command:
            - test
            - -f
            - /tmp/ready
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-11
spec:
  replicas: 3
  selector:
    matchLabels:
      app: r10-11
  template:
    metadata:
      labels:
        app: r10-11
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels:
                app: r10-11
            topologyKey: kubernetes.io/hostname
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-12-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-12-api
  template:
    metadata:
      labels:
        app: r10-12-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            cpu: 50m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r method path _ || exit 0
          while read -r h && [ ${#h} -gt 1 ]; do :; done
          reply() { printf 'HTTP/1.0 %s\r\nContent-Length: %s\r\n\r\n%s' "$1" ${#2} "$2"; }
          t0=$(date +%s)
          for item in $(seq 1 40); do dd if=/dev/zero of=/data/journal bs=16 count=8192 conv=notrunc,fsync 2>/dev/null; done
          log "INFO $method $path 200 duration=$(( $(date +%s) - t0 ))s"; reply '200 OK' saved
          END
          chmod +x /tmp/handle
          log INFO listening on :8080
          exec nc -ll -p 8080 -e /tmp/handle
        volumeMounts:
        - name: data
          mountPath: /data
      volumes:
      - name: data
        emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-12
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-12
  template:
    metadata:
      labels:
        app: r10-12
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          exec 2>/dev/null
          while :; do
            t0=$(date +%s)
            if out=$(timeout 2 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then
              log "INFO GET $UPSTREAM_URL 200 in $(( $(date +%s) - t0 ))s"; touch /tmp/ready
            else
              [ "$out" != Terminated ] || out=
              log "ERROR GET $UPSTREAM_URL failed: ${out:-deadline exceeded}"; rm -f /tmp/ready
            fi
            sleep 25
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R10_12_API_SERVICE_HOST):8080/cart
        readinessProbe:
          exec:
            command:
            - test
            - -f
            - /tmp/ready
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 2
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: r10-13
spec:
  replicas: 1
  serviceName: r10-13
  selector:
    matchLabels:
      app: r10-13
  template:
    metadata:
      labels:
        app: r10-13
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r method path _ || exit 0
          while read -r h && [ ${#h} -gt 1 ]; do :; done
          reply() { printf 'HTTP/1.0 %s\r\nContent-Length: %s\r\n\r\n%s' "$1" ${#2} "$2"; }
          reply '200 OK' '{"status":"ok"}'; log "INFO $method $path 200"
          END
          chmod +x /tmp/handle
          log INFO listening on :8080
          exec nc -ll -p 8080 -e /tmp/handle
        volumeMounts:
        - name: data
          mountPath: /data
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      accessModes:
      - ReadWriteOnce
      storageClassName: r10-13
      resources:
        requests:
          storage: 1Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-14-orders
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-14-orders
  template:
    metadata:
      labels:
        app: r10-14-orders
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r method path _ || exit 0
          while read -r h && [ ${#h} -gt 1 ]; do :; done
          reply() { printf 'HTTP/1.0 %s\r\nContent-Length: %s\r\n\r\n%s' "$1" ${#2} "$2"; }
          case $path in /orders*) reply '200 OK' '[]'; log "INFO $method $path 200" ;; *) reply '404 Not Found' 'not found'; log "INFO $method $path 404" ;; esac
          END
          chmod +x /tmp/handle
          log INFO listening on :8080
          exec nc -ll -p 8080 -e /tmp/handle
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-14-catalog
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-14-catalog
  template:
    metadata:
      labels:
        app: r10-14-catalog
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r method path _ || exit 0
          while read -r h && [ ${#h} -gt 1 ]; do :; done
          reply() { printf 'HTTP/1.0 %s\r\nContent-Length: %s\r\n\r\n%s' "$1" ${#2} "$2"; }
          case $path in /catalog*) reply '200 OK' '[]'; log "INFO $method $path 200" ;; *) reply '404 Not Found' 'not found'; log "INFO $method $path 404" ;; esac
          END
          chmod +x /tmp/handle
          log INFO listening on :8080
          exec nc -ll -p 8080 -e /tmp/handle
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-14-gw
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-14-gw
  template:
    metadata:
      labels:
        app: r10-14-gw
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r method path _ || exit 0
          while read -r h && [ ${#h} -gt 1 ]; do :; done
          reply() { printf 'HTTP/1.0 %s\r\nContent-Length: %s\r\n\r\n%s' "$1" ${#2} "$2"; }
          up=$(awk -v p="$path" 'index(p, $1) == 1 { print $2; exit }' /config/routes)
          host=$(env | sed -n "s/^$(echo "$up" | tr a-z- A-Z_)_SERVICE_HOST=//p")
          if out=$(wget -q -O - "http://$host:8080$path" 2>&1); then status='200 OK'; else status=$(echo "$out" | sed -n 's,.*HTTP/1.. ,,p'); out=; fi
          reply "${status:=502 Bad Gateway}" "$out"; log "INFO $method $path ${status%% *} upstream=$host:8080"
          END
          chmod +x /tmp/handle
          log INFO listening on :8080
          exec nc -ll -p 8080 -e /tmp/handle
        volumeMounts:
        - name: config
          mountPath: /config
      volumes:
      - name: config
        configMap:
          name: r10-14-gw
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-14
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-14
  template:
    metadata:
      labels:
        app: r10-14
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          exec 2>/dev/null
          while :; do
            t0=$(date +%s)
            if out=$(timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then
              log "INFO GET $UPSTREAM_URL 200 in $(( $(date +%s) - t0 ))s"; touch /tmp/ready
            else
              [ "$out" != Terminated ] || out=
              log "ERROR GET $UPSTREAM_URL failed: ${out:-deadline exceeded}"; rm -f /tmp/ready
            fi
            sleep 5
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R10_14_GW_SERVICE_HOST):8080/orders/recent
        readinessProbe:
          exec:
            command:
            - test
            - -f
            - /tmp/ready
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-15-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-15-api
  template:
    metadata:
      labels:
        app: r10-15-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r method path _ || exit 0
          while read -r h && [ ${#h} -gt 1 ]; do :; done
          reply() { printf 'HTTP/1.0 %s\r\nContent-Length: %s\r\n\r\n%s' "$1" ${#2} "$2"; }
          reply '200 OK' '{"status":"ok"}'; log "INFO $method $path 200"
          END
          chmod +x /tmp/handle
          log INFO listening on :8080
          exec nc -ll -p 8080 -e /tmp/handle
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-15
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-15
  template:
    metadata:
      labels:
        app: r10-15
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          exec 2>/dev/null
          until timeout 2 wget -q -O /dev/null "$UPSTREAM_URL"; do sleep 3; done
          mkfifo /tmp/pool; exec 3<>/tmp/pool
          for i in $(seq "$POOL_SIZE"); do (while :; do nc "$API_HOST" 8080 <&3 2>/dev/null; sleep 2; done) & done
          log "INFO connection pool started size=$POOL_SIZE"
          while :; do
            t0=$(date +%s)
            if out=$(timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then
              log "INFO GET $UPSTREAM_URL 200 in $(( $(date +%s) - t0 ))s"; touch /tmp/ready
            else
              [ "$out" != Terminated ] || out=
              log "ERROR GET $UPSTREAM_URL failed: ${out:-deadline exceeded}"; rm -f /tmp/ready
            fi
            sleep 5
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R10_15_API_SERVICE_HOST):8080/rates
        - name: API_HOST
          value: $(R10_15_API_SERVICE_HOST)
        - name: POOL_SIZE
          value: '4'
        readinessProbe:
          exec:
            command:
            - test
            - -f
            - /tmp/ready
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 2
      securityContext:
        sysctls:
        - name: net.ipv4.ip_local_port_range
          value: 32768 32771
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-16-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-16-api
  template:
    metadata:
      labels:
        app: r10-16-api
        tier: api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-16
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-16
  template:
    metadata:
      labels:
        app: r10-16
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          exec 2>/dev/null
          while :; do
            t0=$(date +%s)
            if out=$(timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then
              log "INFO GET $UPSTREAM_URL 200 in $(( $(date +%s) - t0 ))s"; touch /tmp/ready
            else
              [ "$out" != Terminated ] || out=
              log "ERROR GET $UPSTREAM_URL failed: ${out:-deadline exceeded}"; rm -f /tmp/ready
            fi
            sleep 5
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R10_16_API_SERVICE_HOST):8080/healthz
        readinessProbe:
          exec:
            command:
            - test
            - -f
            - /tmp/ready
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-17
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-17
  template:
    metadata:
      labels:
        app: r10-17
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r method path _ || exit 0
          while read -r h && [ ${#h} -gt 1 ]; do :; done
          reply() { printf 'HTTP/1.0 %s\r\nContent-Length: %s\r\n\r\n%s' "$1" ${#2} "$2"; }
          reply '200 OK' '{"status":"ok"}'; log "INFO $method $path 200"
          END
          chmod +x /tmp/handle
          log INFO listening on :8080
          exec nc -ll -p 8080 -e /tmp/handle
        volumeMounts:
        - name: data
          mountPath: /data
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r10-17
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-18-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-18-db
  template:
    metadata:
      labels:
        app: r10-18-db
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          grep -o '[0-9]\{2,\}' /config/init.sql > /tmp/seq
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r user pw query || exit 0
          id=$(cat /tmp/seq)
          if [ "$id" -gt 2147483647 ]; then
            log 'ERROR:  integer out of range'; log "STATEMENT:  $query"; echo 'ERROR: integer out of range (SQLSTATE 22003)'
          else echo $((id + 1)) > /tmp/seq; log "LOG:  INSERT orders id=$id"; echo "OK $id"; fi
          END
          chmod +x /tmp/handle
          log INFO listening on :5432
          exec nc -ll -p 5432 -e /tmp/handle
        volumeMounts:
        - name: config
          mountPath: /config
      volumes:
      - name: config
        configMap:
          name: r10-18-db
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-18
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-18
  template:
    metadata:
      labels:
        app: r10-18
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          while :; do
            out=$(echo "$DB_USER $DB_PASSWORD INSERT INTO orders DEFAULT VALUES" | nc -w 3 "$DB_HOST" "$DB_PORT" 2>&1)
            case $out in
              OK*) log "INFO order stored"; touch /tmp/ready ;;
              *) log "ERROR could not store order: $out"; rm -f /tmp/ready ;;
            esac
            sleep 5
          done
        env:
        - name: DB_HOST
          value: $(R10_18_DB_SERVICE_HOST)
        - name: DB_PORT
          value: '5432'
        - name: DB_USER
          value: shop
        - name: DB_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r10-18
              key: password
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-19
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-19
  template:
    metadata:
      labels:
        app: r10-19
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; httpd -p 8080 -h /tmp/www
          i=0
          while :; do
            i=$((i + 1))
            log "INFO indexed id=$i source=edge-fra/billing message=\"ERROR dial tcp 192.0.2.17:5432: connection refused\""
            log "INFO flush ok batch=$i failed=0 timeouts=0"
            sleep 6
          done
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-20-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-20-api
  template:
    metadata:
      labels:
        app: r10-20-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; seq 100000 104000 > /tmp/www/catalog; log INFO listening on :8080; exec httpd -f -vv -p 8080 -h /tmp/www
      - name: agent
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          while :; do sleep 3600; done
        securityContext:
          capabilities:
            add:
            - NET_ADMIN
        volumeMounts:
        - name: tools
          mountPath: /host/usr
          readOnly: true
      volumes:
      - name: tools
        hostPath:
          path: /usr
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-20
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-20
  template:
    metadata:
      labels:
        app: r10-20
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          exec 2>/dev/null
          while :; do
            t0=$(date +%s)
            if out=$(timeout 2 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then
              log "INFO GET $UPSTREAM_URL 200 in $(( $(date +%s) - t0 ))s"; touch /tmp/ready
            else
              [ "$out" != Terminated ] || out=
              log "ERROR GET $UPSTREAM_URL failed: ${out:-deadline exceeded}"; rm -f /tmp/ready
            fi
            sleep 8
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R10_20_API_SERVICE_HOST):8080/catalog
        readinessProbe:
          exec:
            command:
            - test
            - -f
            - /tmp/ready
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-21-store
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-21-store
  template:
    metadata:
      labels:
        app: r10-21-store
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r method path _ || exit 0
          while read -r h && [ ${#h} -gt 1 ]; do :; done
          reply() { printf 'HTTP/1.0 %s\r\nContent-Length: %s\r\n\r\n%s' "$1" ${#2} "$2"; }
          reply '200 OK' '{"status":"ok"}'; log "INFO $method $path 200"
          END
          chmod +x /tmp/handle
          log INFO listening on :8080
          exec nc -ll -p 8080 -e /tmp/handle
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-21-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-21-api
  template:
    metadata:
      labels:
        app: r10-21-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r method path _ || exit 0
          while read -r h && [ ${#h} -gt 1 ]; do :; done
          reply() { printf 'HTTP/1.0 %s\r\nContent-Length: %s\r\n\r\n%s' "$1" ${#2} "$2"; }
          if out=$(timeout 2 wget -q -O - "$BACKEND_URL$path" 2>&1); then reply '200 OK' "$out"; log "INFO $method $path 200"
          else reply '502 Bad Gateway' 'upstream error'; log "ERROR $method $path 502 upstream=$BACKEND_URL: $out"; fi
          END
          chmod +x /tmp/handle
          log INFO listening on :8080
          exec nc -ll -p 8080 -e /tmp/handle
        env:
        - name: BACKEND_URL
          value: http://$(R10_21_STORE_SERVICE_HOST):8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-21
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-21
  template:
    metadata:
      labels:
        app: r10-21
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          exec 2>/dev/null
          while :; do
            t0=$(date +%s)
            if out=$(timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then
              log "INFO GET $UPSTREAM_URL 200 in $(( $(date +%s) - t0 ))s"; touch /tmp/ready
            else
              [ "$out" != Terminated ] || out=
              log "ERROR GET $UPSTREAM_URL failed: ${out:-deadline exceeded}"; rm -f /tmp/ready
            fi
            sleep 5
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R10_21_API_SERVICE_HOST):8080/profile
        readinessProbe:
          exec:
            command:
            - test
            - -f
            - /tmp/ready
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-22-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-22-db
  template:
    metadata:
      labels:
        app: r10-22-db
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cat > /tmp/handle <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          read -r user pw query || exit 0
          if [ "$user" != "$DB_USER" ] || [ "$pw" != "$DB_PASSWORD" ]; then
            log "WARN Access denied for user '$user' (using password: YES)"; echo "ERROR 1045 (28000): Access denied for user '$user' (using password: YES)"
          else echo OK; fi
          END
          chmod +x /tmp/handle
          log INFO listening on :3306
          exec nc -ll -p 3306 -e /tmp/handle
        env:
        - name: DB_USER
          value: shop
        - name: DB_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r10-22-db
              key: password
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-22
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-22
  template:
    metadata:
      labels:
        app: r10-22
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          while :; do
            out=$(echo "$DB_USER $DB_PASSWORD INSERT INTO orders DEFAULT VALUES" | nc -w 3 "$DB_HOST" "$DB_PORT" 2>&1)
            case $out in
              OK*) log "INFO order stored"; touch /tmp/ready ;;
              *) log "ERROR could not store order: $out"; rm -f /tmp/ready ;;
            esac
            sleep 5
          done
        env:
        - name: DB_HOST
          value: $(R10_22_DB_SERVICE_HOST)
        - name: DB_PORT
          value: '3306'
        - name: DB_USER
          value: shop
        - name: DB_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r10-22
              key: password
        readinessProbe:
          exec:
            command:
            - test
            - -f
            - /tmp/ready
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 2
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: r10-23
spec:
  schedule: '* * * * *'
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            app: r10-23
        spec:
          terminationGracePeriodSeconds: 1
          containers:
          - name: app
            image: lab.local/busybox:1
            resources:
              requests:
                cpu: 5m
                memory: 8Mi
            command:
            - sh
            - -c
            - |
              log() { echo "$(date -u +%FT%TZ) $*"; }
              log INFO export started; sleep 2; log "INFO export finished rows=412" | tee -a /logs/run.log
            volumeMounts:
            - name: logs
              mountPath: /logs
          - name: forwarder
            image: lab.local/busybox:1
            resources:
              requests:
                cpu: 5m
                memory: 8Mi
            command:
            - sh
            - -c
            - |
              log() { echo "$(date -u +%FT%TZ) $*"; }
              log INFO forwarding /logs/run.log; touch /logs/run.log; exec tail -F /logs/run.log
            volumeMounts:
            - name: logs
              mountPath: /logs
          restartPolicy: Never
          volumes:
          - name: logs
            emptyDir: {}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: r10-24
spec:
  schedule: '* * * * *'
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            app: r10-24
        spec:
          terminationGracePeriodSeconds: 1
          containers:
          - name: app
            image: lab.local/busybox:1
            resources:
              requests:
                cpu: 5m
                memory: 8Mi
            command:
            - sh
            - -c
            - |
              log() { echo "$(date -u +%FT%TZ) $*"; }
              log INFO export started; sleep 2; log "INFO export finished rows=412" | tee -a /logs/run.log
            volumeMounts:
            - name: logs
              mountPath: /logs
          initContainers:
          - name: forwarder
            image: lab.local/busybox:1
            resources:
              requests:
                cpu: 5m
                memory: 8Mi
            command:
            - sh
            - -c
            - |
              log() { echo "$(date -u +%FT%TZ) $*"; }
              log INFO forwarding /logs/run.log; touch /logs/run.log; exec tail -F /logs/run.log
            volumeMounts:
            - name: logs
              mountPath: /logs
            restartPolicy: Always
          restartPolicy: Never
          volumes:
          - name: logs
            emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r10-25
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r10-25
  template:
    metadata:
      labels:
        app: r10-25
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        volumeMounts:
        - name: config
          mountPath: /config
      volumes:
      - name: config
        configMap:
          name: r10-25
