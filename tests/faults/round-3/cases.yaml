apiVersion: v1
kind: Service
metadata:
  name: r3-02-be
spec:
  selector:
    app: r3-02-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r3-03-be
spec:
  selector:
    app: r3-03-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r3-03-st
spec:
  selector:
    app: r3-03-st
  ports:
  - name: http
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r3-04
spec:
  selector:
    app: r3-04
  ports:
  - name: http
    port: 80
    targetPort: 8080
    protocol: UDP
---
apiVersion: v1
kind: Service
metadata:
  name: r3-05
spec:
  selector:
    tier: r3-05
    slot: green
  ports:
  - name: http
    port: 80
    targetPort: web
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r3-06-be
spec:
  selector:
    app: r3-06-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r3-08
spec:
  selector:
    app: r3-08
  ports:
  - name: http
    port: 80
    targetPort: 8080
    protocol: TCP
  clusterIP: None
---
apiVersion: v1
kind: Service
metadata:
  name: r3-09-be
spec:
  selector:
    app: r3-09-be
  ports:
  - name: http
    port: 80
    targetPort: 8000
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r3-11-be
spec:
  selector:
    app: r3-11-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r3-12
spec:
  selector:
    app: r3-12
  ports:
  - name: http
    port: 80
    targetPort: 7070
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r3-14-be
spec:
  selector:
    app: r3-14-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r3-21
spec:
  selector:
    app.kubernetes.io/part-of: r3-21
  ports:
  - name: http
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  name: r3-23
spec:
  selector:
    app: r3-23
  ports:
  - name: http
    port: 80
    targetPort: 8080
    protocol: TCP
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: r3-19-q
spec:
  hard:
    limits.memory: 64Mi
  scopes:
  - Terminating
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: r3-15
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: r3-22-sa
---
apiVersion: v1
kind: Secret
metadata:
  name: r3-14-s
stringData:
  token: sample-a1c4
---
apiVersion: v1
kind: Secret
metadata:
  name: r3-16-k
stringData:
  signing.key: sample-4f1c9a77
---
apiVersion: v1
kind: Secret
metadata:
  name: r3-24-db
