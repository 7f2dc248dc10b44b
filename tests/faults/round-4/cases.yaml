apiVersion: v1
kind: Service
metadata:
  name: r4-01
spec:
  selector:
    app: r4-01
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r4-02
spec:
  selector:
    app: r4-02
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r4-03
spec:
  selector:
    app: r4-03
  ports:
  - name: http
    port: 80
    targetPort: 8080
  clusterIP: None
---
apiVersion: v1
kind: Service
metadata:
  name: r4-05-api
spec:
  selector:
    app: r4-05-api
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r4-05-be
spec:
  selector:
    app: r4-05-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r4-07-be
spec:
  selector:
    app: r4-07-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
  internalTrafficPolicy: Local
---
apiVersion: v1
kind: Service
metadata:
  name: r4-08-be
spec:
  selector:
    app: r4-08-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r4-10-be
spec:
  selector:
    app: r4-10-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r4-11
spec:
  selector:
    app: r4-11
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r4-17
spec:
  selector:
    app: r4-17
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r4-18-be
spec:
  selector:
    app: r4-18-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r4-23
spec:
  selector:
    app: r4-23
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r4-24
spec:
  selector:
    app: r4-24
  ports:
  - name: http
    port: 80
    targetPort: 8080
  clusterIP: None
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: r4-06
value: 100
preemptionPolicy: Never
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: r4-20
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r4-05-be
data:
  httpd.conf: |
    A:127.0.0.1
    A:172.31.40.0/24
    D:*
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r4-14
data:
  MIN_FILES: '3'
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r4-14-in
data:
  eu.csv: |
    1,20
  us.csv: |
    2,31
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r4-04-pv
spec:
  capacity:
    storage: 16Mi
  accessModes:
  - ReadWriteOnce
  storageClassName: ''
  persistentVolumeReclaimPolicy: Retain
  hostPath:
    path: /tmp/r4-04-pv
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r4-12-pv
spec:
  capacity:
    storage: 16Mi
  accessModes:
  - ReadWriteOncePod
  storageClassName: ''
  persistentVolumeReclaimPolicy: Retain
  hostPath:
    path: /tmp/r4-12-pv
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r4-13-pv
spec:
  capacity:
    storage: 16Mi
  accessModes:
  - ReadWriteOnce
  storageClassName: ''
  persistentVolumeReclaimPolicy: Retain
  hostPath:
    path: /tmp/r4-13-pv
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r4-04-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: ''
  volumeName: r4-04-pv
  resources:
    requests:
      storage: 16Mi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r4-12-data
spec:
  accessModes:
  - ReadWriteOncePod
  storageClassName: ''
  volumeName: r4-12-pv
  resources:
    requests:
      storage: 16Mi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r4-13-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: ''
  volumeName: r4-13-pv
  resources:
    requests:
      storage: 16Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-01
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-01
  template:
    metadata:
      labels:
        app: r4-01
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -f -p 8080 -h /tmp/www &
          while :; do
            log 'INFO rule test passed sample="ERROR connection refused" class=network'
            log 'INFO rule test passed sample="FATAL out of memory" class=resources'
            log 'INFO self-check passed=2 failed=0'
            sleep 10
          done
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-02
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-02
  template:
    metadata:
      labels:
        app: r4-02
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          [ -f /etc/overrides/app.conf ] || log "WARN /etc/overrides/app.conf: no such file or directory, using defaults"
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
        envFrom:
        - secretRef:
            name: r4-02-extra
            optional: true
        volumeMounts:
        - name: overrides
          mountPath: /etc/overrides
      volumes:
      - name: overrides
        configMap:
          name: r4-02-overrides
          optional: true
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: r4-03
spec:
  replicas: 2
  selector:
    matchLabels:
      app: r4-03
  template:
    metadata:
      labels:
        app: r4-03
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
            memory: 30Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
        env:
        - name: RELEASE
          value: '41'
  serviceName: r4-03
  ordinals:
    start: 5
