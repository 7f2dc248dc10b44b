apiVersion: v1
kind: Service
metadata:
  name: r13-04-calc
spec:
  selector:
    app: r13-04-calc
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r13-04-api
spec:
  selector:
    app: r13-04-api
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Secret
metadata:
  name: r13-05-auth
stringData:
  username: orders
  password: sample-value
---
apiVersion: v1
kind: Service
metadata:
  name: r13-05-db
spec:
  selector:
    app: r13-05-db
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r13-05-api
spec:
  selector:
    app: r13-05-api
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r13-06-config
data:
  settings.ini: |
    batch=20
    queue_name=mail
    retries=3
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r13-08-pv
spec:
  capacity:
    storage: 2Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r13-08
  hostPath:
    path: /tmp/r13-08
    type: DirectoryOrCreate
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r13-08
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: Immediate
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r13-08-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r13-08
  resources:
    requests:
      storage: 20Gi
---
apiVersion: v1
kind: Service
metadata:
  name: r13-09
spec:
  selector:
    app: r13-09
  ports:
  - name: http
    port: 443
    targetPort: front
---
apiVersion: v1
kind: Service
metadata:
  name: r13-13-cache
spec:
  selector:
    app: r13-13-cache
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r13-14-config
data:
  app.conf: |
    REGION="eu-west"
    WORKERS=4
    BANNER="Welcome back
    PAGE_SIZE=50
---
apiVersion: v1
kind: Service
metadata:
  name: r13-15-api
spec:
  selector:
    app: r13-15-api
  ports:
  - name: http
    port: 80
    targetPort: 8081
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r13-16-config
data:
  site.conf: |
    theme=light
---
apiVersion: v1
kind: Service
metadata:
  name: r13-17-store
spec:
  selector:
    app: r13-17-store
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r13-18-api
data:
  REQUESTS_PER_MINUTE: '2'
  CURRENCY: EUR
---
apiVersion: v1
kind: Service
metadata:
  name: r13-18-api
spec:
  selector:
    app: r13-18-api
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r13-19-state
data:
  batch: open
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r13-22-pv
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r13-22
  hostPath:
    path: /tmp/r13-22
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
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r13-22
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: Immediate
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r13-22-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r13-22
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: Service
metadata:
  name: r13-23-api
spec:
  selector:
    app: r13-23-api
  ports:
  - name: http
    port: 80
    targetPort: 8080
    protocol: UDP
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r13-25-bin
data:
  geo: |
    #!/bin/sh
    log() { echo "$(date -u +%FT%TZ) $*"; }
    mkdir -p /www/cgi-bin; echo ok > /www/healthz
    echo "[]" > /www/nearby
    log "INFO geo service listening on :8080"
    exec httpd -f -p 8080 -h /www
  profile: |
    #!/bin/sh
    log() { echo "$(date -u +%FT%TZ) $*"; }
    mkdir -p /www/cgi-bin; echo ok > /www/healthz
    echo "[]" > /www/profiles
    log "INFO profile service listening on :8080"
    exec httpd -f -p 8080 -h /www
---
apiVersion: v1
kind: Service
metadata:
  name: r13-25-geo
spec:
  selector:
    app: r13-25-geo
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-01
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-01
  template:
    metadata:
      labels:
        app: r13-01
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          httpd -p 8080 -h /www; i=0
          while :; do for m in "ERROR connection refused" "FATAL out of memory" "ERROR permission denied"; do i=$((i+1)); log "INFO archived record=$i source=branch-office message=\"$m\""; sleep 5; done; done
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r13-02
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        app: r13-02
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /scratch
          for i in 1 2 3 4 5; do dd if=/dev/zero of=/scratch/part$i bs=1M count=8 2>/dev/null; log "INFO exported part $i/5"; sleep 2; done
          log "INFO merging parts"; sleep 240; log "INFO done"
        resources:
          limits:
            ephemeral-storage: 16Mi
        volumeMounts:
        - name: data
          mountPath: /scratch
      restartPolicy: Never
      volumes:
      - name: data
        emptyDir: {}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: r13-03
