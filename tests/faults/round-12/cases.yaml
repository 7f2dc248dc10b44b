apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r12-12
provisioner: kubernetes.io/no-provisioner
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r12-14
provisioner: kubernetes.io/no-provisioner
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r12-16
provisioner: kubernetes.io/no-provisioner
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r12-21
provisioner: kubernetes.io/no-provisioner
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r12-25
provisioner: kubernetes.io/no-provisioner
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r12-12-pv
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r12-12
  hostPath:
    path: /run/r12/r12-12
    type: DirectoryOrCreate
  nodeAffinity:
    required:
      nodeSelectorTerms:
      - matchExpressions:
        - key: kubernetes.io/hostname
          operator: In
          values:
          - node1
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r12-14-pv
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r12-14
  hostPath:
    path: /run/r12/r12-14
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r12-16-pv
  labels:
    tier: standard
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r12-16
  hostPath:
    path: /run/r12/r12-16
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r12-21-pv
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r12-21
  hostPath:
    path: /run/r12/r12-21
    type: DirectoryOrCreate
  nodeAffinity:
    required:
      nodeSelectorTerms:
      - matchExpressions:
        - key: kubernetes.io/hostname
          operator: In
          values:
          - node4
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r12-25-pv
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r12-25
  hostPath:
    path: /run/r12/r12-25
    type: DirectoryOrCreate
  nodeAffinity:
    required:
      nodeSelectorTerms:
      - matchExpressions:
        - key: kubernetes.io/hostname
          operator: In
          values:
          - node2
---
apiVersion: v1
kind: Service
metadata:
  name: r12-02
spec:
  selector:
    app: r12-02
  ports:
  - name: http
    port: 80
    targetPort: web
---
apiVersion: v1
kind: Service
metadata:
  name: r12-03-api
spec:
  selector:
    app: r12-03-api
  ports:
  - name: http
    port: 80
    targetPort: 8000
---
apiVersion: v1
kind: Service
metadata:
  name: r12-05-queue
spec:
  selector:
    app: r12-05-queue
  ports:
  - name: http
    port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r12-06-api
spec:
  selector:
    app: r12-06-api
  ports:
  - name: http
    port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r12-08-api
spec:
  selector:
    app: r12-08-api
  ports:
  - name: http
    port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r12-08-db
spec:
  selector:
    app: r12-08-db
  ports:
  - name: http
    port: 8529
    targetPort: 8529
---
apiVersion: v1
kind: Service
metadata:
  name: r12-10
spec:
  selector:
    app: r12-10
  ports:
  - name: http
    port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r12-16
spec:
  selector:
    app: r12-16
  ports:
  - name: http
    port: 8080
    targetPort: 8080
  clusterIP: None
---
apiVersion: v1
kind: Service
metadata:
  name: r12-19-api
spec:
  selector:
    app: r12-19-api
  ports:
  - name: http
    port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r12-19-db
spec:
  selector:
    app: r12-19-db
  ports:
  - name: http
    port: 7700
    targetPort: 7700
---
apiVersion: v1
kind: Service
metadata:
  name: r12-22
spec:
  selector:
    app: r12-22
    statefulset.kubernetes.io/pod-name: r12-22-0
  ports:
  - name: http
    port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r12-22-peers
spec:
  selector:
    app: r12-22
  ports:
  - name: http
    port: 8080
    targetPort: 8080
  clusterIP: None
---
apiVersion: v1
kind: Service
metadata:
  name: r12-23-api
spec:
  selector:
    app: r12-23-api
  ports:
  - name: http
    port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r12-24-api
