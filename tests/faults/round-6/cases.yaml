apiVersion: v1
kind: Service
metadata:
  name: r6-01-be
spec:
  selector:
    app: r6-01-be
  ports:
  - name: api
    port: 80
    targetPort: 9090
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r6-02-be
spec:
  selector:
    app: r6-02-be
  ports:
  - name: api
    port: 80
    targetPort: 8080
    protocol: UDP
---
apiVersion: v1
kind: Service
metadata:
  name: r6-03-be
spec:
  selector:
    app: r6-03-be
  ports:
  - name: api
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r6-04-db
spec:
  selector:
    app: r6-04-db
  ports:
  - name: api
    port: 27017
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r6-05-be
spec:
  selector:
    app: r6-05-be
  ports:
  - name: api
    port: 80
    targetPort: 8081
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r6-08-db
spec:
  selector:
    app: r6-08-db
  ports:
  - name: api
    port: 27017
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r6-09-api
spec:
  selector:
    app: r6-09-api
  ports:
  - name: api
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r6-09-be
spec:
  selector:
    app: r6-09-be
  ports:
  - name: api
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r6-11
spec:
  selector:
    app: r6-11
  ports:
  - name: api
    port: 80
    targetPort: 9102
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r6-15-api
spec:
  selector:
    app: r6-15-api
  ports:
  - name: api
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r6-15-be
spec:
  selector:
    app: r6-15-be
  ports:
  - name: api
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r6-17
spec:
  selector:
    app: r6-17-b
  ports:
  - name: api
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r6-23-api
spec:
  selector:
    app: r6-23-api
  ports:
  - name: api
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r6-23-kv
spec:
  selector:
    app: r6-23-kv
  ports:
  - name: api
    port: 6379
    targetPort: 6379
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r6-24-be
spec:
  selector:
    app: r6-24-be
  ports:
  - name: api
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Secret
metadata:
  name: r6-04
stringData:
  username: geo
  password: t4kq81zz
---
apiVersion: v1
kind: Secret
metadata:
  name: r6-04-db
stringData:
  users: |
    backup:h8w2ce:read
    geo:t4kq81zz:readWrite
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r6-05-be
data:
  profile: |
    #!/bin/sh
    log() { echo "$(date -u +%FT%TZ) $*" >&2; }
    mkdir -p /tmp/www/v1; echo "[]" > /tmp/www/v1/profiles
    log "INFO profile server listening on :8081"
    exec httpd -f -p 8081 -h /tmp/www
  geo: |
    #!/bin/sh
    log() { echo "$(date -u +%FT%TZ) $*" >&2; }
    mkdir -p /tmp/www/v1; echo "[]" > /tmp/www/v1/nearby
    log "INFO geo server listening on :8083"
    exec httpd -f -p 8083 -h /tmp/www
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r6-06
data:
  app.conf: |
    listen=8080
    store_path=/tmp/geo
    cache_ttl=60
---
apiVersion: v1
kind: Secret
metadata:
  name: r6-08
stringData:
  username: rate
  password: m2vx77ab
---
apiVersion: v1
kind: Secret
metadata:
  name: r6-08-db
stringData:
  users: |
    backup:h8w2ce:read
    rate:m2vx77ab:readWrite
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r6-09-cfg
data:
  flags: |
    newRanking=on
    catalogV2Reads=off
    bannerTest=off
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r6-10
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r6-10
  hostPath:
    path: /tmp/r6-10
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r6-10-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r6-10
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: r6-20
spec:
  hard:
    requests.memory: 32Mi
  scopes:
  - Terminating
---
apiVersion: v1
kind: Secret
metadata:
  name: r6-21