spec:
  serviceName: r13-03
  replicas: 2
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      partition: 1
  selector:
    matchLabels:
      app: r13-03
  template:
    metadata:
      labels:
        app: r13-03
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        env:
        - name: RELEASE
          value: '41'
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-04-calc
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-04-calc
  template:
    metadata:
      labels:
        app: r13-04-calc
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          cat > /www/cgi-bin/quote <<'EOF'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" > /proc/1/fd/1; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; }
          s=$(date +%s)
          reply "200 OK" 4.90 > /www/.last
          log "INFO GET /quote 200 duration=$$(( $(date +%s) - s ))s"
          cat /www/.last
          EOF
          chmod +x /www/cgi-bin/quote
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-04-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-04-api
  template:
    metadata:
      labels:
        app: r13-04-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          cat > /www/cgi-bin/shipping <<'EOF'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" > /proc/1/fd/1; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; }
          if out=$(exec 2>&1; timeout 2 wget -q -O - "$BACKEND_URL" || exit); then reply "200 OK" "$out"
          else [ $? -ne 143 ] || out="timed out after 2s"; log "ERROR GET $BACKEND_URL: $out"; reply "502 Bad Gateway" "upstream error"; fi
          EOF
          chmod +x /www/cgi-bin/shipping
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
        env:
        - name: BACKEND_URL
          value: http://$(R13_04_CALC_SERVICE_HOST):$(R13_04_CALC_SERVICE_PORT)/cgi-bin/quote
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-04
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-04
  template:
    metadata:
      labels:
        app: r13-04
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          httpd -p 8080 -h /www
          log "INFO started"
          while :; do
            if out=$(exec 2>&1; timeout 5 wget -q -O /dev/null "$UPSTREAM_URL" || exit); then
              log "INFO checkout done"; echo ok > /www/ready
            else
              [ $? -ne 143 ] || out="timed out after 5s"
              log "ERROR checkout failed: GET $UPSTREAM_URL: $out"; rm -f /www/ready
            fi
            sleep 3
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R13_04_API_SERVICE_HOST):$(R13_04_API_SERVICE_PORT)/cgi-bin/shipping
        readinessProbe:
          httpGet:
            path: /ready
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-05-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-05-db
  template:
    metadata:
      labels:
        app: r13-05-db
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          echo 3 > /www/rows
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
        env:
        - name: DB_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r13-05-auth
              key: db-password
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-05-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-05-api
  template:
    metadata:
      labels:
        app: r13-05-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          cat > /www/cgi-bin/orders <<'EOF'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" > /proc/1/fd/1; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; }
          if out=$(exec 2>&1; timeout 2 wget -q -O - "$BACKEND_URL" || exit); then reply "200 OK" "$out"
          else [ $? -ne 143 ] || out="timed out after 2s"; log "ERROR GET $BACKEND_URL: $out"; reply "502 Bad Gateway" "upstream error"; fi
          EOF
          chmod +x /www/cgi-bin/orders
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
        env:
        - name: BACKEND_URL
          value: http://$(R13_05_DB_SERVICE_HOST):$(R13_05_DB_SERVICE_PORT)/rows
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-05
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-05
  template:
    metadata:
      labels:
        app: r13-05
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          httpd -p 8080 -h /www
          log "INFO started"
          while :; do
            if out=$(exec 2>&1; timeout 5 wget -q -O /dev/null "$UPSTREAM_URL" || exit); then
              log "INFO order list done"; echo ok > /www/ready
            else
              [ $? -ne 143 ] || out="timed out after 5s"
              log "ERROR order list failed: GET $UPSTREAM_URL: $out"; rm -f /www/ready
            fi
            sleep 3
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R13_05_API_SERVICE_HOST):$(R13_05_API_SERVICE_PORT)/cgi-bin/orders
        readinessProbe:
          httpGet:
            path: /ready
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-06
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-06
  template:
    metadata:
      labels:
        app: r13-06
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          for k in batch queue_name retries; do grep -q "^$k=" /etc/app/settings.ini || { log "FATAL load settings: $k is required"; exit 2; }; done
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
        volumeMounts:
        - name: data
          mountPath: /etc/app
      volumes:
      - name: data
        configMap:
          name: r13-06-config
  strategy:
    type: Recreate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-07
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-07
  template:
    metadata:
      labels:
        app: r13-07
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
      nodeSelector:
        kubernetes.io/hostname: node3
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: r13-08
spec:
  serviceName: r13-08
  replicas: 1
  selector:
    matchLabels:
      app: r13-08
  template:
    metadata:
      labels:
        app: r13-08
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
        volumeMounts:
        - name: data
          mountPath: /data
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r13-08-data
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-09
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-09
  template:
    metadata:
      labels:
        app: r13-09
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          while :; do date > /www/feed; sleep 10; done
        volumeMounts:
        - name: data
          mountPath: /www
      initContainers:
      - name: front
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - name: front
          containerPort: 8080
        restartPolicy: Always
        volumeMounts:
        - name: data
          mountPath: /www
      volumes:
      - name: data
        emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-09-web
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-09-web
  template:
    metadata:
      labels:
        app: r13-09-web
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          httpd -p 8080 -h /www
          log "INFO started"
          while :; do
            if out=$(exec 2>&1; timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" || exit); then
              log "INFO feed fetch done"; echo ok > /www/ready
            else
              [ $? -ne 143 ] || out="timed out after 3s"
              log "ERROR feed fetch failed: GET $UPSTREAM_URL: $out"; rm -f /www/ready
            fi
            sleep 3
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R13_09_SERVICE_HOST):$(R13_09_SERVICE_PORT)/feed
        readinessProbe:
          httpGet:
            path: /ready
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-10
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-10
  template:
    metadata:
      labels:
        app: r13-10
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          [ -f /etc/app/local.conf ] || log "WARN /etc/app/local.conf not found, using defaults"
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
        volumeMounts:
        - name: data
          mountPath: /etc/app
        envFrom:
        - secretRef:
            name: r13-10-extra
            optional: true
      volumes:
      - name: data
        configMap:
          name: r13-10-local
          optional: true
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-11
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-11
  template:
    metadata:
      labels:
        app: r13-11
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-12
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-12
  template:
    metadata:
      labels:
        app: r13-12
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
      nodeSelector:
        disktype: nvme
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-13-cache
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-13-cache
  template:
    metadata:
      labels:
        app: r13-13-cache
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          log "INFO allocating $CACHE_MB MB of slabs"
          exec awk -v n="$CACHE_MB" 'BEGIN { s="x"; for (i=0;i<20;i++) s=s s; for (i=0;i<n;i++) slab[i]=s i; system("echo 1 > /www/session; httpd -f -p 8080 -h /www") }'
        env:
        - name: CACHE_MB
          value: '64'
        resources:
          limits:
            memory: 24Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-13
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-13
  template:
    metadata:
      labels:
        app: r13-13
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          httpd -p 8080 -h /www
          log "INFO started"
          while :; do
            if out=$(exec 2>&1; timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" || exit); then
              log "INFO session read done"; echo ok > /www/ready
            else
              [ $? -ne 143 ] || out="timed out after 3s"
              log "ERROR session read failed: GET $UPSTREAM_URL: $out"; rm -f /www/ready
            fi
            sleep 3
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R13_13_CACHE_SERVICE_HOST):$(R13_13_CACHE_SERVICE_PORT)/session
        readinessProbe:
          httpGet:
            path: /ready
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-14
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-14
  template:
    metadata:
      labels:
        app: r13-14
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          log "INFO loading /etc/app/app.conf"
          . /etc/app/app.conf
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
        volumeMounts:
        - name: data
          mountPath: /etc/app
      volumes:
      - name: data
        configMap:
          name: r13-14-config
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-15-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-15-api
  template:
    metadata:
      labels:
        app: r13-15-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          echo 2 > /www/cart
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-15
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-15
  template:
    metadata:
      labels:
        app: r13-15
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          httpd -p 8080 -h /www
          log "INFO started"
          while :; do
            if out=$(exec 2>&1; timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" || exit); then
              log "INFO cart sync done"; echo ok > /www/ready
            else
              [ $? -ne 143 ] || out="timed out after 3s"
              log "ERROR cart sync failed: GET $UPSTREAM_URL: $out"; rm -f /www/ready
            fi
            sleep 3
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R13_15_API_SERVICE_HOST):$(R13_15_API_SERVICE_PORT)/cart
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-16
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-16
  template:
    metadata:
      labels:
        app: r13-16
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
        volumeMounts:
        - name: data
          mountPath: /etc/site
      volumes:
      - name: data
        configMap:
          name: r13-16-config
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-17-store
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-17-store
  template:
    metadata:
      labels:
        app: r13-17-store
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          cat > /www/cgi-bin/put <<'EOF'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" > /proc/1/fd/1; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; }
          echo "r$(date +%s)" > /spool/in; read -r res < /spool/out
          if [ "$res" = ok ]; then reply "200 OK" stored; else reply "500 Internal Server Error" error; fi
          EOF
          chmod +x /www/cgi-bin/put
          mkdir -p /spool; mkfifo /spool/in /spool/out
          exec 3<>/spool/in 4<>/spool/out
          httpd -p 8080 -h /www
          log "INFO listening on :8080"
          while read -r id; do touch "/spool/$id"; echo "/spool/$id"; done <&3 | (ulimit -n 16; exec awk '{
            t = strftime("%Y-%m-%dT%H:%M:%SZ")
            if ((getline rec < $0) < 0) { print t " ERROR open " $0 ": " (ERRNO == 24 ? "Too many open files" : "errno " ERRNO) > "/dev/stderr"; print "err" }
            else { print t " INFO stored " $0 > "/dev/stderr"; print "ok" }
            fflush()
          }' >&4)
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-17
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-17
  template:
    metadata:
      labels:
        app: r13-17
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          httpd -p 8080 -h /www
          log "INFO started"
          while :; do
            if out=$(exec 2>&1; timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" || exit); then
              log "INFO receipt upload done"; echo ok > /www/ready
            else
              [ $? -ne 143 ] || out="timed out after 3s"
              log "ERROR receipt upload failed: GET $UPSTREAM_URL: $out"; rm -f /www/ready
            fi
            sleep 3
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R13_17_STORE_SERVICE_HOST):$(R13_17_STORE_SERVICE_PORT)/cgi-bin/put
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-18-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-18-api
  template:
    metadata:
      labels:
        app: r13-18-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          cat > /www/cgi-bin/rates <<'EOF'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" > /proc/1/fd/1; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; }
          w=$(date +%H%M); read -r last c 2>/dev/null < /www/.count; [ "$last" = "$w" ] || c=0
          c=$((c+1)); echo "$w $c" > /www/.count
          if [ $c -gt "$REQUESTS_PER_MINUTE" ]; then log "WARN $REMOTE_ADDR GET /rates 429"; reply "429 Too Many Requests" "retry later"
          else log "INFO $REMOTE_ADDR GET /rates 200"; reply "200 OK" 1.08; fi
          EOF
          chmod +x /www/cgi-bin/rates
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
        envFrom:
        - configMapRef:
            name: r13-18-api
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-18
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-18
  template:
    metadata:
      labels:
        app: r13-18
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          httpd -p 8080 -h /www
          log "INFO started"
          while :; do
            if out=$(exec 2>&1; timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" || exit); then
              log "INFO price refresh done"; echo ok > /www/ready
            else
              [ $? -ne 143 ] || out="timed out after 3s"
              log "ERROR price refresh failed: GET $UPSTREAM_URL: $out"; rm -f /www/ready
            fi
            sleep 3
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R13_18_API_SERVICE_HOST):$(R13_18_API_SERVICE_PORT)/cgi-bin/rates
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r13-19
spec:
  backoffLimit: 6
  template:
    metadata:
      labels:
        app: r13-19
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          [ "$BATCH" = closed ] || { log "WARN batch still open, try again later"; exit 75; }
          log "INFO settled 214 entries"
        env:
        - name: BATCH
          valueFrom:
            configMapKeyRef:
              name: r13-19-state
              key: batch
      restartPolicy: Never
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-20
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-20
  template:
    metadata:
      labels:
        app: r13-20
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          for i in 1 2 3 4 5 6 7 8 9; do log "INFO loading dictionary $i/9"; sleep 5; done
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
        livenessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 3
          timeoutSeconds: 3
          initialDelaySeconds: 3
          failureThreshold: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-21
