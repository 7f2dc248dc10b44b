apiVersion: v1
kind: Service
metadata:
  name: r7-03-api
spec:
  selector:
    app: r7-03-api
  ports:
  - name: main
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r7-03-be
spec:
  selector:
    app: r7-03-be
  ports:
  - name: main
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r7-05-api
spec:
  selector:
    app: r7-05-api
  ports:
  - name: main
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r7-05-web
spec:
  selector:
    app: r7-05-web
  ports:
  - name: main
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r7-06-be
spec:
  selector:
    app: r7-06-be
  ports:
  - name: main
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r7-08-be
spec:
  selector:
    app: r7-08-be
  ports:
  - name: main
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r7-10-db
spec:
  selector:
    app: r7-10-db
  ports:
  - name: main
    port: 5432
    targetPort: 5432
---
apiVersion: v1
kind: Service
metadata:
  name: r7-13
spec:
  selector:
    app: r7-13
    slot: b
  ports:
  - port: 443
    targetPort: 9090
---
apiVersion: v1
kind: Service
metadata:
  name: r7-15
spec:
  clusterIP: None
  selector:
    app: r7-15
  ports:
  - port: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r7-16-geo
spec:
  selector:
    app: r7-16-geo
  ports:
  - name: main
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r7-16-db
spec:
  selector:
    app: r7-16-db
  ports:
  - name: main
    port: 27017
    targetPort: 27017
---
apiVersion: v1
kind: Service
metadata:
  name: r7-18-be
spec:
  selector:
    app: r7-18-be
  ports:
  - name: main
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r7-24-api
spec:
  selector:
    app: r7-24-api
  ports:
  - name: main
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r7-24-be
spec:
  selector:
    app: r7-24-be
  ports:
  - name: main
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: r7-07-q
spec:
  hard:
    requests.memory: 32Mi
  scopes:
  - Terminating
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: r7-15-q
spec:
  hard:
    r7-15.storageclass.storage.k8s.io/requests.storage: 3Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-01
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-01
  template:
    metadata:
      labels:
        app: r7-01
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          log "starting catalog 3.2.0"
          for i in 1 2 3 4 5 6 7 8; do log "loading segment $i/8"; sleep 5; done
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz

          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        livenessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 4
          timeoutSeconds: 3
          initialDelaySeconds: 3
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r7-02-pv
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r7-02
  hostPath:
    path: /tmp/r7-02-pv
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
kind: PersistentVolumeClaim
metadata:
  name: r7-02-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r7-02
  resources:
    requests:
      storage: 1Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-02
spec:
  replicas: 2
  selector:
    matchLabels:
      app: r7-02
  template:
    metadata:
      labels:
        app: r7-02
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz

          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        volumeMounts:
        - name: data
          mountPath: /data
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r7-02-data
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels:
                app: r7-02
            topologyKey: kubernetes.io/hostname
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-03
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-03
  template:
    metadata:
      labels:
        app: r7-03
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "listening on :8080"
          while :; do
            if out=$(timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then echo ok > /tmp/www/data
            else rm -f /tmp/www/data; log "ERROR GET /basket 502 upstream request failed"; fi
            sleep 5
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R7_03_API_SERVICE_HOST)/data
        readinessProbe:
          httpGet:
            path: /data
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-03-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-03-api
  template:
    metadata:
      labels:
        app: r7-03-api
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "listening on :8080"
          while :; do
            if out=$(timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then echo ok > /tmp/www/data
            else rm -f /tmp/www/data; log "WARN price lookup failed: $out"; fi
            sleep 5
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R7_03_BE_SERVICE_HOST)/data
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-03-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-03-be
  template:
    metadata:
      labels:
        app: r7-03-be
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo ok > /tmp/www/data
          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8081
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-04
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-04
  template:
    metadata:
      labels:
        app: r7-04
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
            memory: 512Gi
          limits:
            memory: 512Gi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-05-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-05-api
  template:
    metadata:
      labels:
        app: r7-05-api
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          mkdir -p /tmp/www/api; echo '{"orders":[]}' > /tmp/www/api/index.html
          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /api/
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-05-web
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-05-web
  template:
    metadata:
      labels:
        app: r7-05-web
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo "<h1>Shop</h1>" > /tmp/www/index.html
          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: r7-05