stringData:
  username: orders
  db-password: q9f3ll20
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r6-22
  labels:
    tier: standard
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r6-22
  hostPath:
    path: /tmp/r6-22
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r6-22-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r6-22
  resources:
    requests:
      storage: 1Gi
  selector:
    matchLabels:
      tier: fast
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r6-23-kv
data:
  kv.conf: |
    port 6379
    maxmemory 16mb
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-01
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-01
  template:
    metadata:
      labels:
        app: r6-01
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          while :; do
            if out=$(timeout 3 wget -qO- "$UPSTREAM_URL" 2>&1); then
              echo ok > /tmp/www/ready; log "INFO request completed status=200"
            else
              rm -f /tmp/www/ready; log "ERROR load timeline: $out"
            fi
            sleep 3
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R6_01_BE_SERVICE_HOST):80/healthz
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
  name: r6-01-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-01-be
  template:
    metadata:
      labels:
        app: r6-01-be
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
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-02
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-02
  template:
    metadata:
      labels:
        app: r6-02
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          while :; do
            if out=$(timeout 3 wget -qO- "$UPSTREAM_URL" 2>&1); then
              echo ok > /tmp/www/ready; log "INFO request completed status=200"
            else
              rm -f /tmp/www/ready; log "ERROR could not retrieve currencies: code=Unavailable"
            fi
            sleep 3
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R6_02_BE_SERVICE_HOST):80/healthz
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
  name: r6-02-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-02-be
  template:
    metadata:
      labels:
        app: r6-02-be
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
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-03
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-03
  template:
    metadata:
      labels:
        app: r6-03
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          set -eu
          log "INFO storefront 2.8.1 starting"
          printf 'catalog=%s\ncart=%s\n' "$CATALOG_ADDR" "$CART_ADDR" > /tmp/routes
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        env:
        - name: CATALOG_ADDR
          value: http://$(R6_03_BE_SERVICE_HOST):80
        - name: CART_ADDR
          value: http://$(R6_03_BE_SERVICE_HOST):80
        - name: LOG_LEVEL
          value: info
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
  strategy:
    type: Recreate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-03-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-03-be
  template:
    metadata:
      labels:
        app: r6-03-be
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
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-04
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-04
  template:
    metadata:
      labels:
        app: r6-04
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          while :; do
            if out=$(timeout 3 wget -qO- "$UPSTREAM_URL?u=$DB_USER&p=$DB_PASSWORD" 2>&1); then
              echo ok > /tmp/www/ready; log "INFO request completed status=200"
            else
              rm -f /tmp/www/ready; log "ERROR store session: $out"
            fi
            sleep 3
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R6_04_DB_SERVICE_HOST):27017/cgi-bin/api
        - name: DB_USER
          valueFrom:
            secretKeyRef:
              name: r6-04
              key: username
        - name: DB_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r6-04
              key: password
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
  name: r6-04-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-04-db
  template:
    metadata:
      labels:
        app: r6-04-db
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          cat > /tmp/www/cgi-bin/api <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; exit; }
          u=${QUERY_STRING%%&*}; u=${u#u=}; p=${QUERY_STRING#*&p=}
          row=$(grep "^$u:$p:" /etc/db/users) || { log "I ACCESS authentication failed principal=$u db=app client=$REMOTE_ADDR"; reply '401 Unauthorized' 'code 18'; }
          case "${row##*:}" in *readWrite*) reply '200 OK' '{"n":1}';; esac
          log "I COMMAND not authorized on app to execute command { insert: records } user=$u"
          reply '403 Forbidden' 'code 13'
          END
          chmod +x /tmp/www/cgi-bin/api
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        volumeMounts:
        - name: config
          mountPath: /etc/db
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
      volumes:
      - name: config
        secret:
          secretName: r6-04-db
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-05
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-05
  template:
    metadata:
      labels:
        app: r6-05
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          while :; do
            if out=$(timeout 3 wget -qO- "$UPSTREAM_URL" 2>&1); then
              echo ok > /tmp/www/ready; log "INFO request completed status=200"
            else
              rm -f /tmp/www/ready; log "ERROR GetProfiles failed: $out"
            fi
            sleep 3
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R6_05_BE_SERVICE_HOST):80/v1/profiles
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
  name: r6-05-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-05-be
  template:
    metadata:
      labels:
        app: r6-05-be
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: profile
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 32Mi
        ports:
        - containerPort: 8081
        command:
        - /app/geo
        volumeMounts:
        - name: config
          mountPath: /app
      volumes:
      - name: config
        configMap:
          name: r6-05-be
          defaultMode: 493
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-06
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-06
  template:
    metadata:
      labels:
        app: r6-06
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          log "INFO reading /etc/app/app.conf"
          . /etc/app/app.conf
          mkdir -p "$store_path" 2>/dev/null || { log "FATAL cannot initialise store"; exit 2; }
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        volumeMounts:
        - name: config
          mountPath: /etc/app
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
      volumes:
      - name: config
        configMap:
          name: r6-06
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-07
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-07
  template:
    metadata:
      labels:
        app: r6-07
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          while :; do log "INFO replayed archived line: \"2023-02-11 ERROR connection refused: db:5432\" indexed=1 rejected=0"; sleep 6; done
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        volumeMounts:
        - name: config
          mountPath: /etc/extra
      volumes:
      - name: config
        configMap:
          name: r6-07-extra
          optional: true
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-08
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-08
  template:
    metadata:
      labels:
        app: r6-08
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          while :; do
            if out=$(timeout 3 wget -qO- "$UPSTREAM_URL?u=$DB_USER&p=$DB_PASSWORD" 2>&1); then
              echo ok > /tmp/www/ready; log "INFO request completed status=200"
            else
              rm -f /tmp/www/ready; log "ERROR failed to save rate plan"
            fi
            sleep 3
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R6_08_DB_SERVICE_HOST):27017/cgi-bin/api
        - name: DB_USER
          valueFrom:
            secretKeyRef:
              name: r6-08
              key: username
        - name: DB_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r6-08
              key: password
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
  name: r6-08-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-08-db
  template:
    metadata:
      labels:
        app: r6-08-db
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          cat > /tmp/www/cgi-bin/api <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; exit; }
          u=${QUERY_STRING%%&*}; u=${u#u=}; p=${QUERY_STRING#*&p=}
          row=$(grep "^$u:$p:" /etc/db/users) || { log "I ACCESS authentication failed principal=$u db=app client=$REMOTE_ADDR"; reply '401 Unauthorized' 'code 18'; }
          case "${row##*:}" in *readWrite*) reply '200 OK' '{"n":1}';; esac
          log "I COMMAND not authorized on app to execute command { insert: records } user=$u"
          reply '403 Forbidden' 'code 13'
          END
          chmod +x /tmp/www/cgi-bin/api
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        volumeMounts:
        - name: config
          mountPath: /etc/db
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
      volumes:
      - name: config
        secret:
          secretName: r6-08-db
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-09
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-09
  template:
    metadata:
      labels:
        app: r6-09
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          while :; do
            if out=$(timeout 3 wget -qO- "$UPSTREAM_URL" 2>&1); then
              echo ok > /tmp/www/ready; log "INFO request completed status=200"
            else
              rm -f /tmp/www/ready; log "ERROR render product page: $out"
            fi
            sleep 3
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R6_09_API_SERVICE_HOST):80/cgi-bin/api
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
  name: r6-09-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-09-api
  template:
    metadata:
      labels:
        app: r6-09-api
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          cat > /tmp/www/cgi-bin/api <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; exit; }
          body=$(timeout 2 wget -qO- "$CATALOG_URL" 2>&1) || { log "WARN catalog lookup: $body"; reply '502 Bad Gateway' error; }
          reply '200 OK' "$body"
          END
          chmod +x /tmp/www/cgi-bin/api
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        env:
        - name: CATALOG_URL
          value: http://$(R6_09_BE_SERVICE_HOST):80/cgi-bin/api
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
  name: r6-09-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-09-be
  template:
    metadata:
      labels:
        app: r6-09-be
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          cat > /tmp/www/cgi-bin/api <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; exit; }
          src=/tmp/catalog.json
          grep -q '^catalogV2Reads=on' /etc/app/flags && src=/tmp/catalog-v2.json
          body=$(cat "$src" 2>/dev/null) || { log "ERROR GetProduct: code=Internal"; reply '500 Internal Server Error' error; }
          reply '200 OK' "$body"
          END
          chmod +x /tmp/www/cgi-bin/api
          echo "[]" > /tmp/catalog.json
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        volumeMounts:
        - name: config
          mountPath: /etc/app
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
      volumes:
      - name: config
        configMap:
          name: r6-09-cfg
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-10
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-10
  template:
    metadata:
      labels:
        app: r6-10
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
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r6-10-datastore
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-11
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-11
  template:
    metadata:
      labels:
        app: r6-11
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          log "INFO listening on :$PORT"
          exec httpd -f -p "$PORT" -h /tmp/www
        ports:
        - containerPort: 8080
        env:
        - name: PORT
          value: '9102'
        readinessProbe:
          httpGet:
            path: /healthz
            port: 9102
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-12
spec:
  replicas: 2
  selector:
    matchLabels:
      app: r6-12
  template:
    metadata:
      labels:
        app: r6-12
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
  name: r6-13
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-13
  template:
    metadata:
      labels:
        app: r6-13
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          log "INFO loading model"
          for i in 1 2 3 4 5 6 7 8; do sleep 5; log "INFO shard $i/8 loaded"; done
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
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
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          initialDelaySeconds: 2
          failureThreshold: 2
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: r6-14
spec:
  replicas: 1
  serviceName: r6-14
  selector:
    matchLabels:
      app: r6-14
  template:
    metadata:
      labels:
        app: r6-14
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          i=0
          while :; do
            i=$((i+1))
            if dd if=/dev/urandom of=/data/seg-$i bs=64k count=8 2>/dev/null; then
              echo ok > /tmp/www/ready; log "INFO segment $i committed"
            else
              rm -f /tmp/www/ready /data/seg-$i; log "ERROR segment $i: commit failed, will retry"; i=$((i-1))
            fi
            sleep 3
          done
        ports:
        - containerPort: 8080
        volumeMounts:
        - name: data
          mountPath: /data
        readinessProbe:
          httpGet:
            path: /ready
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
      volumes:
      - name: data
        emptyDir:
          medium: Memory
          sizeLimit: 4Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-15
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-15
  template:
    metadata:
      labels:
        app: r6-15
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          while :; do
            if out=$(timeout 3 wget -qO- "$UPSTREAM_URL" "$RATES_URL" 2>&1); then
              echo ok > /tmp/www/ready; log "INFO request completed status=200"
            else
              rm -f /tmp/www/ready; log "ERROR search failed: $out"
            fi
            sleep 3
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R6_15_API_SERVICE_HOST):80/healthz
        - name: RATES_URL
          value: http://$(R6_15_BE_SERVICE_HOST):80/healthz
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
  name: r6-15-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-15-api
  template:
    metadata:
      labels:
        app: r6-15-api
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
  strategy:
    type: Recreate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-15-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-15-be
  template:
    metadata:
      labels:
        app: r6-15-be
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
  strategy:
    type: Recreate
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r6-16
spec:
  backoffLimit: 4
  template:
    metadata:
      labels:
        app: r6-16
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          if [ ! -f /work/checkpoint ]; then touch /work/checkpoint; log "ERROR batch 1: transaction aborted"; exit 1; fi
          log "INFO 412 rows migrated"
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
  name: r6-17-a
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-17-a
  template:
    metadata:
      labels:
        app: r6-17-a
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
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-17-b
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-17-b
  template:
    metadata:
      labels:
        app: r6-17-b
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
          periodSeconds: 5
          timeoutSeconds: 3
      tolerations:
      - key: dedicated
        value: gpu
        effect: NoSchedule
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
  name: r6-18
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-18
  template:
    metadata:
      labels:
        app: r6-18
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
          periodSeconds: 5
          timeoutSeconds: 3
        livenessProbe:
          httpGet:
            path: /healthz
            port: 8090
          periodSeconds: 5
          timeoutSeconds: 3
          initialDelaySeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-19
