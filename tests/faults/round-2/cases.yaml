apiVersion: v1
kind: Service
metadata: {name: r2-01-be}
spec:
  selector: {app: r2-01-be}
  ports:
  - {name: http, port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata: {name: r2-05}
spec:
  selector: {app: r2-05}
  ports:
  - {name: http, port: 80, targetPort: web}
---
apiVersion: v1
kind: Service
metadata: {name: r2-07-api}
spec:
  selector: {app: r2-07-api}
  ports:
  - {name: http, port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata: {name: r2-07-db}
spec:
  selector: {app: r2-07-db}
  ports:
  - {name: http, port: 8123, targetPort: 8123}
---
apiVersion: v1
kind: Service
metadata: {name: r2-10}
spec:
  selector: {app: r2-10}
  ports:
  - {name: http, port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata: {name: r2-13}
spec:
  selector: {app: r2-13}
  ports:
  - {name: http, port: 80, targetPort: 9090}
---
apiVersion: v1
kind: Service
metadata: {name: r2-14}
spec:
  selector: {app: r2-14}
  ports:
  - {name: http, port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata: {name: r2-15}
spec:
  selector: {app: r2-15}
  ports:
  - {name: http, port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata: {name: r2-17-be}
spec:
  selector: {app: r2-17-be}
  ports:
  - {name: http, port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata: {name: r2-23-be}
spec:
  selector: {app: r2-23-be}
  ports:
  - {name: http, port: 80, targetPort: 8080}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: r2-11}
spec:
  hard: {requests.memory: 16Mi}
  scopes: [Terminating]
---
apiVersion: v1
kind: Secret
metadata: {name: r2-01-be}
data: {password: bUs0dlRxOTJ4dw==}
---
apiVersion: v1
kind: Secret
metadata: {name: r2-01}
data: {password: bUs0dlRxOTJ4dwo=}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: r2-07-db}
data: {BIND: 127.0.0.1, MAX_CLIENTS: '100'}
---
apiVersion: v1
kind: Secret
metadata: {name: r2-09}
data: {signing.key: YzJmMWQwN2E1NWJlNGUxYw==}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: r2-12}
data: {index.awk: "BEGIN {\n  for (n = 1; ; ) {\n    f = \"/spool/batch-\" n\n    if ((getline line < f) < 0) { print \"batch \" n \" deferred\"; fflush(); system(\"sleep 10\"); continue }\n    print \"\
    batch \" n \" indexed\"; fflush()\n    n = n % 100 + 1\n    system(\"usleep 400000\")\n  }\n}\n"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: r2-14}
data: {start.sh: 'mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html

    exec httpd -f -p "${R2_14_PORT:-8080}" -h /tmp/www

    '}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: r2-16}
data: {entrypoint.sh: "#!/bin/sh\r\nmkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html\r\nexec httpd -f -p 8080 -h /tmp/www\r\n"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: r2-18}
data: {settings.yml: 'workers: 4

    locale: en

    '}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: r2-20}
data: {health: '#!/bin/sh

    for part in index cache queue; do sleep 1; done

    printf "Content-Type: text/plain\r\n\r\nok\n"

    '}
---
apiVersion: v1
kind: Secret
metadata: {name: r2-23}
data: {password: WnA3aExkMzBhYQ==}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-01-be}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-01-be}
  template:
    metadata:
      labels: {app: r2-01-be}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html

            echo "/:$API_USER:$API_PASSWORD" >/tmp/httpd.conf

            exec httpd -f -p 8080 -h /tmp/www -c /tmp/httpd.conf

            ']
        env:
        - {name: API_USER, value: orders}
        - name: API_PASSWORD
          valueFrom:
            secretKeyRef: {name: r2-01-be, key: password}
        readinessProbe:
          tcpSocket: {port: 8080}
          periodSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-01}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-01}
  template:
    metadata:
      labels: {app: r2-01}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, "mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html\nrm /tmp/www/healthz\nhttpd -p 8080 -h /tmp/www\nwhile :; do\n  if out=$(timeout 4 wget -q -O /dev/null\
            \ --header \"Authorization: Basic $(printf '%s:%s' \"$API_USER\" \"$API_PASSWORD\" | base64)\" \"$UPSTREAM\" 2>&1); then echo ok >/tmp/www/healthz\n  else echo \"stock lookup failed: ${out:-timed\
            \ out}\"; rm -f /tmp/www/healthz; fi\n  sleep 6\ndone\n"]
        env:
        - {name: UPSTREAM, value: 'http://$(R2_01_BE_SERVICE_HOST)/'}
        - {name: API_USER, value: orders}
        - name: API_PASSWORD
          valueFrom:
            secretKeyRef: {name: r2-01, key: password}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
---
apiVersion: batch/v1
kind: Job
metadata: {name: r2-02}
spec:
  template:
    metadata:
      labels: {app: r2-02}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'if [ ! -f /state/checkpoint ]; then echo 500 >/state/checkpoint; echo "ERROR serialization failure at row 500, checkpoint saved"; exit 75; fi

            echo "resuming at row $(cat /state/checkpoint)"; sleep 2; echo "imported 1200 rows"

            ']
        volumeMounts:
        - {name: state, mountPath: /state}
      restartPolicy: OnFailure
      volumes:
      - name: state
        emptyDir: {}
      initContainers:
      - name: agent
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'while :; do sleep 30; done']
        restartPolicy: Always
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-03}
spec:
  replicas: 2
  selector:
    matchLabels: {app: r2-03}
  template:
    metadata:
      labels: {app: r2-03}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        env:
        - {name: RELEASE, value: 4.1.0}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: r2-03}
            topologyKey: kubernetes.io/hostname
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-04}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-04}
  template:
    metadata:
      labels: {app: r2-04}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html

            httpd -p 8080 -h /tmp/www

            ']
        ports:
        - {containerPort: 8080}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-05}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-05}
  template:
    metadata:
      labels: {app: r2-05}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        ports:
        - {name: web, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: r2-05}