stringData:
  username: orders
  db-password: sample-81d2
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r3-02-cfg
data:
  RATES_PORT: '80'
  RATES_PATH: /healthz
  LOG_LEVEL: info
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r3-02-common
data:
  REGION: eu-1
  RATES_PORT: '8080'
  TZ: UTC
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r3-15-cfg
data:
  routes: /=web
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: r3-15
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  resourceNames:
  - r3-15-cfg
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: r3-15
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: r3-15
subjects:
- kind: ServiceAccount
  name: r3-15
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-01
spec:
  replicas: 2
  selector:
    matchLabels:
      app: r3-01
  template:
    metadata:
      labels:
        app: r3-01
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        env:
        - name: RELEASE
          value: 2.7.0
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels:
                app: r3-01
  progressDeadlineSeconds: 60
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-02
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-02
  template:
    metadata:
      labels:
        app: r3-02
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          httpd -p 8080 -h /tmp/w
          log "INFO started"
          while :; do
            if out=$(timeout 3 wget -q -O- "http://$R3_02_BE_SERVICE_HOST:$RATES_PORT$RATES_PATH" 2>&1); then
              echo ok > /tmp/w/healthz; log "INFO rates refreshed"
            else
              rm -f /tmp/w/healthz; log "WARN rates refresh did not finish"
            fi 2>/dev/null
            sleep 4
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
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
            name: r3-02-cfg
        - configMapRef:
            name: r3-02-common
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-02-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-02-be
  template:
    metadata:
      labels:
        app: r3-02-be
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 48Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-03
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-03
  template:
    metadata:
      labels:
        app: r3-03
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          httpd -p 8080 -h /tmp/w
          log "INFO started"
          while :; do
            if out=$(timeout 3 wget -q -O- "http://$R3_03_BE_SERVICE_HOST/cgi-bin/profile" 2>&1); then
              echo ok > /tmp/w/healthz; log "INFO GET /profile 200"
            else
              rm -f /tmp/w/healthz; log "ERROR GET /profile 502"
            fi 2>/dev/null
            sleep 4
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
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
  name: r3-03-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-03-be
  template:
    metadata:
      labels:
        app: r3-03-be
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          cat > /tmp/w/cgi-bin/profile <<'E'
          #!/bin/sh
          if timeout 2 wget -q -O /dev/null "http://$R3_03_ST_SERVICE_HOST/healthz" 2>/dev/null; then printf 'Content-Type: text/plain\r\n\r\nok\n'; else printf 'HTTP/1.0 500 Internal Server Error\r\n\r\n'; fi
          E
          chmod +x /tmp/w/cgi-bin/profile
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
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
  name: r3-03-st
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-03-st
  template:
    metadata:
      labels:
        app: r3-03-st
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 48Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-04
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-04
  template:
    metadata:
      labels:
        app: r3-04
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 48Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-05-a
spec:
  replicas: 0
  selector:
    matchLabels:
      app: r3-05-a
  template:
    metadata:
      labels:
        app: r3-05-a
        tier: r3-05
        slot: blue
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        ports:
        - name: web
          containerPort: 8080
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
  name: r3-05-b
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-05-b
  template:
    metadata:
      labels:
        app: r3-05-b
        tier: r3-05
        slot: green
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          log "INFO listening on :9090"
          exec httpd -f -p 9090 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        ports:
        - name: web
          containerPort: 9090
        readinessProbe:
          httpGet:
            path: /healthz
            port: web
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-06
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-06
  template:
    metadata:
      labels:
        app: r3-06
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          httpd -p 8080 -h /tmp/w
          log "INFO started"
          while :; do
            if out=$(timeout 3 wget -q -O- "http://$R3_06_BE_SERVICE_HOST/healthz" 2>&1); then
              echo ok > /tmp/w/healthz; log "INFO GET /cart 200"
            else
              rm -f /tmp/w/healthz; log "ERROR GET /cart 503 upstream unavailable"
            fi 2>/dev/null
            sleep 4
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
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
  name: r3-06-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-06-be
  template:
    metadata:
      labels:
        app: r3-06-be
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
            scheme: HTTPS
          periodSeconds: 5
          timeoutSeconds: 3
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 48Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-07
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-07
  template:
    metadata:
      labels:
        app: r3-07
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          log "INFO loading catalogue"
          exec awk 'BEGIN { for (i = 0; i < 36000; i++) a[i] = sprintf("%1000d", i); system("httpd -f -p 8080 -h /tmp/w") }'
        resources:
          requests:
            cpu: 5m
            memory: 16Mi
          limits:
            cpu: 50m
            memory: 16Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: r3-08
