apiVersion: v1
kind: Service
metadata:
  name: r5-01-be
spec:
  selector:
    app: r5-01-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r5-03
spec:
  selector:
    app: r5-03
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r5-04-be
spec:
  selector:
    app: r5-04-be
    tier: api
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r5-06
spec:
  selector:
    app: r5-06
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r5-06-be
spec:
  selector:
    app: r5-06-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r5-08
spec:
  selector:
    app: r5-08
  ports:
  - name: http
    port: 80
    targetPort: 8080
  publishNotReadyAddresses: true
---
apiVersion: v1
kind: Service
metadata:
  name: r5-13-be
spec:
  selector:
    app: r5-13-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r5-16-be
spec:
  selector:
    app: r5-16-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r5-23-be
spec:
  selector:
    app: r5-23-be
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: r5-24
spec:
  selector:
    svc: r5-24
    slot: b
  ports:
  - name: http
    port: 80
    targetPort: 8080
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r5-15
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: ''
  hostPath:
    path: /tmp/r5-15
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
  name: r5-21
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: ''
  hostPath:
    path: /tmp/r5-21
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
kind: PersistentVolume
metadata:
  name: r5-22
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: ''
  hostPath:
    path: /tmp/r5-22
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
kind: ConfigMap
metadata:
  name: r5-01
data:
  upstream_host: pricing.internal
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r5-02
data:
  part-1.csv: |
    1,40
  part-2.csv: |
    2,80
  part-3.csv: |
    3,120
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r5-07
data:
  limits.sh: |
    ulimit -c 0
    ulimit -n 4096
    ulimit -f 16
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: r5-08
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: r5-08
rules:
- apiGroups:
  - ''
  resources:
  - endpoints
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: r5-08
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: r5-08
subjects:
- kind: ServiceAccount
  name: r5-08
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: r5-10
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r5-10
data:
  flags: |
    search=on
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: r5-10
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
  name: r5-10
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: r5-10
subjects:
- kind: ServiceAccount
  name: r5-10
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r5-11
data:
  start.sh: |
    #!/bin/sh
    mkdir -p /tmp/www; echo ok > /tmp/www/healthz
    echo "listening on :8080"
    exec httpd -f -p 8080 -h /tmp/www
---
apiVersion: v1
kind: Secret
metadata:
  name: r5-13
stringData:
  password: bWFybGluLTQ0NzEtdGVzdA==
---
apiVersion: v1
kind: Secret
metadata:
  name: r5-13-be