spec:
  rules:
  - host: shop.example.test
    http:
      paths:
      - path: /
        pathType: Prefix
        backend:
          service:
            name: r2-05
            port: {number: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-06}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-06}
  template:
    metadata:
      labels: {app: r2-06}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 24Mi}
        command: [sh, -c, "mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html\nhttpd -p 8080 -h /tmp/www\nwhile :; do\n  echo \"starting export worker\"\n  { dd if=/dev/zero of=/dev/null\
            \ bs=${BUFFER_MB}M count=1; } 2>/dev/null && echo \"export written\"\n  sleep 20\ndone\n"]
        env:
        - {name: BUFFER_MB, value: '48'}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-07-db}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-07-db}
  template:
    metadata:
      labels: {app: r2-07-db}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html

            echo "store ready"

            exec httpd -f -p "$BIND:8123" -h /tmp/www

            ']
        envFrom:
        - configMapRef: {name: r2-07-db}
        ports:
        - {containerPort: 8123}
        readinessProbe:
          exec:
            command: [wget, -q, -O, /dev/null, 'http://127.0.0.1:8123/healthz']
          periodSeconds: 10
          timeoutSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-07-api}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-07-api}
  template:
    metadata:
      labels: {app: r2-07-api}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, "mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html\nrm /tmp/www/healthz\nhttpd -p 8080 -h /tmp/www\nwhile :; do\n  if out=$(timeout 4 wget -q -O /dev/null\
            \  \"$UPSTREAM\" 2>&1); then echo ok >/tmp/www/healthz\n  else echo \"query failed: ${out:-timed out}\"; rm -f /tmp/www/healthz; fi\n  sleep 6\ndone\n"]
        env:
        - {name: UPSTREAM, value: 'http://$(R2_07_DB_SERVICE_HOST):8123/'}
        readinessProbe:
          tcpSocket: {port: 8080}
          periodSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-07}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-07}
  template:
    metadata:
      labels: {app: r2-07}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, "mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html\nrm /tmp/www/healthz\nhttpd -p 8080 -h /tmp/www\nwhile :; do\n  if out=$(timeout 4 wget -q -O /dev/null\
            \  \"$UPSTREAM\" 2>&1); then echo ok >/tmp/www/healthz\n  else echo \"catalogue unavailable: ${out:-timed out}\"; rm -f /tmp/www/healthz; fi\n  sleep 6\ndone\n"]
        env:
        - {name: UPSTREAM, value: 'http://$(R2_07_API_SERVICE_HOST)/healthz'}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-08}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-08}
  template:
    metadata:
      labels: {app: r2-08}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html

            httpd -p 8080 -h /tmp/www

            [ -f /etc/overrides/app.conf ] || echo "WARN /etc/overrides/app.conf: No such file or directory, using defaults"

            while :; do echo "INFO handled=40 errors=0 timeouts=0"; echo "INFO rejected client request: 400 invalid coupon code"; sleep 15; done

            ']
        envFrom:
        - secretRef: {name: r2-08-extra, optional: true}
        volumeMounts:
        - {name: overrides, mountPath: /etc/overrides}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
      volumes:
      - name: overrides
        configMap: {name: r2-08-overrides, optional: true}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-09}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-09}
  template:
    metadata:
      labels: {app: r2-09}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'cat /etc/keys/signing.key >/dev/null 2>&1 || { echo "fatal: could not initialise token signer"; exit 1; }

            mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html

            exec httpd -f -p 8080 -h /tmp/www

            ']
        volumeMounts:
        - {name: keys, mountPath: /etc/keys, readOnly: true}
        - {name: tmp, mountPath: /tmp}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
      securityContext: {runAsUser: 1001, runAsGroup: 1001, runAsNonRoot: true}
      volumes:
      - name: keys
        secret: {secretName: r2-09, defaultMode: 256}
      - name: tmp
        emptyDir: {}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: r2-10}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-10}
  serviceName: r2-10
  template:
    metadata:
      labels: {app: r2-10}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'echo "replaying journal"

            for p in 10 20 30 40 50 60 70 80 90 100; do sleep 6; echo "replayed $p%"; done

            mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html

            exec httpd -f -p 8080 -h /tmp/www

            ']
        livenessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          initialDelaySeconds: 5
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
---
apiVersion: batch/v1
kind: Job
metadata: {name: r2-11}
spec:
  template:
    metadata:
      labels: {app: r2-11}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 12Mi}
          limits: {memory: 48Mi}
        command: [sh, -c, echo "building report"; sleep 5; echo done]
      restartPolicy: Never
      initContainers:
      - name: collect
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 24Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, echo "collecting"; sleep 3]
      activeDeadlineSeconds: 3600
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-12}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-12}
  template:
    metadata:
      labels: {app: r2-12}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html

            httpd -p 8080 -h /tmp/www

            i=1; while [ $i -le 100 ]; do echo "record $i" >/spool/batch-$i; i=$((i+1)); done

            ulimit -n 40

            exec awk -f /app/index.awk

            ']
        volumeMounts:
        - {name: app, mountPath: /app}
        - {name: spool, mountPath: /spool}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
      volumes:
      - name: app
        configMap: {name: r2-12}
      - name: spool
        emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-13}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-13}
  template:
    metadata:
      labels: {app: r2-13}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html

            exec httpd -f -p 9090 -h /tmp/www

            ']
        ports:
        - {containerPort: 8080}
        readinessProbe:
          httpGet: {path: /healthz, port: 9090}
          periodSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-14}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-14}
  template:
    metadata:
      labels: {app: r2-14}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, /app/start.sh]
        volumeMounts:
        - {name: app, mountPath: /app}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
      volumes:
      - name: app
        configMap: {name: r2-14}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-15}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-15, component: web}
  template:
    metadata:
      labels: {app: r2-15, component: web}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        ports:
        - {containerPort: 8080}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-15-wk}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-15, component: worker}
  template:
    metadata:
      labels: {app: r2-15, component: worker}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'while :; do echo "queue drained"; sleep 30; done']
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-16}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-16}
  template:
    metadata:
      labels: {app: r2-16}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [/app/entrypoint.sh]
        volumeMounts:
        - {name: app, mountPath: /app}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
      volumes:
      - name: app
        configMap: {name: r2-16, defaultMode: 493}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-17-be}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-17-be}
  template:
    metadata:
      labels: {app: r2-17-be}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'sleep 10

            mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html

            exec httpd -f -p 8080 -h /tmp/www

            ']
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 2
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-17}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-17}
  template:
    metadata:
      labels: {app: r2-17}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, "until timeout 3 wget -q -O /dev/null \"$UPSTREAM\"; do echo \"ERROR backend not reachable, retrying\"; sleep 3; done\necho \"connected\"\nmkdir -p /tmp/www; echo ok >/tmp/www/healthz;\
            \ echo ok >/tmp/www/index.html\nrm /tmp/www/healthz\nhttpd -p 8080 -h /tmp/www\nwhile :; do\n  if out=$(timeout 4 wget -q -O /dev/null  \"$UPSTREAM\" 2>&1); then echo ok >/tmp/www/healthz\n\
            \  else echo \"request failed: ${out:-timed out}\"; rm -f /tmp/www/healthz; fi\n  sleep 6\ndone\n"]
        env:
        - {name: UPSTREAM, value: 'http://$(R2_17_BE_SERVICE_HOST)/'}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-18}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-18}
  template:
    metadata:
      labels: {app: r2-18}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'grep -q "^workers:" /etc/app/settings.yaml 2>/dev/null || { echo "fatal: required setting workers is not set"; exit 2; }

            mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html

            exec httpd -f -p 8080 -h /tmp/www

            ']
        volumeMounts:
        - {name: conf, mountPath: /etc/app/settings.yaml, subPath: settings.yaml}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
      volumes:
      - name: conf
        configMap: {name: r2-18}