spec:
  selector:
    app: r12-24-api
  ports:
  - name: http
    port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r12-12-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r12-12
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r12-14
  finalizers:
  - backup.example.com/snapshot
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r12-14
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r12-16-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r12-16
  resources:
    requests:
      storage: 1Gi
  selector:
    matchLabels:
      tier: premium
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r12-21-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r12-21
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r12-25-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r12-25
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r12-05-worker
data:
  POLL_INTERVAL_SECONDS: '90'
  BATCH_SIZE: '1'
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r12-08-db
data:
  db.conf: |
    max_connections=100
    read_only=on
    sync=normal
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r12-19-api
data:
  DB_PORT: '7700'
  LOG_LEVEL: info
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r12-24-api
data:
  BIND_ADDRESS: 127.0.0.1
  PORT: '8080'
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-01
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-01
  template:
    metadata:
      labels:
        app: r12-01
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "INFO checking the import archive"
          i=0
          while :; do
            i=$((i+1))
            printf '%s\n' "$i,12.50" "$((i+5000)),ERROR timeout" "$((i+9000)),7.00" > /tmp/batch.csv
            awk -F, '$2 !~ /^[0-9.]+$/ {print "WARN row " $1 " rejected: amount is not a number: \"" $2 "\""}' /tmp/batch.csv
            log "INFO batch $i done: 2 accepted, 1 sent to review"
            sleep 10
          done
        ports:
        - containerPort: 8080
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
  name: r12-02
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-02
  template:
    metadata:
      labels:
        app: r12-02
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - name: web
          containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: web
          periodSeconds: 5
          timeoutSeconds: 3
      initContainers:
      - name: setup
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          if [ ! -f /data/schema ]; then echo 1 > /data/schema; log "INFO schema created, restart required"; exit 3; fi
          log "INFO schema is current"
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
  name: r12-03-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-03-api
  template:
    metadata:
      labels:
        app: r12-03-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          log "INFO listening on port 8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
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
  name: r12-03
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-03
  template:
    metadata:
      labels:
        app: r12-03
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          sleep 3
          log "INFO started"
          while :; do
            if { out=$(timeout 3 wget -q -O - "$UPSTREAM_URL" 2>&1); } 2>/dev/null; then log "INFO catalog sync ok"; touch /tmp/www/ready
            else [ $? -lt 124 ] || out="timed out after 3s"; log "ERROR catalog sync failed: $UPSTREAM_URL: $out"; rm -f /tmp/www/ready; fi
            sleep 5
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R12_03_API_SERVICE_HOST):$(R12_03_API_SERVICE_PORT)/healthz
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /ready
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-04
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-04
  template:
    metadata:
      labels:
        app: r12-04
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          set -e
          log "INFO starting renderer 3.2"
          mkdir -p /var/cache/renderer
          echo ok > /var/cache/renderer/healthz
          exec httpd -f -p 8080 -h /var/cache/renderer
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        securityContext:
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-05-queue
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-05-queue
  template:
    metadata:
      labels:
        app: r12-05-queue
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          mkdir -p /tmp/q /tmp/acked
          cat > /tmp/www/cgi-bin/put <<'EOF'
          #!/bin/sh
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*" >&2; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; }
          id=$(date +%s); touch "/tmp/q/$id"; reply "200 OK" "$id"
          EOF
          chmod +x /tmp/www/cgi-bin/put
          cat > /tmp/www/cgi-bin/take <<'EOF'
          #!/bin/sh
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*" >&2; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; }
          reply "200 OK" "$(ls /tmp/q | head -n 1)"
          EOF
          chmod +x /tmp/www/cgi-bin/take
          cat > /tmp/www/cgi-bin/ack <<'EOF'
          #!/bin/sh
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*" >&2; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; }
          mv "/tmp/q/$QUERY_STRING" /tmp/acked/; reply "200 OK" ok
          EOF
          chmod +x /tmp/www/cgi-bin/ack
          cat > /tmp/www/cgi-bin/state <<'EOF'
          #!/bin/sh
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*" >&2; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; }
          if [ -e "/tmp/acked/$QUERY_STRING" ]; then reply "200 OK" done; else reply "200 OK" queued; fi
          EOF
          chmod +x /tmp/www/cgi-bin/state
          while sleep 15; do log "INFO queue=orders depth=$(ls /tmp/q | wc -l) acked=$(ls /tmp/acked | wc -l)"; done &
          log "INFO listening on port 8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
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
  name: r12-05-worker
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-05-worker
  template:
    metadata:
      labels:
        app: r12-05-worker
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          log "INFO consumer started queue=orders batch=$BATCH_SIZE interval=${POLL_INTERVAL_SECONDS}s"
          while sleep "$POLL_INTERVAL_SECONDS"; do
            for _ in $(seq "$BATCH_SIZE"); do
              id=$(wget -q -O - "$QUEUE_URL/take") && [ -n "$id" ] && wget -q -O /dev/null "$QUEUE_URL/ack?$id" && log "INFO processed order $id"
            done
          done
        env:
        - name: QUEUE_URL
          value: http://$(R12_05_QUEUE_SERVICE_HOST):$(R12_05_QUEUE_SERVICE_PORT)/cgi-bin
        envFrom:
        - configMapRef:
            name: r12-05-worker
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-05
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-05
  template:
    metadata:
      labels:
        app: r12-05
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          log "INFO started"
          while :; do
            id=$(wget -q -O - "$QUEUE_URL/put") || { log "ERROR could not submit order"; sleep 5; continue; }
            log "INFO order $id submitted"
            sleep 10
            s=$(wget -q -O - "$QUEUE_URL/state?$id")
            if [ "$s" = done ]; then log "INFO order $id confirmed"; else log "ERROR order $id not confirmed within 10s, state=$s"; fi
          done
        env:
        - name: QUEUE_URL
          value: http://$(R12_05_QUEUE_SERVICE_HOST):$(R12_05_QUEUE_SERVICE_PORT)/cgi-bin
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-06-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-06-api
  template:
    metadata:
      labels:
        app: r12-06-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          cat > /tmp/www/cgi-bin/quote <<'EOF'
          #!/bin/sh
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*" >&2; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; }
          reply "200 OK" "$(awk 'BEGIN{for(i=0;i<60000;i++)s+=i%7; print s}')"
          EOF
          chmod +x /tmp/www/cgi-bin/quote
          for _ in $(seq 16); do (sleep 10; exec awk 'BEGIN{for(;;)s+=rand()}') & done
          log "INFO listening on port 8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          tcpSocket:
            port: 8080
          periodSeconds: 20
        resources:
          requests:
            cpu: 50m
          limits:
            cpu: 50m
            memory: 128Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-06
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-06
  template:
    metadata:
      labels:
        app: r12-06
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          sleep 3
          log "INFO started"
          while :; do
            if { out=$(timeout 2 wget -q -O - "$UPSTREAM_URL" 2>&1); } 2>/dev/null; then log "INFO price lookup ok"; touch /tmp/www/ready
            else [ $? -lt 124 ] || out="timed out after 2s"; log "ERROR price lookup failed: $UPSTREAM_URL: $out"; rm -f /tmp/www/ready; fi
            sleep 5
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R12_06_API_SERVICE_HOST):$(R12_06_API_SERVICE_PORT)/cgi-bin/quote
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /ready
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-07
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-07
  template:
    metadata:
      labels:
        app: r12-07
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        resources:
          requests:
            cpu: 10m
            memory: 512Gi
          limits:
            memory: 512Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-08-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-08-db
  template:
    metadata:
      labels:
        app: r12-08-db
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: db
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          cat > /tmp/www/cgi-bin/insert <<'EOF'
          #!/bin/sh
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*" >&2; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; }
          . /etc/db/db.conf
          if [ "$read_only" = on ]; then log "ERROR cannot execute INSERT in a read-only transaction"; reply "403 Forbidden" "cannot execute INSERT in a read-only transaction"
          else date +%s >> /tmp/rows; reply "200 OK" inserted; fi
          EOF
          chmod +x /tmp/www/cgi-bin/insert
          log "INFO listening on port 8529"
          exec httpd -f -p 8529 -h /tmp/www
        ports:
        - containerPort: 8529
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8529
          periodSeconds: 5
          timeoutSeconds: 3
        volumeMounts:
        - name: conf
          mountPath: /etc/db
      volumes:
      - name: conf
        configMap:
          name: r12-08-db
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-08-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-08-api
  template:
    metadata:
      labels:
        app: r12-08-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          cat > /tmp/www/cgi-bin/orders <<'EOF'
          #!/bin/sh
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*" >&2; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; }
          if out=$(wget -q -O - "$DB_URL" 2>&1); then reply "200 OK" "$out"; else log "ERROR could not save order: $out"; reply "500 Internal Server Error" "internal error"; fi
          EOF
          chmod +x /tmp/www/cgi-bin/orders
          log "INFO listening on port 8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        env:
        - name: DB_URL
          value: http://$(R12_08_DB_SERVICE_HOST):$(R12_08_DB_SERVICE_PORT)/cgi-bin/insert
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-08
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-08
  template:
    metadata:
      labels:
        app: r12-08
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          sleep 3
          log "INFO started"
          while :; do
            if { out=$(timeout 3 wget -q -O - "$UPSTREAM_URL" 2>&1); } 2>/dev/null; then log "INFO checkout ok"; touch /tmp/www/ready
            else [ $? -lt 124 ] || out="timed out after 3s"; log "ERROR checkout failed: $UPSTREAM_URL: $out"; rm -f /tmp/www/ready; fi
            sleep 5
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R12_08_API_SERVICE_HOST):$(R12_08_API_SERVICE_PORT)/cgi-bin/orders
        ports:
        - containerPort: 8080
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
  name: r12-09
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-09
  template:
    metadata:
      labels:
        app: r12-09
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
      nodeName: node3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-10