---
apiVersion: v1
kind: Pod
metadata:
  name: r4-04-tools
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
        memory: 30Mi
    command:
    - sh
    - -c
    - |
      exec sleep 86400
    volumeMounts:
    - name: data
      mountPath: /mnt
  volumes:
  - name: data
    persistentVolumeClaim:
      claimName: r4-04-data
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-05-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-05-be
  template:
    metadata:
      labels:
        app: r4-05-be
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo '{"items":12}' > /tmp/www/stock
          log "listening on :8080"
          exec httpd -f -p 0.0.0.0:8080 -h /tmp/www -c /conf/httpd.conf
        volumeMounts:
        - name: conf
          mountPath: /conf
        readinessProbe:
          tcpSocket:
            port: 8080
          periodSeconds: 10
      volumes:
      - name: conf
        configMap:
          name: r4-05-be
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-05-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-05-api
  template:
    metadata:
      labels:
        app: r4-05-api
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www
          httpd -f -p 8080 -h /tmp/www &
          while :; do
            if timeout 3 wget -q -O /tmp/next "http://$R4_05_BE_SERVICE_HOST/stock" 2>/dev/null; then mv /tmp/next /tmp/www/catalog; else rm -f /tmp/www/catalog; log "WARN catalog refresh skipped"; fi
            sleep 6
          done
        readinessProbe:
          tcpSocket:
            port: 8080
          periodSeconds: 10
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-05
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-05
  template:
    metadata:
      labels:
        app: r4-05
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          log "starting"
          while :; do
            if timeout 3 wget -q -O /dev/null "http://$R4_05_API_SERVICE_HOST/catalog" 2>/dev/null; then touch /tmp/ready; log "page rendered"; else rm -f /tmp/ready; log "ERROR render failed status=502"; fi
            sleep 5
          done
        readinessProbe:
          exec:
            command:
            - test
            - -f
            - /tmp/ready
          periodSeconds: 8
          timeoutSeconds: 5
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-06
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-06
  template:
    metadata:
      labels:
        app: r4-06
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
            memory: 30Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
      priorityClassName: r4-06
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-07-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-07-be
  template:
    metadata:
      labels:
        app: r4-07-be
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
            memory: 30Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
      nodeSelector:
        kubernetes.io/hostname: node1
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-07
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-07
  template:
    metadata:
      labels:
        app: r4-07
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          log "starting"
          while :; do
            if timeout 3 wget -q -O /dev/null "http://$R4_07_BE_SERVICE_HOST/healthz" 2>/dev/null; then touch /tmp/ready; log "quote served"; else rm -f /tmp/ready; log "ERROR quote unavailable"; fi
            sleep 5
          done
      nodeSelector:
        kubernetes.io/hostname: node2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-08-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-08-be
  template:
    metadata:
      labels:
        app: r4-08-be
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/session
          httpd -f -p 8080 -h /tmp/www &
          echo $! > /tmp/server.pid
          log "listening on :8080"
          wait
        readinessProbe:
          exec:
            command:
            - test
            - -s
            - /tmp/server.pid
          periodSeconds: 20
          timeoutSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-08
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-08
  template:
    metadata:
      labels:
        app: r4-08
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          log "starting"
          while :; do
            if timeout 3 wget -q -O /dev/null "http://$R4_08_BE_SERVICE_HOST/session" 2>/dev/null; then touch /tmp/ready; log "login ok"; else rm -f /tmp/ready; log "ERROR login failed status=504"; fi
            sleep 5
          done
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-09
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-09
  template:
    metadata:
      labels:
        app: r4-09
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
            memory: 30Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
        lifecycle:
          postStart:
            exec:
              command:
              - /bin/sh
              - -c
              - date > /tmp/started
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-10-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-10-be
  template:
    metadata:
      labels:
        app: r4-10-be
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www/acme; echo "{}" > /tmp/www/acme/flags
          exec httpd -f -p 8080 -h /tmp/www
        readinessProbe:
          httpGet:
            path: /acme/flags
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-10
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-10
  template:
    metadata:
      labels:
        app: r4-10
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
      initContainers:
      - name: bootstrap
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          until timeout 3 wget -q -O /dev/null "$FLAGS_URL" 2>/dev/null; do log "waiting for flag service"; sleep 5; done
        env:
        - name: FLAGS_URL
          value: http://$(R4_10_BE_SERVICE_HOST)/$(TENANT)/flags
        - name: LOG_LEVEL
          value: info
        - name: TENANT
          value: acme
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-11
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-11
  template:
    metadata:
      labels:
        app: r4-11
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
            memory: 30Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
      readinessGates:
      - conditionType: target-health.lb.example.com/pool-a
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-12
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-12
  template:
    metadata:
      labels:
        app: r4-12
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        volumeMounts:
        - name: data
          mountPath: /data
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r4-12-data
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-13
spec:
  replicas: 0
  selector:
    matchLabels:
      app: r4-13
  template:
    metadata:
      labels:
        app: r4-13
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        volumeMounts:
        - name: data
          mountPath: /data
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r4-13-data
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: r4-14
spec:
  schedule: '* * * * *'
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            app: r4-14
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
                memory: 30Mi
            command:
            - sh
            - -c
            - |
              log() { echo "$(date -u +%FT%TZ) $*"; }
              log "export started"
              until [ "$(ls /in | wc -l)" -ge "$MIN_FILES" ]; do sleep 5; done
              cat /in/*.csv; log "export done"
            envFrom:
            - configMapRef:
                name: r4-14
            volumeMounts:
            - name: in
              mountPath: /in
          restartPolicy: Never
          volumes:
          - name: in
            configMap:
              name: r4-14-in
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r4-15
spec:
  activeDeadlineSeconds: 45
  backoffLimit: 4
  template:
    metadata:
      labels:
        app: r4-15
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          for i in $(seq 1 40); do log "migrated table $i/40"; sleep 4; done
      restartPolicy: Never
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: r4-16
spec:
  selector:
    matchLabels:
      app: r4-16
  template:
    metadata:
      labels:
        app: r4-16
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1.1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 30Mi
        imagePullPolicy: Never
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-17
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-17
  template:
    metadata:
      labels:
        app: r4-17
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
            memory: 30Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
      initContainers:
      - name: init-config
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          while :; do log "waiting for changes"; sleep 20; done
        restartPolicy: Always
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
  name: r4-18-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-18-be
  template:
    metadata:
      labels:
        app: r4-18-be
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
            memory: 30Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-18
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-18
  template:
    metadata:
      labels:
        app: r4-18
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          log "starting"
          while :; do
            if timeout 3 wget -q -O /dev/null "http://$R4_18_BE_SERVICE_HOST/healthz" 2>/dev/null; then touch /tmp/ready; :; else rm -f /tmp/ready; log "ERROR sync: context deadline exceeded"; fi
            sleep 5
          done
        readinessProbe:
          exec:
            command:
            - test
            - -f
            - /tmp/ready
          periodSeconds: 8
          timeoutSeconds: 5
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-19
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-19
  template:
    metadata:
      labels:
        app: r4-19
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www -u 1000:1000
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
        securityContext:
          runAsUser: 0
          capabilities:
            drop:
            - ALL
            add:
            - NET_BIND_SERVICE
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: r4-20
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: r4-20
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: r4-20
subjects:
- kind: ServiceAccount
  name: r4-20
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-20
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-20
  template:
    metadata:
      labels:
        app: r4-20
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          log "controller v0.14.1"
          if [ ! -s /var/run/secrets/kubernetes.io/serviceaccount/token ]; then log "ERROR invalid configuration: no configuration has been provided"; exit 1; fi
          while :; do log "resync"; sleep 30; done
      serviceAccountName: r4-20
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r4-21
spec:
  backoffLimit: 5
  template:
    metadata:
      labels:
        app: r4-21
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          echo x >> /state/tries
          if [ "$(wc -l < /state/tries)" -lt 2 ]; then log "ERROR serialization failure, transaction rolled back"; exit 1; fi
          log "committed 412 rows"; sleep 2
        volumeMounts:
        - name: state
          mountPath: /state
      restartPolicy: OnFailure
      volumes:
      - name: state
        emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-22
spec:
  replicas: 3
  selector:
    matchLabels:
      app: r4-22
  template:
    metadata:
      labels:
        app: r4-22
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
            memory: 30Mi
      topologySpreadConstraints:
      - maxSkew: 1
        minDomains: 3
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: DoNotSchedule
        labelSelector:
          matchLabels:
            app: r4-22
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-23
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-23
  template:
    metadata:
      labels:
        app: r4-23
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          exec httpd -f -p 8080 -h /srv/site
        readinessProbe:
          httpGet:
            path: /public/index.html
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
        volumeMounts:
        - name: site
          mountPath: /srv/site
        - name: uploads
          mountPath: /srv/site/public
      initContainers:
      - name: render
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          mkdir -p /out/public; echo "<h1>Shop</h1>" > /out/public/index.html; log "published 1 page"
        volumeMounts:
        - name: site
          mountPath: /out
      volumes:
      - name: site
        emptyDir: {}
      - name: uploads
        emptyDir: {}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: r4-24
spec:
  replicas: 2
  selector:
    matchLabels:
      app: r4-24
  template:
    metadata:
      labels:
        app: r4-24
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          case "$STORE_ENGINE" in btree|lsm) ;; *) log "FATAL engine init failed (code 22)"; exit 1;; esac
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        env:
        - name: STORE_ENGINE
          value: lsm2
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 4
  serviceName: r4-24
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r4-25
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r4-25
  template:
    metadata:
      labels:
        app: r4-25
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
            memory: 30Mi
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          log "ingest 3.2.0 started"
          i=0
          while :; do
            i=$((i+1))
            if (mkdir -p /var/spool/ingest && echo "$i" > /var/spool/ingest/current) 2>/dev/null; then log "batch $i accepted"; else log "WARN batch $i dropped"; fi
            sleep 5
          done
        securityContext:
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
        volumeMounts:
        - name: tmp
          mountPath: /tmp
        - name: run
          mountPath: /var/run/ingest
      volumes:
      - name: tmp
        emptyDir: {}
      - name: run
        emptyDir: {}
