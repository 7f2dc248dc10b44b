apiVersion: v1
kind: Service
metadata:
  name: r8-03
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r8-17-rates
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
  selector:
    app: r8-17-rates
---
apiVersion: v1
kind: Service
metadata:
  name: r8-17-api
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
  selector:
    app: r8-17-api
---
apiVersion: v1
kind: Service
metadata:
  name: r8-18-store
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
  selector:
    app: r8-18-store
---
apiVersion: v1
kind: Service
metadata:
  name: r8-18-api
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
  selector:
    app: r8-18-api
---
apiVersion: v1
kind: Service
metadata:
  name: r8-19-db
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
  selector:
    app: r8-19-db
---
apiVersion: v1
kind: Service
metadata:
  name: r8-19-api
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
  selector:
    app: r8-19-api
---
apiVersion: v1
kind: Service
metadata:
  name: r8-22-cart
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
  selector:
    app: r8-22-cart
---
apiVersion: v1
kind: Service
metadata:
  name: r8-23-auth
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
  selector:
    app: r8-23-auth
---
apiVersion: v1
kind: Service
metadata:
  name: r8-24
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
  selector:
    app: r8-24
---
apiVersion: v1
kind: Service
metadata:
  name: r8-25-db
spec:
  ports:
  - name: main
    port: 5432
    targetPort: 5432
  selector:
    app: r8-25-db
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r8-01
provisioner: kubernetes.io/no-provisioner
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r8-01-vol
  labels:
    tier: standard
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r8-01
  hostPath:
    path: /var/lib/r8-01-vol
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r8-01-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r8-01
  resources:
    requests:
      storage: 1Gi
  selector:
    matchLabels:
      tier: premium
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: r8-02
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r8-02-routes
data:
  default: v3
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: r8-02
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: r8-02
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: r8-02
subjects:
- kind: ServiceAccount
  name: r8-02
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: r8-03-1
  labels:
    kubernetes.io/service-name: r8-03
addressType: IPv4
ports:
- name: main
  port: 8080
endpoints: []
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r8-09-bin
binaryData:
  server: f0VMRgIBAQAAAAAAAAAAAAIAtwABAAAAeABAAAAAAABAAAAAAAAAAAAAAAAAAAAAAAAAAEAAOAABAAAAAAAAAAEAAAAFAAAAAAAAAAAAAAAAAEAAAAAAAAAAQAAAAAAAhAAAAAAAAACEAAAAAAAAAAAAAQAAAAAAAACA0qgLgNIBAADU
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r8-10
provisioner: kubernetes.io/no-provisioner
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r8-10-vol
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r8-10
  hostPath:
    path: /var/lib/r8-10-vol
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
  name: r8-10-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r8-10
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r8-11
data:
  app.conf: |
    region=eu-1
    pool_size=2O
    timeout=30
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r8-16
provisioner: kubernetes.io/no-provisioner
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r8-16-vol
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r8-16
  hostPath:
    path: /var/lib/r8-16-vol
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r8-16-export
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r8-16
  resources:
    requests:
      storage: 1Gi
  volumeName: r8-16-vol
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r8-17-rates
data:
  api: |
    #!/bin/sh
    log() { echo "$(date -u +%FT%TZ) $*"; }
    rate=$(awk "BEGIN { print 108 / 100 }")
    sleep 6
    log "INFO GET /rate 200 rate=$rate" >&2
    printf 'Content-Type: text/plain\r\n\r\nok\n'
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r8-17-api
data:
  api: |
    #!/bin/sh
    log() { echo "$(date -u +%FT%TZ) $*"; }
    if out=$(timeout 10 wget -qO- "$UPSTREAM_URL" 2>&1); then
      log "INFO GET /quote 200" >&2; printf 'Content-Type: text/plain\r\n\r\nok\n'
    else
      log "ERROR GET /quote: $out" >&2; printf 'HTTP/1.0 502 Bad Gateway\r\n\r\n'
    fi
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r8-18-api
data:
  api: |
    #!/bin/sh
    log() { echo "$(date -u +%FT%TZ) $*"; }
    if out=$(timeout 10 wget -qO- "$UPSTREAM_URL" 2>&1); then
      log "INFO GET /profile 200" >&2; printf 'Content-Type: text/plain\r\n\r\nok\n'
    else
      log "ERROR GET /profile: $out" >&2; printf 'HTTP/1.0 502 Bad Gateway\r\n\r\n'
    fi
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r8-19-db
data:
  api: |
    #!/bin/sh
    log() { echo "$(date -u +%FT%TZ) $*"; }
    sleep 0.3
    printf 'Content-Type: text/plain\r\n\r\nok\n'
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r8-19-api-v1
data:
  api: |
    #!/bin/sh
    log() { echo "$(date -u +%FT%TZ) $*"; }
    t=$(date +%s)
    wget -qO /dev/null "$DB_URL?ids=1-12"
    log "INFO GET /bids 200 items=12 took=$(($(date +%s)-t))s" >&2
    printf 'Content-Type: text/plain\r\n\r\nok\n'
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r8-19-api-v2
data:
  api: |
    #!/bin/sh
    log() { echo "$(date -u +%FT%TZ) $*"; }
    t=$(date +%s)
    for id in $(seq 1 12); do wget -qO /dev/null "$DB_URL?ids=$id"; done
    log "INFO GET /bids 200 items=12 took=$(($(date +%s)-t))s" >&2
    printf 'Content-Type: text/plain\r\n\r\nok\n'
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: r8-20
value: 0
preemptionPolicy: Never
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: r8-20
spec:
  hard:
    requests.memory: 80Mi
  scopeSelector:
    matchExpressions:
    - scopeName: PriorityClass
      operator: In
      values:
      - r8-20