spec:
  serviceName: r3-08
  replicas: 2
  selector:
    matchLabels:
      app: r3-08
  template:
    metadata:
      labels:
        app: r3-08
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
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
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      accessModes:
      - ReadWriteOnce
      storageClassName: gp3-encrypted
      resources:
        requests:
          storage: 1Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-09
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-09
  template:
    metadata:
      labels:
        app: r3-09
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          httpd -p 8080 -h /tmp/w
          log "INFO started"
          while :; do
            if out=$(timeout 3 wget -q -O- "http://$R3_09_BE_SERVICE_HOST/" 2>&1); then
              log "INFO quote served"
            else
              log "ERROR quote failed: $out"
            fi 2>/dev/null
            sleep 4
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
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
  name: r3-09-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-09-be
  template:
    metadata:
      labels:
        app: r3-09-be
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: r3-10
spec:
  schedule: '* * * * *'
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            app: r3-10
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
              log "INFO archiving" | tee -a /out/run.log; sleep 3; log "INFO archived 212 rows" | tee -a /out/run.log
            resources:
              requests:
                cpu: 5m
                memory: 8Mi
              limits:
                memory: 28Mi
            volumeMounts:
            - name: out
              mountPath: /out
          - name: shipper
            image: lab.local/busybox:1
            command:
            - sh
            - -c
            - |
              touch /out/run.log; exec tail -s 3 -f /out/run.log
            resources:
              requests:
                cpu: 5m
                memory: 8Mi
              limits:
                memory: 28Mi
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
  name: r3-11
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-11
  template:
    metadata:
      labels:
        app: r3-11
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          httpd -p 8080 -h /tmp/w
          log "INFO started"
          while :; do
            if out=$(timeout 3 wget -q -O- "http://$R3_11_BE_SERVICE_HOST/cgi-bin/render" 2>&1); then
              log "INFO page rendered"
            else
              log "ERROR render: context deadline exceeded"
            fi 2>/dev/null
            sleep 20
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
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
  name: r3-11-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-11-be
  template:
    metadata:
      labels:
        app: r3-11-be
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          cat > /tmp/w/cgi-bin/render <<'E'
          #!/bin/sh
          awk 'BEGIN { for (i = 0; i < 220000; i++) s += i % 7 }'
          printf 'Content-Type: text/plain\r\n\r\nok\n'
          E
          chmod +x /tmp/w/cgi-bin/render
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 10m
            memory: 8Mi
          limits:
            cpu: 10m
            memory: 48Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          tcpSocket:
            port: 8080
          periodSeconds: 20
          timeoutSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-12
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-12
  template:
    metadata:
      labels:
        app: r3-12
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          log "INFO listening on :7070"
          exec httpd -f -p 7070 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 7070
          periodSeconds: 5
          timeoutSeconds: 3
        securityContext:
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: t
          mountPath: /tmp
      volumes:
      - name: t
        emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-13
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-13
  template:
    metadata:
      labels:
        app: r3-13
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          log "INFO replaying journal"; sleep 40
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        startupProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 30
        livenessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 10
          timeoutSeconds: 3
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions:
              - key: pool
                operator: In
                values:
                - highmem
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-14
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-14
  template:
    metadata:
      labels:
        app: r3-14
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          httpd -p 8080 -h /tmp/w
          log "INFO started"
          while :; do
            if out=$(timeout 3 wget -q -O- "http://$R3_14_BE_SERVICE_HOST/cgi-bin/ledger?t=$API_TOKEN" 2>&1); then
              log "INFO ledger synced"
            else
              log "ERROR ledger sync: $out"
            fi 2>/dev/null
            sleep 4
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        env:
        - name: API_TOKEN
          valueFrom:
            secretKeyRef:
              name: r3-14-s
              key: token
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-14-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-14-be
  template:
    metadata:
      labels:
        app: r3-14-be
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          cat > /tmp/w/cgi-bin/ledger <<'E'
          #!/bin/sh
          if [ "$QUERY_STRING" = "t=$API_TOKEN" ]; then printf 'Content-Type: text/plain\r\n\r\nok\n'; else printf 'HTTP/1.0 401 Unauthorized\r\n\r\n'; fi
          E
          chmod +x /tmp/w/cgi-bin/ledger
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        env:
        - name: API_TOKEN
          valueFrom:
            secretKeyRef:
              name: r3-14-s
              key: token
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-15
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-15
  template:
    metadata:
      labels:
        app: r3-15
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        volumeMounts:
        - name: w
          mountPath: /work
      volumes:
      - name: w
        emptyDir: {}
      initContainers:
      - name: fetch
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          D=/var/run/secrets/kubernetes.io/serviceaccount
          until out=$(timeout 5 wget -q -O /work/routes.json --header "Authorization: Bearer $(cat $D/token)" "https://$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT/api/v1/namespaces/$(cat $D/namespace)/configmaps/r3-15-cfg" 2>&1); do
            log "WARN fetching routes: $(echo "$out" | tail -n 1)"
            sleep 8
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        volumeMounts:
        - name: w
          mountPath: /work
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-16
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-16
  template:
    metadata:
      labels:
        app: r3-16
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          log "INFO token service 1.9.2"
          KEY=$(cat /etc/keys/signing.key 2>/dev/null) || { log "FATAL could not initialise signer"; exit 1; }
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        volumeMounts:
        - name: keys
          mountPath: /etc/keys
          readOnly: true
      securityContext:
        runAsUser: 10001
        runAsGroup: 10001
        runAsNonRoot: true
      volumes:
      - name: keys
        secret:
          secretName: r3-16-k
          defaultMode: 256
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-17
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-17
  template:
    metadata:
      labels:
        app: r3-17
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
      initContainers:
      - name: prepare
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "$(date -u +%FT%TZ) $*"; }
          log "INFO assets prepared"
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
  strategy:
    type: Recreate
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r3-18
spec:
  template:
    metadata:
      labels:
        app: r3-18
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
          if [ ! -e /state/checkpoint ]; then touch /state/checkpoint; log "ERROR deadlock detected, transaction rolled back"; exit 1; fi
          log "INFO 14 migrations applied"
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        volumeMounts:
        - name: s
          mountPath: /state
      restartPolicy: OnFailure
      volumes:
      - name: s
        emptyDir: {}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r3-19
