apiVersion: v1
kind: Service
metadata: {name: r1-02}
spec:
  selector: {app: r1-02}
  ports:
  - {port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata: {name: r1-02-api}
spec:
  selector: {app: r1-02-api}
  ports:
  - {port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata: {name: r1-02-be}
spec:
  selector: {app: r1-02-be}
  ports:
  - {port: 80, targetPort: web}
---
apiVersion: v1
kind: Service
metadata: {name: r1-09}
spec:
  selector: {part-of: r1-09}
  ports:
  - {port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata: {name: r1-12-be}
spec:
  selector: {app: r1-12-be}
  ports:
  - {port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata: {name: r1-14}
spec:
  selector: {part-of: r1-14}
  ports:
  - {port: 80, targetPort: http}
---
apiVersion: v1
kind: Service
metadata: {name: r1-17}
spec:
  selector: {app: r1-17}
  ports:
  - {port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata: {name: r1-18}
spec:
  selector: {app: r1-18}
  ports:
  - {port: 80, targetPort: 8080}
  clusterIP: None
---
apiVersion: v1
kind: Service
metadata: {name: r1-22-be}
spec:
  selector: {app: r1-22-be}
  ports:
  - {port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Secret
metadata: {name: r1-01}
stringData: {signing.key: lab-sample-key-01}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: r1-10}
data:
  start.sh: "#!/bin/sh\r\nmkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html\r\nexec httpd -f -p 8080 -h /tmp/www\r\n"
---
apiVersion: v1
kind: Secret
metadata: {name: r1-12}
stringData: {password: sample-one}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: r1-16}
spec:
  scopes: [Terminating]
  scopeSelector:
    matchExpressions:
    - {scopeName: CrossNamespacePodAffinity, operator: Exists}
  hard: {limits.memory: 32Mi}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: r1-21}
data:
  check.sh: |
    for part in store index queue; do
      wget -q -O /dev/null http://127.0.0.1:8080/healthz || exit 1
      sleep 1
    done
---
apiVersion: v1
kind: ConfigMap
metadata: {name: r1-22-be}
data: {LISTEN: '127.0.0.1:8080'}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-01}
spec:
  selector:
    matchLabels: {app: r1-01}
  template:
    metadata:
      labels: {app: r1-01}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        volumeMounts:
        - {name: keys, mountPath: /etc/keys}
        - {name: tmp, mountPath: /tmp}
        command:
        - sh
        - -c
        - |
          key=$(cat /etc/keys/signing.key 2>/dev/null)
          [ -n "$key" ] || { echo "FATAL could not initialise token signer"; exit 1; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          exec httpd -f -p 8080 -h /tmp/www
      securityContext: {runAsUser: 1000, runAsGroup: 1000}
      volumes:
      - name: keys
        secret: {secretName: r1-01, defaultMode: 256}
      - name: tmp
        emptyDir: {}
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-02}
spec:
  selector:
    matchLabels: {app: r1-02}
  template:
    metadata:
      labels: {app: r1-02}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        env:
        - {name: UPSTREAM, value: '$(R1_02_API_SERVICE_HOST):80'}
        readinessProbe:
          httpGet: {path: /ready, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          httpd -p 8080 -h /tmp/www
          while :; do
            if out=$(timeout 3 wget -q -O- "http://$UPSTREAM/healthz" 2>&1); then echo ok > /tmp/www/ready
            else echo "upstream request failed: $out"; rm -f /tmp/www/ready; fi
            sleep 5
          done
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-02-api}
spec:
  selector:
    matchLabels: {app: r1-02-api}
  template:
    metadata:
      labels: {app: r1-02-api}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        env:
        - {name: UPSTREAM, value: '$(R1_02_BE_SERVICE_HOST):80'}
        readinessProbe:
          httpGet: {path: /ready, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          httpd -p 8080 -h /tmp/www
          while :; do
            if out=$(timeout 3 wget -q -O- "http://$UPSTREAM/healthz" 2>&1); then echo ok > /tmp/www/ready
            else echo "upstream request failed: $out"; rm -f /tmp/www/ready; fi
            sleep 5
          done
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-02-be}
spec:
  selector:
    matchLabels: {app: r1-02-be}
  template:
    metadata:
      labels: {app: r1-02-be}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-03}
spec:
  selector:
    matchLabels: {app: r1-03}
  template:
    metadata:
      labels: {app: r1-03}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
        envFrom:
        - configMapRef: {name: r1-03-local, optional: true}
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          httpd -p 8080 -h /tmp/www
          i=0
          while :; do i=$((i+1)); echo "ERROR rejected message id=$i reason=\"sender reported: connection refused\" action=archived"; echo "INFO batch $i done: 199 stored, 1 archived"; sleep 8; done
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-04}
spec:
  selector:
    matchLabels: {app: r1-04}
  template:
    metadata:
      labels: {app: r1-04}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
        env:
        - {name: RELEASE, value: '41'}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: r1-04}
            topologyKey: kubernetes.io/hostname
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  replicas: 2
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-05}
spec:
  selector:
    matchLabels: {app: r1-05}
  template:
    metadata:
      labels: {app: r1-05}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        volumeMounts:
        - {name: logs, mountPath: /var/log/app}
        ports:
        - {containerPort: 8080}
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          sleep 3
          exec httpd -f -p 8080 -h /tmp/www 2>>/var/log/app/server.log
      - name: admin
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          exec httpd -f -p 127.0.0.1:8080 -h /tmp/www
      volumes:
      - name: logs
        emptyDir: {}
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-06}
spec:
  selector:
    matchLabels: {app: r1-06}
  template:
    metadata:
      labels: {app: r1-06}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        env:
        - {name: ROWS, value: '60000'}
        resources:
          limits: {memory: 24Mi, cpu: 50m}
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          httpd -p 8080 -h /tmp/www
          while :; do
            echo "building report"
            if awk -v n="$ROWS" 'BEGIN{for(i=0;i<n;i++)a[i]=sprintf("%01000d",i)}' ; then echo "report published"; else echo "report not published, will retry"; fi 2>/dev/null
            sleep 20
          done
  replicas: 1
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: r1-07}
spec:
  schedule: '* * * * *'
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        metadata:
          labels: {app: r1-07}
        spec:
          terminationGracePeriodSeconds: 1
          containers:
          - name: export
            image: lab.local/busybox:1
            volumeMounts:
            - {name: tmp, mountPath: /tmp}
            command:
            - sh
            - -c
            - |
              echo "export started"; echo "rows=120" > /tmp/export.csv; echo "export finished"
          - name: shipper
            image: lab.local/busybox:1
            volumeMounts:
            - {name: tmp, mountPath: /tmp}
            command:
            - sh
            - -c
            - |
              touch /tmp/export.csv; exec tail -f /tmp/export.csv
          restartPolicy: Never
          volumes:
          - name: tmp
            emptyDir: {}