spec:
  rules:
  - host: shop.example.test
    http:
      paths:
      - path: /api
        pathType: Prefix
        backend:
          service:
            name: r7-05-api
            port:
              number: 80
      - path: /
        pathType: Prefix
        backend:
          service:
            name: r7-05-web
            port:
              number: 80
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-06
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-06
  template:
    metadata:
      labels:
        app: r7-06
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "listening on :8080"
          while :; do
            if out=$(timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then echo ok > /tmp/www/data
            else rm -f /tmp/www/data; log "ERROR shipping quote: $out"; fi
            sleep 5
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R7_06_BE_SERVICE_HOST)/data
        readinessProbe:
          httpGet:
            path: /data
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-06-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-06-be
  template:
    metadata:
      labels:
        app: r7-06-be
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo ok > /tmp/www/data
          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTPS
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r7-07
spec:
  suspend: true
  template:
    metadata:
      labels:
        app: r7-07
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 48Mi
          limits:
            memory: 48Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          log "export started"; sleep 10; log "export finished"
      restartPolicy: Never
      activeDeadlineSeconds: 1800
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-08
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-08
  template:
    metadata:
      labels:
        app: r7-08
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "listening on :8080"
          while :; do
            if out=$(timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then echo ok > /tmp/www/data
            else rm -f /tmp/www/data; log "ERROR compose post failed: code=UNAVAILABLE"; fi
            sleep 5
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R7_08_BE_SERVICE_HOST)/data
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-08-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-08-be
  template:
    metadata:
      labels:
        app: r7-08-be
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo ok > /tmp/www/data
          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
      nodeSelector:
        kubernetes.io/hostname: node3
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: r7-09-runner
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-09
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-09
  template:
    metadata:
      labels:
        app: r7-09
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 32Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
      serviceAccountName: r7-09-runtime
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r7-10-db
data:
  max_connections: '6'
  session: |
    #!/bin/sh
    log() { echo "$(date -u +%FT%TZ) $*"; }
    read -r user || exit 0
    if [ "$(ls /tmp/s | wc -l)" -ge "$(cat /etc/db/max_connections)" ]; then
      log "FATAL: sorry, too many clients already (user=$user)" > /proc/1/fd/1
      echo "ERR 53300"; exit 0
    fi
    f=$(mktemp /tmp/s/XXXXXX); trap 'rm -f "$f"' EXIT
    log "LOG: connection authorized: user=$user" > /proc/1/fd/1
    echo READY
    while read -r q; do [ "$q" = QUIT ] && break; echo OK; done
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-10-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-10-db
  template:
    metadata:
      labels:
        app: r7-10-db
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/s
          log "LOG: database system is ready to accept connections"
          nc -ll -p 5432 -e /etc/db/session &
          wait
        ports:
        - containerPort: 5432
        volumeMounts:
        - name: conf
          mountPath: /etc/db
        readinessProbe:
          tcpSocket:
            port: 5432
          periodSeconds: 10
      volumes:
      - name: conf
        configMap:
          name: r7-10-db
          defaultMode: 493
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-10-rep
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-10-rep
  template:
    metadata:
      labels:
        app: r7-10-rep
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          log "reporting worker started, pool size $POOL_SIZE"
          for i in $(seq "$POOL_SIZE"); do
            (while :; do rm -f /tmp/p$i; mkfifo /tmp/p$i; exec 3<>/tmp/p$i; echo reports >&3; nc "$DB_HOST" 5432 <&3 >/dev/null 2>&1; sleep 10; done) &
            sleep 2
          done
          wait
        env:
        - name: DB_HOST
          value: $(R7_10_DB_SERVICE_HOST)
        - name: POOL_SIZE
          value: '8'
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-10
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-10
  template:
    metadata:
      labels:
        app: r7-10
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          while :; do
            out=$(printf 'orders\nSELECT 1\nQUIT\n' | timeout 3 nc "$DB_HOST" 5432 2>&1)
            case "$out" in READY*) echo ok > /tmp/www/data;; *) rm -f /tmp/www/data; log "ERROR POST /orders 500 could not open session: $out";; esac
            sleep 5
          done
        ports:
        - containerPort: 8080
        env:
        - name: DB_HOST
          value: $(R7_10_DB_SERVICE_HOST)
        readinessProbe:
          httpGet:
            path: /data
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-11
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-11
  template:
    metadata:
      labels:
        app: r7-11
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          if [ ! -f /data/schema ]; then echo 14 > /data/schema; log "FATAL schema changed, restart required"; exit 3; fi
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz

          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        env:
        - name: TRACE_TOKEN
          valueFrom:
            secretKeyRef:
              name: r7-11-trace
              key: token
              optional: true
        volumeMounts:
        - name: data
          mountPath: /data
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
      volumes:
      - name: data
        emptyDir: {}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r7-12