spec:
  replicas: 2
  selector:
    matchLabels:
      app: r13-21
  template:
    metadata:
      labels:
        app: r13-21
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
      initContainers:
      - name: index
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          i=0
          while [ $i -lt "$SHARDS" ]; do i=$((i+1)); log "INFO indexing shard $i/$SHARDS"; sleep 5; done
        env:
        - name: SHARDS
          value: '1'
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 100%
      maxSurge: 0
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-22
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-22
  template:
    metadata:
      labels:
        app: r13-22
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
        volumeMounts:
        - name: data
          mountPath: /data
      nodeSelector:
        kubernetes.io/hostname: node2
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r13-22-data
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-23-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-23-api
  template:
    metadata:
      labels:
        app: r13-23-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          echo 12 > /www/stock
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-23
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-23
  template:
    metadata:
      labels:
        app: r13-23
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          httpd -p 8080 -h /www
          log "INFO started"
          while :; do
            if out=$(exec 2>&1; timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" || exit); then
              log "INFO stock lookup done"; echo ok > /www/ready
            else
              [ $? -ne 143 ] || out="timed out after 3s"
              log "ERROR stock lookup failed: GET $UPSTREAM_URL: $out"; rm -f /www/ready
            fi
            sleep 3
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R13_23_API_SERVICE_HOST):$(R13_23_API_SERVICE_PORT)/stock
        readinessProbe:
          httpGet:
            path: /ready
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-24
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-24
  template:
    metadata:
      labels:
        app: r13-24
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
      initContainers:
      - name: migrate
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          log "INFO migrate 4.17"
          case $DB_DRIVER in postgres|mysql|sqlite) log "INFO no change";; *) log "ERROR database driver: unknown driver $DB_DRIVER"; exit 1;; esac
        env:
        - name: DB_DRIVER
          value: postgress
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-25-geo
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-25-geo
  template:
    metadata:
      labels:
        app: r13-25-geo
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: geo
        image: lab.local/busybox:1
        command:
        - /opt/bin/geo
        volumeMounts:
        - name: data
          mountPath: /opt/bin
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
      volumes:
      - name: data
        configMap:
          name: r13-25-bin
          defaultMode: 493
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r13-25
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r13-25
  template:
    metadata:
      labels:
        app: r13-25
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /www/cgi-bin; echo ok > /www/healthz
          httpd -p 8080 -h /www
          log "INFO started"
          while :; do
            if out=$(exec 2>&1; timeout 3 wget -q -O /dev/null "$UPSTREAM_URL" || exit); then
              log "INFO hotel search done"; echo ok > /www/ready
            else
              [ $? -ne 143 ] || out="timed out after 3s"
              log "ERROR hotel search failed: GET $UPSTREAM_URL: $out"; rm -f /www/ready
            fi
            sleep 3
          done
        env:
        - name: UPSTREAM_URL
          value: http://$(R13_25_GEO_SERVICE_HOST):$(R13_25_GEO_SERVICE_PORT)/nearby
        readinessProbe:
          httpGet:
            path: /ready
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        ports:
        - containerPort: 8080