---
apiVersion: batch/v1
kind: Job
metadata: {name: r1-08}
spec:
  backoffLimit: 4
  template:
    metadata:
      labels: {app: r1-08}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        volumeMounts:
        - {name: state, mountPath: /state}
        command:
        - sh
        - -c
        - |
          if [ ! -e /state/phase1 ]; then touch /state/phase1; echo "phase 1 applied, restart required"; exit 75; fi
          echo "phase 2 applied"
      restartPolicy: OnFailure
      volumes:
      - name: state
        emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-09}
spec:
  selector:
    matchLabels: {app: r1-09}
  template:
    metadata:
      labels: {app: r1-09, part-of: r1-09}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-09-wk}
spec:
  selector:
    matchLabels: {app: r1-09-wk}
  template:
    metadata:
      labels: {app: r1-09-wk, part-of: r1-09}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          echo "consumer started"
          while :; do sleep 3600; done
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-10}
spec:
  selector:
    matchLabels: {app: r1-10}
  template:
    metadata:
      labels: {app: r1-10}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        volumeMounts:
        - {name: bin, mountPath: /opt/app}
        command: [/opt/app/start.sh]
      volumes:
      - name: bin
        configMap: {name: r1-10, defaultMode: 493}
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-11}
spec:
  selector:
    matchLabels: {app: r1-11}
  template:
    metadata:
      labels: {app: r1-11}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        livenessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
          initialDelaySeconds: 5
          failureThreshold: 3
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
        command:
        - sh
        - -c
        - |
          echo "loading catalogue"; sleep 45
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          echo "listening on 8080"
          exec httpd -f -p 8080 -h /tmp/www
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-12-be}
spec:
  selector:
    matchLabels: {app: r1-12-be}
  template:
    metadata:
      labels: {app: r1-12-be}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        env:
        - name: PASSWORD
          valueFrom:
            secretKeyRef: {name: r1-12, key: password}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          mkdir -p /tmp/www/api; echo "[]" > /tmp/www/api/orders
          echo "/api:orders:$PASSWORD" > /tmp/httpd.conf
          exec httpd -f -p 8080 -h /tmp/www -c /tmp/httpd.conf
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-12}
spec:
  selector:
    matchLabels: {app: r1-12}
  template:
    metadata:
      labels: {app: r1-12}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        env:
        - name: PASSWORD
          valueFrom:
            secretKeyRef: {name: r1-12, key: password}
        command:
        - sh
        - -c
        - |
          while :; do
            auth=$(printf 'orders:%s' "$PASSWORD" | base64)
            if out=$(timeout 3 wget -q -O- --header "Authorization: Basic $auth" "http://$R1_12_BE_SERVICE_HOST/api/orders" 2>&1); then echo "sync ok"; else echo "sync failed: $out"; fi
            sleep 5
          done
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-13-ag}
spec:
  selector:
    matchLabels: {app: r1-13-ag}
  template:
    metadata:
      labels: {app: r1-13-ag}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - {containerPort: 8080, hostPort: 19113}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
      nodeName: node2
  replicas: 1
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: r1-13}
spec:
  selector:
    matchLabels: {app: r1-13}
  template:
    metadata:
      labels: {app: r1-13}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - {containerPort: 8080, hostPort: 19113}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
      nodeSelector: {kubernetes.io/hostname: node1}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-14}