stringData:
  password: marlin-4471-test
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r5-15
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: ''
  volumeName: r5-15
  resources:
    requests:
      storage: 1Gi
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: r5-19
handler: runc
overhead:
  podFixed:
    cpu: '250'
    memory: 16Mi
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: r5-20
value: -10
preemptionPolicy: Never
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r5-21
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: ''
  volumeName: r5-21
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r5-22
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: ''
  volumeName: r5-22
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r5-23
data:
  client.conf: |
    API_PREFIX=/v1
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-01
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-01
  template:
    metadata:
      labels:
        app: r5-01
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          echo "listening on :8080"
          echo "$R5_01_BE_SERVICE_HOST pricing.internal" >> /etc/hosts
          while :; do
            if timeout 3 wget -qO /dev/null "http://$UPSTREAM/healthz" 2>/dev/null; then
              echo ok > /tmp/www/healthz
            else
              rm -f /tmp/www/healthz; echo "$(date +%T) 502 upstream error"
            fi
            sleep 5
          done
        env:
        - name: UPSTREAM
          valueFrom:
            configMapKeyRef:
              name: r5-01
              key: upstream_host
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      hostAliases:
      - ip: 127.0.0.1
        hostnames:
        - statsd.internal
        - pricing.internal
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-01-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-01-be
  template:
    metadata:
      labels:
        app: r5-01-be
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r5-02
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 1
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels:
        app: r5-02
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          echo "import starting"
          awk -F, '{s+=$2} END {print "total", s}' "/in/part-$JOB_COMPLETION_INDEX.csv" 2>/dev/null || { echo "import aborted"; exit 2; }
        volumeMounts:
        - name: in
          mountPath: /in
      restartPolicy: Never
      volumes:
      - name: in
        configMap:
          name: r5-02
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-03
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-03
  template:
    metadata:
      labels:
        app: r5-03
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          [ -f /etc/extra/license ] || echo "WARN /etc/extra/license: no such file, using community features"
          while :; do
            echo "$(date +%T) 200 GET /search q=\"connection refused\" hits=14"
            echo "$(date +%T) 200 GET /search q=\"FATAL out of memory\" hits=2"
            sleep 10
          done
        volumeMounts:
        - name: extra
          mountPath: /etc/extra
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      volumes:
      - name: extra
        secret:
          secretName: r5-03-extra
          optional: true
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-04
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-04
  template:
    metadata:
      labels:
        app: r5-04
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          echo "listening on :8080"
          while :; do
            if timeout 3 wget -qO /dev/null "http://$R5_04_BE_SERVICE_HOST/healthz" 2>/dev/null; then
              echo ok > /tmp/www/healthz
            else
              rm -f /tmp/www/healthz; echo "$(date +%T) WARN checkout: quote lookup failed"
            fi
            sleep 5
          done
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-04-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-04-be
  template:
    metadata:
      labels:
        app: r5-04-be
        tier: api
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
---
apiVersion: v1
kind: Pod
metadata:
  name: r5-05
  labels:
    app: r5-05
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
        memory: 28Mi
    command:
    - sh
    - -c
    - |
      mkdir -p /tmp/www; echo ok > /tmp/www/healthz
      echo "listening on :8080"
      exec httpd -f -p 8080 -h /tmp/www
    readinessProbe:
      httpGet:
        path: /healthz
        port: 8080
      periodSeconds: 5
      timeoutSeconds: 3
      failureThreshold: 2
  restartPolicy: Always
  securityContext:
    sysctls:
    - name: net.core.somaxconn
      value: '4096'
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-06
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-06
  template:
    metadata:
      labels:
        app: r5-06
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      initContainers:
      - name: init
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          until timeout 3 wget -qO /dev/null "http://$R5_06_BE_SERVICE_HOST/healthz" 2>/dev/null; do echo "waiting for dependencies"; sleep 5; done
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-06-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-06-be
  template:
    metadata:
      labels:
        app: r5-06-be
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      initContainers:
      - name: init
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          until timeout 3 wget -qO /dev/null "http://$R5_06_SERVICE_HOST/healthz" 2>/dev/null; do echo "waiting for dependencies"; sleep 5; done
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-07
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-07
  template:
    metadata:
      labels:
        app: r5-07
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          . /etc/app/limits.sh
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          httpd -p 8080 -h /tmp/www
          echo "ledger writer started"
          while :; do
            if (head -c 1500 /dev/urandom | base64 >> /data/journal) 2>/dev/null; then
              echo "$(date +%T) batch committed"
            else
              echo "$(date +%T) batch not committed rc=$?, requeued"
            fi
            sleep 4
          done 2>/dev/null
        volumeMounts:
        - name: conf
          mountPath: /etc/app
        - name: data
          mountPath: /data
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      volumes:
      - name: conf
        configMap:
          name: r5-07
      - name: data
        emptyDir: {}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: r5-08