spec:
  template:
    metadata:
      labels:
        app: r3-19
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
          log "INFO building report"; sleep 5; log "INFO done"
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 48Mi
      restartPolicy: Never
      activeDeadlineSeconds: 600
  suspend: true
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r3-19-a
spec:
  template:
    metadata:
      labels:
        app: r3-19-a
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
          i=0; while :; do i=$((i+1)); log "INFO segment $i copied"; sleep 20; done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 48Mi
      restartPolicy: Never
      activeDeadlineSeconds: 86400
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-20
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-20
  template:
    metadata:
      labels:
        app: r3-20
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          log "INFO starting"
          for i in 1 2 3 4 5 6 7 8 9; do log "INFO loading index part $i"; sleep 5; done
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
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
          initialDelaySeconds: 5
          failureThreshold: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-21-a
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-21-a
  template:
    metadata:
      labels:
        app: r3-21-a
        app.kubernetes.io/part-of: r3-21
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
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
  name: r3-21-b
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-21-b
  template:
    metadata:
      labels:
        app: r3-21-b
        app.kubernetes.io/part-of: r3-21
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
          while :; do log "INFO batch processed items=$((RANDOM%40))"; sleep 10; done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-21-c
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-21-c
  template:
    metadata:
      labels:
        app: r3-21-c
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          httpd -p 8080 -h /tmp/w
          log "INFO started"
          while :; do
            if out=$(timeout 3 wget -q -O- "http://$R3_21_SERVICE_HOST/" 2>&1); then
              log "INFO request ok"
            else
              log "WARN request failed: $out"
            fi 2>/dev/null
            sleep 3
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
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
kind: DaemonSet
metadata:
  name: r3-22
spec:
  selector:
    matchLabels:
      app: r3-22
  template:
    metadata:
      labels:
        app: r3-22
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 48Mi
      serviceAccountName: r3-22-agent
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-23
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-23
  template:
    metadata:
      labels:
        app: r3-23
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          (while :; do log "ERROR telemetry export failed: dial tcp 127.0.0.1:4317: connection refused; dropping $((RANDOM%20+1)) spans"; sleep 15; done) &
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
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
            name: r3-23-extra
            optional: true
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-24
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-24
  template:
    metadata:
      labels:
        app: r3-24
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
          mkdir -p /tmp/w/cgi-bin; echo ok > /tmp/w/healthz; echo ok > /tmp/w/index.html
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/w
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        env:
        - name: DB_USER
          valueFrom:
            secretKeyRef:
              name: r3-24-db
              key: username
        - name: DB_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r3-24-db
              key: password
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r3-25
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r3-25
  template:
    metadata:
      labels:
        app: r3-25
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 48Mi
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: kubernetes.io/os
                operator: In
                values:
                - linux
              - key: kubernetes.io/arch
                operator: In
                values:
                - x86_64