spec:
  replicas: 2
  selector:
    matchLabels:
      app: r12-10
  template:
    metadata:
      labels:
        app: r12-10
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          log "INFO loading $INDEX_SHARDS index shards"
          for i in $(seq "$INDEX_SHARDS"); do sleep 5; [ $((i % 6)) -ne 0 ] || log "INFO loaded $i/$INDEX_SHARDS shards"; done
          log "INFO listening on port 8080"
          exec httpd -f -p 8080 -h /tmp/www
        env:
        - name: INDEX_SHARDS
          value: '1'
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 100%
      maxSurge: 0
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-11
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-11
  template:
    metadata:
      labels:
        app: r12-11
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
      serviceAccountName: r12-11-runner
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-12
spec:
  replicas: 2
  selector:
    matchLabels:
      app: r12-12
  template:
    metadata:
      labels:
        app: r12-12
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          log "INFO listening on port 8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        volumeMounts:
        - name: data
          mountPath: /data
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r12-12-data
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels:
                app: r12-12
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r12-13
spec:
  completions: 2
  parallelism: 2
  completionMode: Indexed
  backoffLimit: 6
  successPolicy:
    rules:
    - succeededCount: 1
  template:
    metadata:
      labels:
        app: r12-13
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          log "INFO shard $JOB_COMPLETION_INDEX: comparing records"
          if [ "$JOB_COMPLETION_INDEX" = 1 ]; then log "INFO shard has no records, skipped"; exit 2; fi
          sleep 8
          log "INFO done"
      restartPolicy: Never
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-15
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-15
  template:
    metadata:
      labels:
        app: r12-15
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        envFrom:
        - secretRef:
            name: r12-15-extra
            optional: true
        volumeMounts:
        - name: conf
          mountPath: /etc/app
      volumes:
      - name: conf
        configMap:
          name: r12-15-site
          optional: true
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 50
            preference:
              matchExpressions:
              - key: pool
                operator: In
                values:
                - spot
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: r12-16
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-16
  template:
    metadata:
      labels:
        app: r12-16
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          log "INFO listening on port 8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        volumeMounts:
        - name: data
          mountPath: /data
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r12-16-data
  serviceName: r12-16
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-17
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-17
  template:
    metadata:
      labels:
        app: r12-17
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          log "INFO loading routes"
          sleep 4
          exec httpd -f -p 9102 -h /tmp/www
        ports:
        - containerPort: 9102
        readinessProbe:
          httpGet:
            path: /healthz
            port: 9102
          periodSeconds: 5
          timeoutSeconds: 3
      - name: exporter
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/m; echo "up 1" > /tmp/m/metrics
          log "INFO exporter starting"
          exec httpd -f -p "$METRICS_PORT" -h /tmp/m
        env:
        - name: METRICS_PORT
          value: '9102'
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-18
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-18
  template:
    metadata:
      labels:
        app: r12-18
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
      nodeSelector:
        kubernetes.io/os: linux
        disktype: nvme
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-19-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-19-db
  template:
    metadata:
      labels:
        app: r12-19-db
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: db
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          echo 42 > /tmp/www/stock
          log "INFO listening on port 7700"
          exec httpd -f -p 7700 -h /tmp/www
        ports:
        - containerPort: 7700
        readinessProbe:
          httpGet:
            path: /healthz
            port: 7700
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-19-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-19-api
  template:
    metadata:
      labels:
        app: r12-19-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          cat > /tmp/www/cgi-bin/stock <<'EOF'
          #!/bin/sh
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*" >&2; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; }
          URL="http://$DB_HOST:$DB_PORT/stock"
          if out=$(wget -q -O - "$URL" 2>&1); then reply "200 OK" "$out"; else log "ERROR stock query failed: $out"; reply "500 Internal Server Error" "internal error"; fi
          EOF
          chmod +x /tmp/www/cgi-bin/stock
          log "INFO listening on port 8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        envFrom:
        - configMapRef:
            name: r12-19-api
        env:
        - name: DB_HOST
          value: $(R12_19_DB_SERVICE_HOST)
        - name: REGION
          value: eu-west
        - name: POOL_SIZE
          value: '8'
        - name: CACHE_TTL
          value: '30'
        - name: DB_HOST
          value: 127.0.0.1
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-19
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-19
  template:
    metadata:
      labels:
        app: r12-19
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          sleep 3
          log "INFO started"
          while :; do
            if { out=$(timeout 3 wget -q -O - "$UPSTREAM_URL" 2>&1); } 2>/dev/null; then log "INFO stock check ok"; touch /tmp/www/ready
            else [ $? -lt 124 ] || out="timed out after 3s"; log "ERROR stock check failed: $UPSTREAM_URL: $out"; rm -f /tmp/www/ready; fi
            sleep 5
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R12_19_API_SERVICE_HOST):$(R12_19_API_SERVICE_PORT)/cgi-bin/stock
        ports:
        - containerPort: 8080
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
  name: r12-20
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-20
  template:
    metadata:
      labels:
        app: r12-20
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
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
  name: r12-21
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-21
  template:
    metadata:
      labels:
        app: r12-21
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          log "INFO listening on port 8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        volumeMounts:
        - name: data
          mountPath: /data
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r12-21-data
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: r12-22
spec:
  replicas: 2
  selector:
    matchLabels:
      app: r12-22
  template:
    metadata:
      labels:
        app: r12-22
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          if [ "${HOSTNAME##*-}" = 0 ]; then echo ok > /tmp/www/primary; log "INFO role=primary"; else log "INFO role=standby, not accepting writes"; fi
          log "INFO listening on port 8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
  serviceName: r12-22-peers
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-23-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-23-api
  template:
    metadata:
      labels:
        app: r12-23-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          log "INFO listening on port 8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          initialDelaySeconds: 15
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
  name: r12-23
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-23
  template:
    metadata:
      labels:
        app: r12-23
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          sleep 3
          log "INFO started"
          while :; do
            if { out=$(timeout 3 wget -q -O - "$UPSTREAM_URL" 2>&1); } 2>/dev/null; then log "INFO session refresh ok"; touch /tmp/www/ready
            else [ $? -lt 124 ] || out="timed out after 3s"; log "ERROR session refresh failed: $UPSTREAM_URL: $out"; rm -f /tmp/www/ready; fi
            sleep 5
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R12_23_API_SERVICE_HOST):$(R12_23_API_SERVICE_PORT)/healthz
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /ready
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-24-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-24-api
  template:
    metadata:
      labels:
        app: r12-24-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          log "INFO listening on $BIND_ADDRESS:$PORT"
          exec httpd -f -p "$BIND_ADDRESS:$PORT" -h /tmp/www
        ports:
        - containerPort: 8080
        envFrom:
        - configMapRef:
            name: r12-24-api
        readinessProbe:
          exec:
            command:
            - wget
            - -q
            - -O
            - /dev/null
            - http://127.0.0.1:8080/healthz
          periodSeconds: 10
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r12-24
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-24
  template:
    metadata:
      labels:
        app: r12-24
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          sleep 3
          log "INFO started"
          while :; do
            if { out=$(timeout 3 wget -q -O - "$UPSTREAM_URL" 2>&1); } 2>/dev/null; then log "INFO profile fetch ok"; touch /tmp/www/ready
            else [ $? -lt 124 ] || out="timed out after 3s"; log "ERROR profile fetch failed: $UPSTREAM_URL: $out"; rm -f /tmp/www/ready; fi
            sleep 5
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R12_24_API_SERVICE_HOST):$(R12_24_API_SERVICE_PORT)/healthz
        ports:
        - containerPort: 8080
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
  name: r12-25
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r12-25
  template:
    metadata:
      labels:
        app: r12-25
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $*"; }
          set -e
          log "INFO opening store at /data"
          mkdir -p /data/journal
          echo ok > /data/journal/healthz
          exec httpd -f -p 8080 -h /data/journal
        volumeMounts:
        - name: data
          mountPath: /data
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r12-25-data
      securityContext:
        runAsUser: 10001
        runAsGroup: 10001
        runAsNonRoot: true