spec:
  replicas: 3
  selector:
    matchLabels:
      app: r5-08
  template:
    metadata:
      labels:
        app: r5-08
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          echo "listening on :8080"
          SA=/var/run/secrets/kubernetes.io/serviceaccount
          while :; do
            if timeout 4 wget -qO /tmp/ep --no-check-certificate --header "Authorization: Bearer $(cat $SA/token)" "https://$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT/api/v1/namespaces/$(cat $SA/namespace)/endpoints/r5-08" 2>/dev/null; P=$(grep -o '"ip"' /tmp/ep | wc -l); [ "$P" -ge "$MIN_MEMBERS" ]; then
              echo ok > /tmp/www/healthz
            else
              rm -f /tmp/www/healthz; echo "$(date +%T) cluster not formed (members=$P), no leader"
            fi
            sleep 5
          done
        env:
        - name: MIN_MEMBERS
          value: '3'
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      serviceAccountName: r5-08
  serviceName: r5-08
  podManagementPolicy: Parallel
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: r5-08
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: r5-08
  minReplicas: 1
  maxReplicas: 2
  metrics:
  - type: Resource
    resource:
      name: cpu
      target:
        type: Utilization
        averageUtilization: 80
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-09
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-09
  template:
    metadata:
      labels:
        app: r5-09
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      initContainers:
      - name: proxy
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/ready
          echo "proxy up"
          exec httpd -f -p 15021 -h /tmp/www
        restartPolicy: Always
        startupProbe:
          httpGet:
            path: /healthz/ready
            port: 15021
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 720
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-10
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-10
  template:
    metadata:
      labels:
        app: r5-10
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          echo "listening on :8080"
          while :; do
            if timeout 4 wget -qO /tmp/flags --no-check-certificate --header "Authorization: Bearer $(cat /var/run/app/token)" "https://$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT/api/v1/namespaces/$NS/configmaps/r5-10"; then
              echo ok > /tmp/www/healthz
            else
              rm -f /tmp/www/healthz; echo "$(date +%T) flag sync failed"
            fi
            sleep 5
          done
        env:
        - name: NS
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        volumeMounts:
        - name: token
          mountPath: /var/run/app
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      serviceAccountName: r5-10
      volumes:
      - name: token
        projected:
          sources:
          - serviceAccountToken:
              path: token
              audience: vault
              expirationSeconds: 3600
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: r5-11
spec:
  selector:
    matchLabels:
      app: r5-11
  template:
    metadata:
      labels:
        app: r5-11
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
            memory: 28Mi
        volumeMounts:
        - name: bin
          mountPath: /opt/app
        command:
        - /opt/app/start.sh
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      volumes:
      - name: bin
        configMap:
          name: r5-11
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-12
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-12
  template:
    metadata:
      labels:
        app: r5-12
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          echo x >> /state/steps; S=$(wc -l < /state/steps)
          if [ "$S" -lt 3 ]; then echo "schema step $S applied, restart required"; exit 75; fi
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        volumeMounts:
        - name: state
          mountPath: /state
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      volumes:
      - name: state
        emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-13
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-13
  template:
    metadata:
      labels:
        app: r5-13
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          echo "listening on :8080"
          while :; do
            if timeout 3 wget -qO /dev/null "http://svc:$PASSWORD@$R5_13_BE_SERVICE_HOST/api/orders"; then
              echo ok > /tmp/www/healthz
            else
              rm -f /tmp/www/healthz; echo "$(date +%T) order sync failed"
            fi
            sleep 5
          done
        env:
        - name: PASSWORD
          valueFrom:
            secretKeyRef:
              name: r5-13
              key: password
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-13-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-13-be
  template:
    metadata:
      labels:
        app: r5-13-be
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          mkdir /tmp/www/api; echo "[]" > /tmp/www/api/orders
          echo "/api:svc:$PASSWORD" > /tmp/httpd.conf
          exec httpd -f -p 8080 -h /tmp/www -c /tmp/httpd.conf
        env:
        - name: PASSWORD
          valueFrom:
            secretKeyRef:
              name: r5-13-be
              key: password
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-14
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-14
  template:
    metadata:
      labels:
        app: r5-14
    spec:
      terminationGracePeriodSeconds: 3600
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/spool; touch /tmp/spool/.keep
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        env:
        - name: RELEASE
          value: '7'
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        lifecycle:
          preStop:
            exec:
              command:
              - sh
              - -c
              - rm -f /tmp/www/healthz; while [ -n "$(ls -A /tmp/spool)" ]; do sleep 3; done
  strategy:
    type: Recreate
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: r5-15
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-15
  template:
    metadata:
      labels:
        app: r5-15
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        volumeMounts:
        - name: data
          mountPath: /data
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      nodeSelector:
        kubernetes.io/hostname: node2
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r5-15
  serviceName: r5-15
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-16
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-16
  template:
    metadata:
      labels:
        app: r5-16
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          echo "listening on :8080"
          while :; do
            if printf 'PING\nQUIT\n' | timeout 3 nc "$R5_16_BE_SERVICE_HOST" 80 2>/dev/null | grep -q PONG; then
              echo ok > /tmp/www/healthz
            else
              rm -f /tmp/www/healthz; echo "$(date +%T) session store unavailable"
            fi
            sleep 7
          done
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-16-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-16-be
  template:
    metadata:
      labels:
        app: r5-16-be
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          cat > /tmp/session <<'E'
          #!/bin/sh
          while read -r cmd; do
            case "$cmd" in PING) echo PONG;; QUIT) exit 0;; esac
          done
          E
          chmod +x /tmp/session
          echo "kv listening on :8080"
          while :; do nc -l -p 8080 -e /tmp/session; sleep 2; done
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-16-mon
spec:
  replicas: 0
  selector:
    matchLabels:
      app: r5-16-mon
  template:
    metadata:
      labels:
        app: r5-16-mon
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          printf '#!/bin/sh\nwhile echo PING; do sleep 10; done\n' > /tmp/poll; chmod +x /tmp/poll
          echo "monitor started"
          while :; do nc "$R5_16_BE_SERVICE_HOST" 80 -e /tmp/poll 2>/dev/null; sleep 2; done
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-17
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-17
  template:
    metadata:
      labels:
        app: r5-17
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        env:
        - name: RELEASE
          value: 2.3.0
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-18
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-18
  template:
    metadata:
      labels:
        app: r5-18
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          echo "indexer starting"
          SLOTS=$((HEAP_MB / 4))
          echo "pool size $SLOTS"
          for i in $(seq 1 $SLOTS); do
            (while :; do echo "worker $i: segment merged"; sleep 20; done) &
          done
          wait
        env:
        - name: HEAP_MB
          valueFrom:
            resourceFieldRef:
              resource: limits.memory
              divisor: 1Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-19
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-19
  template:
    metadata:
      labels:
        app: r5-19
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      runtimeClassName: r5-19
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-20
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-20
  template:
    metadata:
      labels:
        app: r5-20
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
            memory: 28Mi
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        securityContext:
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
      priorityClassName: r5-20
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions:
              - key: pool
                operator: In
                values:
                - spot
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-21
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-21
  template:
    metadata:
      labels:
        app: r5-21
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          echo "listening on :8080"
          [ -f /data/rates ] || date +%s > /data/rates
          while :; do
            if [ $(( $(date +%s) - $(cat /data/rates) )) -lt 72 ]; then
              echo ok > /tmp/www/healthz
            else
              rm -f /tmp/www/healthz; echo "$(date +%T) pricing: rates table expired, refusing quotes"
            fi
            sleep 5
          done
        volumeMounts:
        - name: data
          mountPath: /data
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r5-21
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: r5-21-gen
spec:
  schedule: '* * * * *'
  suspend: false
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            app: r5-21-gen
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
                memory: 28Mi
            command:
            - sh
            - -c
            - |
              date +%s > /data/rates
            volumeMounts:
            - name: data
              mountPath: /data
          restartPolicy: Never
          volumes:
          - name: data
            persistentVolumeClaim:
              claimName: r5-21
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-22
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-22
  template:
    metadata:
      labels:
        app: r5-22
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          echo "store 4.1 opening /data"
          if ! mkdir /data/.lck 2>/dev/null; then echo "FATAL open store: resource temporarily unavailable"; exit 1; fi
          hostname > /data/.lck/owner
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        volumeMounts:
        - name: data
          mountPath: /data
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r5-22
  strategy:
    type: Recreate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-23
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-23
  template:
    metadata:
      labels:
        app: r5-23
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          echo "listening on :8080"
          while :; do
            if . /etc/app/client.conf && timeout 3 wget -qO /dev/null "http://$R5_23_BE_SERVICE_HOST$API_PREFIX/items"; then
              echo ok > /tmp/www/healthz
            else
              rm -f /tmp/www/healthz; echo "$(date +%T) catalog refresh failed"
            fi
            sleep 5
          done
        volumeMounts:
        - name: conf
          mountPath: /etc/app/client.conf
          subPath: client.conf
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      volumes:
      - name: conf
        configMap:
          name: r5-23
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-23-be
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-23-be
  template:
    metadata:
      labels:
        app: r5-23-be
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          mkdir -p /tmp/www/$API; echo "[]" > /tmp/www/$API/items
          exec httpd -f -p 8080 -h /tmp/www
        env:
        - name: API
          value: v1
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-24-a
spec:
  replicas: 0
  selector:
    matchLabels:
      app: r5-24-a
  template:
    metadata:
      labels:
        app: r5-24-a
        svc: r5-24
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r5-24-b
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r5-24-b
  template:
    metadata:
      labels:
        app: r5-24-b
        svc: r5-24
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          echo "listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r5-25
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 6
  successPolicy:
    rules:
    - succeededCount: 1
  template:
    metadata:
      labels:
        app: r5-25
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
            memory: 28Mi
        command:
        - sh
        - -c
        - |
          if [ "$JOB_COMPLETION_INDEX" = 0 ]; then echo "ERROR no match in range 0"; exit 1; fi
          sleep 6; echo "match found, result written"
      restartPolicy: Never