---
apiVersion: batch/v1
kind: Job
metadata: {name: r2-19}
spec:
  template:
    metadata:
      labels: {app: r2-19}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: migrate
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'sleep 5; wget -q -O /dev/null http://127.0.0.1:8080/healthz; echo "applied 3 migrations"']
      - name: proxy
        image: lab.local/distroless:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
      restartPolicy: Never
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-20}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-20}
  template:
    metadata:
      labels: {app: r2-20}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html

            mkdir -p /tmp/www/cgi-bin; cp /app/health /tmp/www/cgi-bin/

            exec httpd -f -p 8080 -h /tmp/www

            ']
        volumeMounts:
        - {name: app, mountPath: /app}
        readinessProbe:
          httpGet: {path: /cgi-bin/health, port: 8080}
          periodSeconds: 10
      volumes:
      - name: app
        configMap: {name: r2-20, defaultMode: 493}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-21}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-21}
  template:
    metadata:
      labels: {app: r2-21}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, "mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html\nhttpd -p 8080 -h /tmp/www\nn=0\nwhile :; do\n  n=$((n+1))\n  if dd if=/dev/zero of=/data/segment-$n\
            \ bs=256k count=4 2>/dev/null; then echo \"segment $n stored\"; sleep 2\n  else echo \"segment $n rejected\"; n=$((n-1)); sleep 10; fi\ndone\n"]
        volumeMounts:
        - {name: data, mountPath: /data}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
      volumes:
      - name: data
        emptyDir: {medium: Memory, sizeLimit: 6Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-22}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-22}
  template:
    metadata:
      labels: {app: r2-22}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        securityContext:
          readOnlyRootFilesystem: true
          runAsUser: 65532
          allowPrivilegeEscalation: false
          capabilities:
            drop: [ALL]
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
      automountServiceAccountToken: false
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions:
              - key: pool
                operator: In
                values: [spot]
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app: r2-22}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-23-be}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-23-be}
  template:
    metadata:
      labels: {app: r2-23-be}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html

            echo "/:$API_USER:$API_PASSWORD" >/tmp/httpd.conf

            exec httpd -f -p 8080 -h /tmp/www -c /tmp/httpd.conf

            ']
        env:
        - {name: API_USER, value: billing}
        - name: API_PASSWORD
          valueFrom:
            secretKeyRef: {name: r2-23, key: password}
        readinessProbe:
          tcpSocket: {port: 8080}
          periodSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-23}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-23}
  template:
    metadata:
      labels: {app: r2-23}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, "mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html\nrm /tmp/www/healthz\nhttpd -p 8080 -h /tmp/www\nwhile :; do\n  if out=$(timeout 4 wget -q -O /dev/null\
            \ --header \"Authorization: Basic $(printf '%s:%s' \"$API_USER\" \"$API_PASSWORD\" | base64)\" \"$UPSTREAM\" 2>&1); then echo ok >/tmp/www/healthz\n  else echo \"ledger sync failed: ${out:-timed\
            \ out}\"; rm -f /tmp/www/healthz; fi\n  sleep 6\ndone\n"]
        env:
        - {name: UPSTREAM, value: 'http://$(R2_23_BE_SERVICE_HOST)/'}
        - {name: API_USER, value: billing}
        - name: API_PASSWORD
          valueFrom:
            secretKeyRef: {name: r2-23, key: password}
        readinessProbe:
          tcpSocket: {port: 8080}
          periodSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-24}