---
apiVersion: v1
kind: Secret
metadata:
  name: r8-23-keys
stringData:
  signing: example-value
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r8-25-db-conf
data:
  db.conf: |
    max_connections=50
    read_only=off
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r8-25-db
data:
  session: |
    #!/bin/sh
    . /tmp/db.conf
    read -r verb rest
    if [ "$verb" = INSERT ] && [ "$read_only" = on ]; then echo "ERROR 25006: cannot execute INSERT in a read-only transaction"; else echo OK; fi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-01
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-01
  template:
    metadata:
      labels:
        app: r8-01
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
        volumeMounts:
        - name: data
          mountPath: /data
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r8-01-data
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-02
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-02
  template:
    metadata:
      labels:
        app: r8-02
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          httpd -p 8080 -h /tmp/www
          sa=/var/run/secrets/kubernetes.io/serviceaccount
          while :; do
            if out=$(timeout 8 wget --no-check-certificate -qO /tmp/routes --header "Authorization: Bearer $(cat $sa/token)" "https://$KUBERNETES_SERVICE_HOST/api/v1/namespaces/$(cat $sa/namespace)/configmaps" 2>&1)
            then log "INFO routes synced"; echo ok > /tmp/www/healthz
            else log "ERROR route sync failed: $(echo "$out" | tail -n 1)"; rm -f /tmp/www/healthz; fi
            sleep 10
          done
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      serviceAccountName: r8-02
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-03-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-03-api
  template:
    metadata:
      labels:
        app: r8-03-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-03-web
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-03-web
  template:
    metadata:
      labels:
        app: r8-03-web
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          httpd -p 8080 -h /tmp/www
          while :; do
            if out=$(timeout 2 wget -qO- "$UPSTREAM_URL" 2>&1); then log "INFO GET /stock ok"; echo ok > /tmp/www/healthz
            else log "ERROR GET /stock failed: ${out:-deadline exceeded after 2000ms}"; rm -f /tmp/www/healthz; fi
            sleep 5
          done 2>/dev/null
        env:
        - name: UPSTREAM_URL
          value: http://$(R8_03_SERVICE_HOST):8080/healthz
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-04
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-04
  template:
    metadata:
      labels:
        app: r8-04
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          httpd -p 8080 -h /tmp/www
          seq 1 60000 > /tmp/catalog
          n=0
          while :; do
            n=$((n+1))
            for stage in parse price commit; do cat /tmp/catalog >> /spool/trace.out 2>/dev/null; done
            if out=$(cp /etc/hosts /spool/order-$n 2>&1); then log "INFO order $n stored"; echo ok > /tmp/www/healthz
            else log "ERROR order $n rejected: $out"; rm -f /spool/order-$n; rm -f /tmp/www/healthz; fi
            sleep 3
          done
        volumeMounts:
        - name: spool
          mountPath: /spool
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      volumes:
      - name: spool
        emptyDir:
          medium: Memory
          sizeLimit: 16Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-05
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-05
  template:
    metadata:
      labels:
        app: r8-05
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
        securityContext:
          runAsUser: 0
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-06
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-06
  template:
    metadata:
      labels:
        app: r8-06
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          log "INFO warming templates"
          sleep 4
          echo ok > /tmp/www/healthz
          exec httpd -f -p "$PORT" -h /tmp/www
        env:
        - name: PORT
          value: '8080'
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      - name: exporter
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          echo "up 1" > /tmp/metrics
          log "INFO exporter starting"
          exec httpd -f -p 8080 -h /tmp
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-07
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-07
  template:
    metadata:
      labels:
        app: r8-07
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          v=$(cat /state/schema 2>/dev/null || echo 0)
          if [ "$v" -lt 2 ]; then echo $((v+1)) > /state/schema; log "WARN schema upgraded to $((v+1)), restart required"; exit 3; fi
          log "INFO schema $v is current"
          echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        volumeMounts:
        - name: state
          mountPath: /state
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      volumes:
      - name: state
        emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-08
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-08
  template:
    metadata:
      labels:
        app: r8-08
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
          limits:
            memory: 48Mi
            cpu: 50m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          httpd -p 8080 -h /tmp/www
          echo ok > /tmp/www/healthz
          exec awk 'BEGIN { pad = sprintf("%1000s", "x")
            while (1) {
              for (i = 0; i < 1000; i++) { n++; seen[n] = pad n }
              if (n % 5000 == 0) { print "INFO handled " n " events"; fflush() }
              system("sleep 1")
            } }'
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-09
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-09
  template:
    metadata:
      labels:
        app: r8-09
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - /opt/app/server
        volumeMounts:
        - name: bin
          mountPath: /opt/app
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      volumes:
      - name: bin
        configMap:
          name: r8-09-bin
          defaultMode: 493
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-10
spec:
  replicas: 2
  selector:
    matchLabels:
      app: r8-10
  template:
    metadata:
      labels:
        app: r8-10
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
        volumeMounts:
        - name: data
          mountPath: /data
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r8-10-data
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels:
                app: r8-10
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-11
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-11
  template:
    metadata:
      labels:
        app: r8-11
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      initContainers:
      - name: setup
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          . /conf/app.conf
          log "INFO rendering settings for $region"
          case $pool_size in *[!0-9]*) log "FATAL app.conf: pool_size: invalid integer '$pool_size'"; exit 2;; esac
          log "INFO done"
        volumeMounts:
        - name: conf
          mountPath: /conf
      volumes:
      - name: conf
        configMap:
          name: r8-11
          defaultMode: 493
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: r8-12
spec:
  schedule: '* * * * *'
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            app: r8-12
        spec:
          terminationGracePeriodSeconds: 1
          containers:
          - name: app
            image: lab.local/busybox:1
            resources:
              requests:
                cpu: 5m
            command:
            - sh
            - -c
            - |
              log() { echo "$(date -u +%FT%TZ) $*"; }
              log "INFO export started"
              sleep 3
              log "INFO exported 412 rows" | tee -a /out/run.log
            volumeMounts:
            - name: out
              mountPath: /out
          restartPolicy: Never
          initContainers:
          - name: forwarder
            image: lab.local/busybox:1
            resources:
              requests:
                cpu: 5m
            command:
            - sh
            - -c
            - |
              log() { echo "$(date -u +%FT%TZ) $*"; }
              log "INFO forwarder started"
              touch /out/run.log
              exec tail -f /out/run.log
            volumeMounts:
            - name: out
              mountPath: /out
            restartPolicy: Always
          volumes:
          - name: out
            emptyDir: {}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: r8-13