spec:
  backoffLimit: 4
  template:
    metadata:
      labels:
        app: r7-12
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          echo x >> /data/n
          if [ "$(wc -l < /data/n)" -lt 2 ]; then log "ERROR batch 7: deadlock detected, rolled back"; exit 1; fi
          log "imported 1200 rows, 0 errors"
        volumeMounts:
        - name: data
          mountPath: /data
      restartPolicy: OnFailure
      volumes:
      - name: data
        emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-13-a
spec:
  replicas: 0
  selector:
    matchLabels:
      app: r7-13
      slot: a
  template:
    metadata:
      labels:
        app: r7-13
        slot: a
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz

          log "listening on :9090"
          exec httpd -f -p 9090 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 9090
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-13-b
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-13
      slot: b
  template:
    metadata:
      labels:
        app: r7-13
        slot: b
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz

          log "listening on :9090"
          exec httpd -f -p 9090 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 9090
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-14
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-14
  template:
    metadata:
      labels:
        app: r7-14
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: registry.corp.invalid/shop/mailer:2.4.1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 32Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r7-15-a
spec:
  capacity:
    storage: 2Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r7-15
  hostPath:
    path: /tmp/r7-15-a
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r7-15-b
spec:
  capacity:
    storage: 2Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r7-15
  hostPath:
    path: /tmp/r7-15-b
    type: DirectoryOrCreate
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: r7-15
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-15
  template:
    metadata:
      labels:
        app: r7-15
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 32Mi
        ports:
        - containerPort: 8080
        volumeMounts:
        - name: data
          mountPath: /data
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
  serviceName: r7-15
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      accessModes:
      - ReadWriteOnce
      storageClassName: r7-15
      resources:
        requests:
          storage: 2Gi
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r7-16-geo
data:
  config.json: |
    {
      "Port": "8080",
      "StorePort": "27777",
      "LogLevel": "info"
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-16-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-16-db
  template:
    metadata:
      labels:
        app: r7-16-db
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo ok > /tmp/www/data
          log "listening on :27017"
          exec httpd -f -p 27017 -h /tmp/www
        ports:
        - containerPort: 27017
        readinessProbe:
          httpGet:
            path: /healthz
            port: 27017
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-16-geo
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-16-geo
  template:
    metadata:
      labels:
        app: r7-16-geo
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          p=$(awk -F'"' '/StorePort/ {print $4}' /etc/geo/config.json)
          log "INFO read config, opening store session"
          for i in 1 2 3; do timeout 3 wget -q -O /dev/null "http://$STORE_HOST:$p/data" 2>/dev/null && ok=1 && break; sleep 2; done
          [ -n "$ok" ] || { echo "panic: no reachable servers"; exit 2; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo ok > /tmp/www/data
          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        env:
        - name: STORE_HOST
          value: $(R7_16_DB_SERVICE_HOST)
        volumeMounts:
        - name: conf
          mountPath: /etc/geo
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
      volumes:
      - name: conf
        configMap:
          name: r7-16-geo
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-16
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-16
  template:
    metadata:
      labels:
        app: r7-16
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "listening on :8080"
          while :; do
            if out=$(timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then echo ok > /tmp/www/data
            else rm -f /tmp/www/data; log "ERROR GET /hotels 500 nearby search failed"; fi
            sleep 5
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R7_16_GEO_SERVICE_HOST)/data
        readinessProbe:
          httpGet:
            path: /data
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-17
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-17
  template:
    metadata:
      labels:
        app: r7-17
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          while :; do log 'INFO indexed record source=archive/2023 body="ERROR connection refused; OOMKilled" status=ok'; sleep 7; done
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions:
              - key: disk
                operator: In
                values:
                - nvme
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-18
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-18
  template:
    metadata:
      labels:
        app: r7-18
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "listening on :8080"
          while :; do
            if out=$(timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then echo ok > /tmp/www/data
            else rm -f /tmp/www/data; log "ERROR timeline fetch failed after 1 attempt"; fi
            sleep 5
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R7_18_BE_SERVICE_HOST)/data
        readinessProbe:
          httpGet:
            path: /data
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-18-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-18-be
  template:
    metadata:
      labels:
        app: r7-18-be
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo ok > /tmp/www/data
          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-19-app
spec:
  replicas: 2
  selector:
    matchLabels:
      app: r7-19-app
  template:
    metadata:
      labels:
        app: r7-19-app
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 32Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: r7-19
spec:
  minAvailable: 2
  selector:
    matchLabels:
      app: r7-19-app
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-20
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-20
  template:
    metadata:
      labels:
        app: r7-20
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 32Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
        livenessProbe:
          httpGet:
            path: /healthz
            port: 9090
            scheme: HTTP
          periodSeconds: 3
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: r7-21-exp
spec:
  selector:
    matchLabels:
      app: r7-21-exp
  template:
    metadata:
      labels:
        app: r7-21-exp
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 32Mi
        ports:
        - containerPort: 8080
          hostPort: 19121
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-21
spec:
  replicas: 0
  selector:
    matchLabels:
      app: r7-21
  template:
    metadata:
      labels:
        app: r7-21
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 32Mi
        ports:
        - containerPort: 8080
          hostPort: 19121
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-22
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-22
  template:
    metadata:
      labels:
        app: r7-22
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 32Mi
          limits:
            cpu: 50m
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "session worker started"
          exec awk 'BEGIN { while (1) { for (i = 0; i < 2000; i++) seen[n++] = sprintf("%1000d", n); print "processed batch, sessions=" n; fflush(); system("sleep 2") } }'
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-23
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-23
  template:
    metadata:
      labels:
        app: r7-23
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          n=0
          while :; do
            n=$((n+1))
            if dd if=/dev/zero of=/data/seg-$n bs=1024 count=700 2>/dev/null; then echo ok > /tmp/www/data; log "INFO sealed segment $n"
            else rm -f /tmp/www/data; log "ERROR append failed, segment $n not sealed"; fi
            sleep 3
          done
        ports:
        - containerPort: 8080
        volumeMounts:
        - name: data
          mountPath: /data
        readinessProbe:
          httpGet:
            path: /data
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
      volumes:
      - name: data
        emptyDir:
          medium: Memory
          sizeLimit: 4Mi
---
apiVersion: v1
kind: Secret
metadata:
  name: r7-24-be
stringData:
  username: ledger
  db-password: lab-only-value
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-24
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-24
  template:
    metadata:
      labels:
        app: r7-24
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "listening on :8080"
          while :; do
            if out=$(timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then echo ok > /tmp/www/data
            else rm -f /tmp/www/data; log "ERROR checkout: $out"; fi
            sleep 5
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R7_24_API_SERVICE_HOST)/data
        readinessProbe:
          httpGet:
            path: /data
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-24-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-24-api
  template:
    metadata:
      labels:
        app: r7-24-api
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "listening on :8080"
          while :; do
            if out=$(timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" 2>&1); then echo ok > /tmp/www/data
            else rm -f /tmp/www/data; :; fi
            sleep 5
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R7_24_BE_SERVICE_HOST)/data
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-24-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-24-be
  template:
    metadata:
      labels:
        app: r7-24-be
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo ok > /tmp/www/data
          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        env:
        - name: DB_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r7-24-be
              key: password
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r7-25
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r7-25
  template:
    metadata:
      labels:
        app: r7-25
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
            memory: 32Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          log "warming cache"; sleep 40
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz

          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        startupProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 40
        livenessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTP
          periodSeconds: 5
          timeoutSeconds: 3