spec:
  replicas: 2
  selector:
    matchLabels: {app: r2-24}
  template:
    metadata:
      labels: {app: r2-24}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: r2-24}
spec:
  minAvailable: 60%
  selector:
    matchLabels: {app: r2-24}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r2-25}
spec:
  replicas: 1
  selector:
    matchLabels: {app: r2-25}
  template:
    metadata:
      labels: {app: r2-25}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'mkdir -p /tmp/www; echo ok >/tmp/www/healthz; echo ok >/tmp/www/index.html

            httpd -p 8080 -h /tmp/www

            [ -p /logs/audit.pipe ] || mkfifo /logs/audit.pipe

            echo "consumer started"

            n=0

            while :; do n=$((n+1)); echo "order $n" >/logs/audit.pipe; echo "order $n processed"; sleep 5; done

            ']
        volumeMounts:
        - {name: logs, mountPath: /logs}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
      - name: shipper
        image: lab.local/busybox:1
        resources:
          requests: {cpu: 5m, memory: 8Mi}
          limits: {memory: 32Mi}
        command: [sh, -c, 'while :; do [ -e "$SOURCE" ] && cat "$SOURCE"; sleep 3; done']
        env:
        - {name: SOURCE, value: /logs/audit.log}
        volumeMounts:
        - {name: logs, mountPath: /logs}
      volumes:
      - name: logs
        emptyDir: {}