spec:
  schedule: '* * * * *'
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            app: r8-13
        spec:
          terminationGracePeriodSeconds: 1
          containers:
          - name: app
            image: lab.local/busybox:1
            resources:
              requests:
                cpu: 5m
            command:
            - sh
            - -c
            - |
              log() { echo "$(date -u +%FT%TZ) $*"; }
              log "INFO export started"
              sleep 3
              log "INFO exported 412 rows" | tee -a /out/run.log
            volumeMounts:
            - name: out
              mountPath: /out
          - name: forwarder
            image: lab.local/busybox:1
            resources:
              requests:
                cpu: 5m
            command:
            - sh
            - -c
            - |
              log() { echo "$(date -u +%FT%TZ) $*"; }
              log "INFO forwarder started"
              touch /out/run.log
              exec tail -f /out/run.log
            volumeMounts:
            - name: out
              mountPath: /out
          restartPolicy: Never
          volumes:
          - name: out
            emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-14
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-14
  template:
    metadata:
      labels:
        app: r8-14
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
          limits:
            memory: 128Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          httpd -p 8080 -h /tmp/www
          log "INFO loading search index"
          exec awk 'BEGIN { pad = sprintf("%1000s", "x"); for (i = 0; i < 40000; i++) idx[i] = pad i
            print "INFO index loaded, 40000 documents"; fflush(); system("echo ok > /tmp/www/healthz"); while (1) system("sleep 3600") }'
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
  strategy:
    type: Recreate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-15
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-15
  template:
    metadata:
      labels:
        app: r8-15
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      nodeSelector:
        kubernetes.io/hostname: node4
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: r8-16
spec:
  replicas: 0
  selector:
    matchLabels:
      app: r8-16
  template:
    metadata:
      labels:
        app: r8-16
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
        volumeMounts:
        - name: data
          mountPath: /data
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      accessModes:
      - ReadWriteOnce
      storageClassName: r8-16
      resources:
        requests:
          storage: 1Gi
      volumeName: r8-16-vol
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-17-rates
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-17-rates
  template:
    metadata:
      labels:
        app: r8-17-rates
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          echo ok > /www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        volumeMounts:
        - name: code
          mountPath: /www/cgi-bin
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      volumes:
      - name: code
        configMap:
          name: r8-17-rates
          defaultMode: 493
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-17-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-17-api
  template:
    metadata:
      labels:
        app: r8-17-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          echo ok > /www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        env:
        - name: UPSTREAM_URL
          value: http://$(R8_17_RATES_SERVICE_HOST):8080/cgi-bin/api
        volumeMounts:
        - name: code
          mountPath: /www/cgi-bin
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      volumes:
      - name: code
        configMap:
          name: r8-17-api
          defaultMode: 493
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-17
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-17
  template:
    metadata:
      labels:
        app: r8-17
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          httpd -p 8080 -h /tmp/www
          while :; do
            if out=$(timeout 2 wget -qO- "$UPSTREAM_URL" 2>&1); then log "INFO checkout quote ok"; echo ok > /tmp/www/healthz
            else log "ERROR checkout quote failed: ${out:-deadline exceeded after 2000ms}"; rm -f /tmp/www/healthz; fi
            sleep 5
          done 2>/dev/null
        env:
        - name: UPSTREAM_URL
          value: http://$(R8_17_API_SERVICE_HOST):8080/cgi-bin/api
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-18-store
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-18-store
  template:
    metadata:
      labels:
        app: r8-18-store
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
  strategy:
    type: Recreate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-18-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-18-api
  template:
    metadata:
      labels:
        app: r8-18-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          echo ok > /www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        env:
        - name: UPSTREAM_URL
          value: http://$(R8_18_STORE_SERVICE_HOST):8080/healthz
        volumeMounts:
        - name: code
          mountPath: /www/cgi-bin
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      volumes:
      - name: code
        configMap:
          name: r8-18-api
          defaultMode: 493
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-18
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-18
  template:
    metadata:
      labels:
        app: r8-18
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          httpd -p 8080 -h /tmp/www
          while :; do
            if out=$(timeout 2 wget -qO- "$UPSTREAM_URL" 2>&1); then log "INFO render account page ok"; echo ok > /tmp/www/healthz
            else log "ERROR render account page failed: ${out:-deadline exceeded after 2000ms}"; rm -f /tmp/www/healthz; fi
            sleep 5
          done 2>/dev/null
        env:
        - name: UPSTREAM_URL
          value: http://$(R8_18_API_SERVICE_HOST):8080/cgi-bin/api
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-19-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-19-db
  template:
    metadata:
      labels:
        app: r8-19-db
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          echo ok > /www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        volumeMounts:
        - name: code
          mountPath: /www/cgi-bin
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      volumes:
      - name: code
        configMap:
          name: r8-19-db
          defaultMode: 493
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-19-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-19-api
  template:
    metadata:
      labels:
        app: r8-19-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          echo ok > /www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /www
        env:
        - name: DB_URL
          value: http://$(R8_19_DB_SERVICE_HOST):8080/cgi-bin/api
        volumeMounts:
        - name: code
          mountPath: /www/cgi-bin
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      volumes:
      - name: code
        configMap:
          name: r8-19-api-v1
          defaultMode: 493
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-19
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-19
  template:
    metadata:
      labels:
        app: r8-19
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          httpd -p 8080 -h /tmp/www
          while :; do
            if out=$(timeout 2 wget -qO- "$UPSTREAM_URL" 2>&1); then log "INFO fetch bids ok"; echo ok > /tmp/www/healthz
            else log "ERROR fetch bids failed: ${out:-deadline exceeded after 2000ms}"; rm -f /tmp/www/healthz; fi
            sleep 5
          done 2>/dev/null
        env:
        - name: UPSTREAM_URL
          value: http://$(R8_19_API_SERVICE_HOST):8080/cgi-bin/api
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-20
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-20
  template:
    metadata:
      labels:
        app: r8-20
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
            memory: 48Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      priorityClassName: r8-20
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-21
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-21
  template:
    metadata:
      labels:
        app: r8-21
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          httpd -p 8080 -h /tmp/www
          echo ok > /tmp/www/healthz
          while :; do
            log 'INFO rule matched source=archive/2025-03 line="ERROR dial tcp: connection refused" action=indexed'
            log 'INFO rule matched source=archive/2025-03 line="FATAL out of memory" action=indexed'
            log 'INFO batch done records=500 errors=0 failed=0'
            sleep 10
          done
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-22-cart
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-22-cart
  template:
    metadata:
      labels:
        app: r8-22-cart
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-22
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-22
  template:
    metadata:
      labels:
        app: r8-22
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          httpd -p 8080 -h /tmp/www
          while :; do
            if out=$(timeout 2 wget -qO- "$UPSTREAM_URL" 2>&1); then log "INFO load cart ok"; echo ok > /tmp/www/healthz
            else log "ERROR load cart failed: ${out:-deadline exceeded after 2000ms}"; rm -f /tmp/www/healthz; fi
            sleep 5
          done 2>/dev/null
        env:
        - name: UPSTREAM_URL
          value: http://$(R8_22_CART_SERVICE_HOST):8080/healthz
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-23-auth
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-23-auth
  template:
    metadata:
      labels:
        app: r8-23-auth
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
        env:
        - name: SIGNING_KEY
          valueFrom:
            secretKeyRef:
              name: r8-23-keys
              key: signing
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-23
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-23
  template:
    metadata:
      labels:
        app: r8-23
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          httpd -p 8080 -h /tmp/www
          while :; do
            if out=$(timeout 2 wget -qO- "$UPSTREAM_URL" 2>&1); then log "INFO verify session ok"; echo ok > /tmp/www/healthz
            else log "ERROR verify session failed: ${out:-deadline exceeded after 2000ms}"; rm -f /tmp/www/healthz; fi
            sleep 5
          done 2>/dev/null
        env:
        - name: UPSTREAM_URL
          value: http://$(R8_23_AUTH_SERVICE_HOST):8080/healthz
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-24
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-24
  template:
    metadata:
      labels:
        app: r8-24
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests:
            cpu: 5m
        volumeMounts:
        - name: conf
          mountPath: /conf
        ports:
        - containerPort: 9090
        envFrom:
        - secretRef:
            name: r8-24-extra
            optional: true
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
      volumes:
      - name: conf
        configMap:
          name: r8-24-site
          optional: true
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 50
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
  name: r8-25-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-25-db
  template:
    metadata:
      labels:
        app: r8-25-db
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          cp /conf/db.conf /tmp/db.conf
          log "LOG ready to accept connections on 5432"
          exec nc -ll -p 5432 -e /opt/db/session
        volumeMounts:
        - name: conf
          mountPath: /conf
        - name: code
          mountPath: /opt/db
        readinessProbe:
          tcpSocket:
            port: 5432
          periodSeconds: 10
      volumes:
      - name: conf
        configMap:
          name: r8-25-db-conf
          defaultMode: 493
      - name: code
        configMap:
          name: r8-25-db
          defaultMode: 493
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r8-25
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r8-25
  template:
    metadata:
      labels:
        app: r8-25
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          httpd -p 8080 -h /tmp/www
          while :; do
            out=$(echo "INSERT INTO orders VALUES (1)" | timeout 3 nc "$DB_HOST" 5432 2>&1)
            if [ "$out" = OK ]; then log "INFO order saved"; echo ok > /tmp/www/healthz
            else log "ERROR save order: $out"; rm -f /tmp/www/healthz; fi
            sleep 5
          done
        env:
        - name: DB_HOST
          value: $(R8_25_DB_SERVICE_HOST)
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          failureThreshold: 2
          timeoutSeconds: 2