spec:
  replicas: 3
  selector:
    matchLabels:
      app: r6-19
  template:
    metadata:
      labels:
        app: r6-19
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
          periodSeconds: 5
          timeoutSeconds: 3
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels:
                app: r6-19
            topologyKey: kubernetes.io/hostname
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r6-20
spec:
  template:
    metadata:
      labels:
        app: r6-20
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          log "INFO export started"; sleep 20; log "INFO export finished"
      restartPolicy: Never
      activeDeadlineSeconds: 3600
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-21
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-21
  template:
    metadata:
      labels:
        app: r6-21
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
        env:
        - name: DB_USER
          valueFrom:
            secretKeyRef:
              name: r6-21
              key: username
        - name: DB_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r6-21
              key: password
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-22
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-22
  template:
    metadata:
      labels:
        app: r6-22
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
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r6-22-data
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-23
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-23
  template:
    metadata:
      labels:
        app: r6-23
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          while :; do
            if out=$(timeout 3 wget -qO- "$UPSTREAM_URL" 2>&1); then
              echo ok > /tmp/www/ready; log "INFO request completed status=200"
            else
              rm -f /tmp/www/ready; log "ERROR checkout: failed to get user cart: $out"
            fi
            sleep 3
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R6_23_API_SERVICE_HOST):80/cgi-bin/api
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
  name: r6-23-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-23-api
  template:
    metadata:
      labels:
        app: r6-23-api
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          cat > /tmp/www/cgi-bin/api <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; exit; }
          r=$(echo "GET cart" | timeout 2 nc "$KV_HOST" 6379 2>&1)
          [ "$r" = +OK ] && reply '200 OK' '{}'
          log "ERROR cannot access cart storage: $r"
          reply '500 Internal Server Error' error
          END
          chmod +x /tmp/www/cgi-bin/api
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        env:
        - name: KV_HOST
          value: $(R6_23_KV_SERVICE_HOST)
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
  name: r6-23-kv
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-23-kv
  template:
    metadata:
      labels:
        app: r6-23-kv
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          cat > /tmp/session <<'END'
          #!/bin/sh
          pass=$(awk '$1=="requirepass"{print $2}' /etc/kv/kv.conf)
          read -r cmd arg || exit
          if [ "$cmd" = AUTH ] && [ "$arg" = "$pass" ]; then pass=; read -r cmd arg; fi
          if [ -n "$pass" ]; then echo '-NOAUTH Authentication required.'; else echo +OK; fi
          END
          chmod +x /tmp/session
          log "* Ready to accept connections tcp"
          exec nc -ll -p 6379 -e /tmp/session
        ports:
        - containerPort: 6379
        volumeMounts:
        - name: config
          mountPath: /etc/kv
      volumes:
      - name: config
        configMap:
          name: r6-23-kv
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-24
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-24
  template:
    metadata:
      labels:
        app: r6-24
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          while :; do
            if out=$(timeout 3 wget -qO- "$UPSTREAM_URL" 2>&1); then
              echo ok > /tmp/www/ready; log "INFO request completed status=200"
            else
              rm -f /tmp/www/ready; log "ERROR recommendations: context deadline exceeded"
            fi
            sleep 5
          done
        ports:
        - containerPort: 8080
        env:
        - name: UPSTREAM_URL
          value: http://$(R6_24_BE_SERVICE_HOST):80/cgi-bin/api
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
  name: r6-24-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-24-be
  template:
    metadata:
      labels:
        app: r6-24-be
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 20m
            memory: 8Mi
          limits:
            cpu: 50m
            memory: 48Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          cat > /tmp/www/cgi-bin/api <<'END'
          #!/bin/sh
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          reply() { printf 'HTTP/1.0 %s\r\nContent-Type: text/plain\r\n\r\n%s\n' "$1" "$2"; exit; }
          r=$(timeout 4 awk 'BEGIN{for(i=0;i<120000;i++)s+=i;print s}') || reply '503 Service Unavailable' error
          reply '200 OK' "$r"
          END
          chmod +x /tmp/www/cgi-bin/api
          i=0
          while [ "$i" -lt "$BG_WORKERS" ]; do sha256sum /dev/zero & i=$((i+1)); done
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        env:
        - name: BG_WORKERS
          value: '0'
  strategy:
    type: Recreate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r6-25
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r6-25
  template:
    metadata:
      labels:
        app: r6-25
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          mkdir -p /tmp/www/cgi-bin; echo ok > /tmp/www/healthz
          log "WARN cache miss: cannot open /tmp/index, rebuilding"
          sleep 20
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        ports:
        - containerPort: 8080
        startupProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 30
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        livenessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      initContainers:
      - name: setup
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
          log() { echo "$(date -u +%FT%TZ) $*" >&2; }
          for i in 1 2 3; do log "WARN lease held by previous owner, retrying"; sleep 5; done; log "INFO lease acquired"