spec:
  selector:
    matchLabels: {app: r1-14}
  template:
    metadata:
      labels: {app: r1-14, part-of: r1-14}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-14-v2}
spec:
  selector:
    matchLabels: {app: r1-14-v2}
  template:
    metadata:
      labels: {app: r1-14-v2, part-of: r1-14}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        ports:
        - {name: http, containerPort: 9090}
        readinessProbe:
          httpGet: {path: /healthz, port: http}
          periodSeconds: 5
          timeoutSeconds: 3
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          exec httpd -f -p 9090 -h /tmp/www
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-15}
spec:
  selector:
    matchLabels: {app: r1-15}
  template:
    metadata:
      labels: {app: r1-15}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        volumeMounts:
        - {name: spool, mountPath: /spool}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          httpd -p 8080 -h /tmp/www
          i=0
          while :; do i=$((i+1))
            if head -c 65536 /dev/zero 2>/dev/null > /spool/incoming; then rm /spool/incoming; echo "upload $i stored"; else rm -f /spool/incoming; echo "upload $i failed status=500"; fi
            sleep 5
          done
      initContainers:
      - name: seed
        image: lab.local/busybox:1
        volumeMounts:
        - {name: spool, mountPath: /spool}
        command:
        - sh
        - -c
        - |
          head -c 4180000 /dev/zero > /spool/geo.db
      volumes:
      - name: spool
        emptyDir: {medium: Memory, sizeLimit: 4Mi}
  replicas: 1
---
apiVersion: batch/v1
kind: Job
metadata: {name: r1-16}
spec:
  template:
    metadata:
      labels: {app: r1-16}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          limits: {memory: 48Mi}
        command:
        - sh
        - -c
        - |
          echo "reindex done"
      restartPolicy: Never
      activeDeadlineSeconds: 600
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 1
            podAffinityTerm:
              labelSelector:
                matchLabels: {app: r1-16}
              namespaceSelector: {}
              topologyKey: kubernetes.io/hostname
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-17}
spec:
  selector:
    matchLabels: {app: r1-17}
  template:
    metadata:
      labels: {app: r1-17}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          exec httpd -f -p "${R1_17_PORT:-8080}" -h /tmp/www
  replicas: 1
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: r1-18}
spec:
  selector:
    matchLabels: {app: r1-18}
  template:
    metadata:
      labels: {app: r1-18}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        volumeMounts:
        - {name: data, mountPath: /data}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
        command:
        - sh
        - -c
        - |
          if [ ! -e /data/format ]; then echo 2 > /data/format; echo "data directory initialised, restarting"; exit 1; fi
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          echo "serving"
          exec httpd -f -p 8080 -h /tmp/www
      volumes:
      - name: data
        emptyDir: {}
  serviceName: r1-18
  updateStrategy: {type: OnDelete}
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-19}
spec:
  selector:
    matchLabels: {app: r1-19}
  template:
    metadata:
      labels: {app: r1-19}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        volumeMounts:
        - {name: data, mountPath: /data}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          httpd -p 8080 -h /tmp/www
          echo "ledger started"; i=0
          while :; do i=$((i+1)); echo "processing entry $i"; echo "entry=$i" > /data/audit.pipe; echo "committed entry $i"; sleep 3; done
      - name: shipper
        image: lab.local/busybox:1
        env:
        - {name: SOURCE, value: /data/audit.log}
        volumeMounts:
        - {name: data, mountPath: /data}
        command:
        - sh
        - -c
        - |
          echo "shipper started"; while :; do cat "$SOURCE" 2>/dev/null; sleep 2; done
      initContainers:
      - name: setup
        image: lab.local/busybox:1
        volumeMounts:
        - {name: data, mountPath: /data}
        command:
        - sh
        - -c
        - |
          [ -p /data/audit.pipe ] || mkfifo /data/audit.pipe
      volumes:
      - name: data
        emptyDir: {}
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-20}
spec:
  selector:
    matchLabels: {app: r1-20}
  template:
    metadata:
      labels: {app: r1-20}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
  replicas: 2
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: r1-20}
spec:
  minAvailable: 75%
  selector:
    matchLabels: {app: r1-20}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-21}
spec:
  selector:
    matchLabels: {app: r1-21}
  template:
    metadata:
      labels: {app: r1-21}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        volumeMounts:
        - {name: bin, mountPath: /opt/app}
        readinessProbe:
          exec:
            command: [sh, /opt/app/check.sh]
          periodSeconds: 10
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          echo "listening on 8080"
          exec httpd -f -p 8080 -h /tmp/www
      volumes:
      - name: bin
        configMap: {name: r1-21}
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-22-be}
spec:
  selector:
    matchLabels: {app: r1-22-be}
  template:
    metadata:
      labels: {app: r1-22-be}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        envFrom:
        - configMapRef: {name: r1-22-be}
        ports:
        - {containerPort: 8080}
        readinessProbe:
          exec:
            command: [wget, -q, -O, /dev/null, 'http://127.0.0.1:8080/healthz']
          periodSeconds: 10
          timeoutSeconds: 5
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          exec httpd -f -p "$LISTEN" -h /tmp/www
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-22}
spec:
  selector:
    matchLabels: {app: r1-22}
  template:
    metadata:
      labels: {app: r1-22}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          while :; do
            if timeout 3 wget -q -O /dev/null "http://$R1_22_BE_SERVICE_HOST/" 2>/dev/null; then echo "prices refreshed"; else echo "price lookup failed"; fi
            sleep 5
          done
  replicas: 1
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-23}
spec:
  selector:
    matchLabels: {app: r1-23}
  template:
    metadata:
      labels: {app: r1-23}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        ports:
        - {containerPort: 8080}
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz; echo ok > /tmp/www/index.html
          echo "starting server"
          httpd -p 8080 -h /tmp/www
  replicas: 1
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: r1-24}
spec:
  selector:
    matchLabels: {app: r1-24}
  template:
    metadata:
      labels: {app: r1-24}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/distroless:1
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
      nodeSelector: {kubernetes.io/hostname: node1}
      initContainers:
      - name: agent
        image: lab.local/busybox:1
        restartPolicy: Always
        command:
        - sh
        - -c
        - |
          echo "agent started"
          while :; do sleep 3600; done
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: r1-25}
spec:
  selector:
    matchLabels: {app: r1-25}
  template:
    metadata:
      labels: {app: r1-25}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        resources:
          limits: {cpu: 20m, memory: 32Mi}
        command:
        - sh
        - -c
        - |
          while :; do
            if timeout 6 awk 'BEGIN{for(i=0;i<1500000;i++)s+=i*i}'; then echo "batch scored"; else echo "batch dropped: deadline exceeded"; fi 2>/dev/null
            sleep 1
          done
  replicas: 1
