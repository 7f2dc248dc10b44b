apiVersion: v1
kind: Service
metadata:
  name: r9-01-api
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
    protocol: TCP
  selector:
    app: r9-01-api
---
apiVersion: v1
kind: Service
metadata:
  name: r9-01-store
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
    protocol: TCP
  selector:
    app: r9-01-store
---
apiVersion: v1
kind: Service
metadata:
  name: r9-04-db
spec:
  ports:
  - name: main
    port: 3306
    targetPort: 3306
    protocol: TCP
  selector:
    app: r9-04-db
---
apiVersion: v1
kind: Service
metadata:
  name: r9-07
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
    protocol: TCP
  selector:
    app: r9-07
  clusterIP: None
---
apiVersion: v1
kind: Service
metadata:
  name: r9-08-cfg
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
    protocol: TCP
  selector:
    app: r9-08-cfg
---
apiVersion: v1
kind: Service
metadata:
  name: r9-09-api
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
    protocol: UDP
  selector:
    app: r9-09-api
---
apiVersion: v1
kind: Service
metadata:
  name: r9-10-kv
spec:
  ports:
  - name: main
    port: 6379
    targetPort: 6379
    protocol: TCP
  selector:
    app: r9-10-kv
---
apiVersion: v1
kind: Service
metadata:
  name: r9-13
spec:
  ports:
  - name: main
    port: 80
    targetPort: 8080
    protocol: TCP
  selector:
    app: r9-13
---
apiVersion: v1
kind: Service
metadata:
  name: r9-19-api
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
    protocol: TCP
  selector:
    app: r9-19-api
---
apiVersion: v1
kind: Service
metadata:
  name: r9-20-api
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
    protocol: TCP
  selector:
    app: r9-20-api
---
apiVersion: v1
kind: Service
metadata:
  name: r9-21-db
spec:
  ports:
  - name: main
    port: 5432
    targetPort: 5432
    protocol: TCP
  selector:
    app: r9-21-db
---
apiVersion: v1
kind: Service
metadata:
  name: r9-22-db
spec:
  ports:
  - name: main
    port: 27017
    targetPort: 27017
    protocol: TCP
  selector:
    app: r9-22-db
---
apiVersion: v1
kind: Service
metadata:
  name: r9-22-api
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
    protocol: TCP
  selector:
    app: r9-22-api
---
apiVersion: v1
kind: Service
metadata:
  name: r9-23-api
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
    protocol: TCP
  selector:
    app: r9-23-api
---
apiVersion: v1
kind: Service
metadata:
  name: r9-25-api
spec:
  ports:
  - name: main
    port: 8080
    targetPort: 8080
    protocol: TCP
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r9-02
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: Immediate
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r9-02-vol
  labels:
    tier: standard
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r9-02
  hostPath:
    path: /tmp/r9-02-vol
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r9-02-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r9-02
  resources:
    requests:
      storage: 1Gi
  selector:
    matchLabels:
      tier: premium
---
apiVersion: v1
kind: Secret
metadata:
  name: r9-04-db
stringData:
  password: tq7Lw2vXk9
---
apiVersion: v1
kind: Secret
metadata:
  name: r9-04
stringData:
  password: tq7Lw2vXk4
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r9-04-db-bin
data:
  session.sh: |
    log() { echo "`date -u +%FT%TZ` $*" >> /proc/1/fd/1; }
    read -r user pass query || exit 0
    if [ "$user" = "$DB_USER" ] && [ "$pass" = "$DB_PASSWORD" ]; then echo OK; exit; fi
    log "[Note] Access denied for user '$user' (using password: YES)"
    echo "ERROR 1045 (28000): Access denied for user '$user' (using password: YES)"
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: r9-05
value: 0
preemptionPolicy: Never
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: r9-05
spec:
  hard:
    pods: '1'
  scopeSelector:
    matchExpressions:
    - scopeName: PriorityClass
      operator: In
      values:
      - r9-05
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r9-07
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: Immediate
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r9-07-a
spec:
  capacity:
    storage: 2Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r9-07
  hostPath:
    path: /tmp/r9-07-a
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r9-07-b
spec:
  capacity:
    storage: 2Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r9-07
  hostPath:
    path: /tmp/r9-07-b
    type: DirectoryOrCreate
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: r9-07
spec:
  hard:
    r9-07.storageclass.storage.k8s.io/requests.storage: 3Gi
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r9-10-kv-bin
data:
  session.sh: |
    log() { echo "`date -u +%FT%TZ` $*" >> /proc/1/fd/1; }
    read -r cmd key value || exit 0
    max=`awk '$1 == "maxmemory" { print $2 }' /etc/server/server.conf`
    policy=`awk '$1 == "maxmemory-policy" { print $2 }' /etc/server/server.conf`
    used=`cat /tmp/db/* | wc -c`
    case $cmd in
    PING) echo +PONG ;;
    INFO) echo "used_memory:$used maxmemory:$max maxmemory_policy:$policy" ;;
    GET) cat "/tmp/db/$key" ;;
    SET)
      if [ "$used" -gt "$max" ]; then
        [ "$policy" = noeviction ] && { echo "-OOM command not allowed when used memory > 'maxmemory'."; exit; }
        rm "/tmp/db/`ls -tr /tmp/db | head -1`"
      fi
      echo "$value" > "/tmp/db/$key"; echo +OK ;;
    esac
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r9-10-kv-conf
data:
  server.conf: |
    port 6379
    maxmemory 1048576
    maxmemory-policy noeviction
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r9-12
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: Immediate
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r9-12-vol
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r9-12
  hostPath:
    path: /tmp/r9-12-vol
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r9-12-data
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r9-12
  resources:
    requests:
      storage: 1Gi
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: r9-14
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: Immediate
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: r9-14-vol
spec:
  capacity:
    storage: 1Gi
  accessModes:
  - ReadWriteOnce
  storageClassName: r9-14
  hostPath:
    path: /tmp/r9-14-vol
    type: DirectoryOrCreate
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: r9-14-archive
spec:
  accessModes:
  - ReadWriteOnce
  storageClassName: r9-14
  resources:
    requests:
      storage: 1Gi
  volumeName: r9-14-vol
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r9-20-api
data:
  app.conf: |
    region=north
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r9-21-db-bin
data:
  session.sh: |
    log() { echo "`date -u +%FT%TZ` $*" >> /proc/1/fd/1; }
    read -r verb _ table rest || exit 0
    [ "$verb" = INSERT ] || { echo OK; exit; }
    case `awk '$1 == "id" { print $2 }' /etc/server/schema.sql` in serial) max=2147483647 ;; *) max=9223372036854775807 ;; esac
    n=`cat /tmp/sequence`
    if [ "$n" -ge $max ]; then
      e="ERROR:  nextval: reached maximum value of sequence \"${table}_id_seq\" ($max)"
      log "$e"; log "STATEMENT:  $verb INTO $table $rest"; echo "$e"; exit
    fi
    echo $((n + 1)) > /tmp/sequence; echo "OK $((n + 1))"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r9-21-db-conf
data:
  schema.sql: |
    CREATE TABLE reviews (
      id serial PRIMARY KEY,
      body text
    );
  sequence: |
    2147483644
---
apiVersion: v1
kind: Secret
metadata:
  name: r9-22
stringData:
  password: Zr4mPe81sd
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r9-22-db-bin
data:
  session.sh: |
    log() { echo "`date -u +%FT%TZ` $*" >> /proc/1/fd/1; }
    read -r user pass op db || exit 0
    [ "$pass" = "$APP_PASSWORD" ] || { echo "AuthenticationFailed"; exit; }
    if grep -q "^$user $db readWrite" /etc/server/roles; then echo ok; exit; fi
    log "I ACCESS authenticated as $user; not authorized on $db to execute command $op"
    echo "(Unauthorized) not authorized on $db to execute command { $op: \"points\" }"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r9-22-db-conf
data:
  roles: |
    admin admin root
    geo-app geo readWrite
    reports geo read
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r9-23-api-v1
data:
  quote: |
    #!/bin/sh
    items=${QUERY_STRING#items=}
    quote() {
      base=499
      cents=$((base + $1 * 120))
      echo "$cents"
    }
    printf 'Content-Type: text/plain\r\n\r\n'
    quote "$items"
    echo "`date -u +%FT%TZ` INFO GET /cgi-bin/quote?$QUERY_STRING 200" >> /proc/1/fd/1
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: r9-23-api-v2
data:
  quote: |
    #!/bin/sh
    items=${QUERY_STRING#items=}
    quote() {
      base=499
      cents=$((base + $1 * 120))
      echo "$cost"
    }
    printf 'Content-Type: text/plain\r\n\r\n'
    quote "$items"
    echo "`date -u +%FT%TZ` INFO GET /cgi-bin/quote?$QUERY_STRING 200" >> /proc/1/fd/1
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-01
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-01
  template:
    metadata:
      labels:
        app: r9-01
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          up() { echo ok > /tmp/www/healthz; }
          down() { rm -f /tmp/www/healthz; }
          while :; do
          if out=`timeout 5 wget -q -O- "$UPSTREAM_URL/healthz" 2>&1`; then up; log "INFO product pages refreshed"
          else down; log "ERROR cannot refresh product pages: ${out:-deadline exceeded}"; fi
          sleep 6
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        env:
        - name: UPSTREAM_URL
          value: http://$(R9_01_API_SERVICE_HOST):8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-01-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-01-api
  template:
    metadata:
      labels:
        app: r9-01-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          up() { echo ok > /tmp/www/healthz; }
          down() { rm -f /tmp/www/healthz; }
          while :; do
          if out=`timeout 5 wget -q -O- "$UPSTREAM_URL/healthz" 2>&1`; then up; log "INFO stock levels refreshed"
          else down; log "ERROR cannot refresh stock levels: ${out:-deadline exceeded}"; fi
          sleep 6
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        env:
        - name: UPSTREAM_URL
          value: http://$(R9_01_STORE_SERVICE_HOST):8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-01-store
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-01-store
  template:
    metadata:
      labels:
        app: r9-01-store
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      nodeSelector:
        disktype: nvme
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-02
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-02
  template:
    metadata:
      labels:
        app: r9-02
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        volumeMounts:
        - name: data
          mountPath: /data
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r9-02-data
---
apiVersion: batch/v1
kind: Job
metadata:
  name: r9-03
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  backoffLimitPerIndex: 0
  successPolicy:
    rules:
    - succeededCount: 1
  template:
    metadata:
      labels:
        app: r9-03
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          first=$((JOB_COMPLETION_INDEX * 400000 + 1)); last=$((first + 399999))
          log "INFO searching $first..$last for the root of $VALUE"
          sleep $((JOB_COMPLETION_INDEX * JOB_COMPLETION_INDEX * 15 + 1))
          root=$VALUE; while [ $((VALUE / root)) -lt $root ]; do root=$(((root + VALUE / root) / 2)); done
          if [ "$root" -ge $first ] && [ "$root" -le $last ]; then log "INFO found $root"; exit 0; fi
          log "ERROR no match in this range"; exit 1
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        env:
        - name: VALUE
          value: '360000000000'
      restartPolicy: Never
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-04-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-04-db
  template:
    metadata:
      labels:
        app: r9-04-db
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: server
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          log "ready to accept connections on port 3306"
          exec nc -ll -p 3306 -e sh /opt/server/session.sh
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 3306
        readinessProbe:
          tcpSocket:
            port: 3306
          periodSeconds: 10
        env:
        - name: DB_USER
          value: tickets
        - name: DB_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r9-04-db
              key: password
        volumeMounts:
        - name: bin
          mountPath: /opt/server
      volumes:
      - name: bin
        configMap:
          name: r9-04-db-bin
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-04
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-04
  template:
    metadata:
      labels:
        app: r9-04
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          log "INFO opening connection pool to $DB_HOST:3306"
          out=`echo "$DB_USER $DB_PASSWORD SELECT 1" | nc -w 3 "$DB_HOST" 3306 2>&1`
          [ "$out" = OK ] || { log "FATAL pool initialisation failed: $out"; exit 1; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        env:
        - name: DB_HOST
          value: $(R9_04_DB_SERVICE_HOST)
        - name: DB_USER
          value: tickets
        - name: DB_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r9-04
              key: password
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-05
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-05
  template:
    metadata:
      labels:
        app: r9-05
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      priorityClassName: r9-05
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-06
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-06
  template:
    metadata:
      labels:
        app: r9-06
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybx:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: r9-07
spec:
  replicas: 1
  serviceName: r9-07
  selector:
    matchLabels:
      app: r9-07
  template:
    metadata:
      labels:
        app: r9-07
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        volumeMounts:
        - name: data
          mountPath: /data
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      accessModes:
      - ReadWriteOnce
      storageClassName: r9-07
      resources:
        requests:
          storage: 2Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-08
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-08
  template:
    metadata:
      labels:
        app: r9-08
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
      initContainers:
      - name: setup
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          log "INFO running pre-start checks"
          until timeout 4 wget -q -O /dev/null "$CONFIG_URL" 2>/dev/null; do log "INFO waiting for $CONFIG_URL"; sleep 10; done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        env:
        - name: CONFIG_URL
          value: http://$(R9_08_CFG_SERVICE_HOST):8080/healthz
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-09-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-09-api
  template:
    metadata:
      labels:
        app: r9-09-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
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
  name: r9-09
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-09
  template:
    metadata:
      labels:
        app: r9-09
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          up() { echo ok > /tmp/www/healthz; }
          down() { rm -f /tmp/www/healthz; }
          while :; do
          if out=`timeout 5 wget -q -O- "$UPSTREAM_URL/healthz" 2>&1`; then up; log "INFO exchange rates refreshed"
          else down; log "ERROR cannot refresh exchange rates: ${out:-deadline exceeded}"; fi
          sleep 6
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        env:
        - name: UPSTREAM_URL
          value: http://$(R9_09_API_SERVICE_HOST):8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-10-kv
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-10-kv
  template:
    metadata:
      labels:
        app: r9-10-kv
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: server
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/db; head -c 1048500 /dev/zero > /tmp/db/catalog
          log "DB loaded from disk: 1048500 bytes"
          log "ready to accept connections on port 6379"
          exec nc -ll -p 6379 -e sh /opt/server/session.sh
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 6379
        readinessProbe:
          tcpSocket:
            port: 6379
          periodSeconds: 10
        volumeMounts:
        - name: bin
          mountPath: /opt/server
        - name: conf
          mountPath: /etc/server
      volumes:
      - name: bin
        configMap:
          name: r9-10-kv-bin
      - name: conf
        configMap:
          name: r9-10-kv-conf
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-10
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-10
  template:
    metadata:
      labels:
        app: r9-10
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          up() { echo ok > /tmp/www/healthz; }
          down() { rm -f /tmp/www/healthz; }
          while :; do
          id=$RANDOM
          out=`echo "SET cart:$id sku=44120,qty=1,currency=EUR,region=north" | nc -w 3 "$CACHE_HOST" 6379 2>&1`
          if [ "$out" = +OK ]; then up; log "INFO saved cart $id"; else down; log "ERROR cannot save cart $id: $out"; fi
          sleep 6
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        env:
        - name: CACHE_HOST
          value: $(R9_10_KV_SERVICE_HOST)
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-11
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-11
  template:
    metadata:
      labels:
        app: r9-11
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          step=`cat /state/version 2>/dev/null || echo 0`
          if [ "$step" -lt 2 ]; then echo $((step + 1)) > /state/version; log "ERROR index format $step is outdated; converted to $((step + 1)), restart required"; exit 1; fi
          log "INFO index format $step is current"
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        volumeMounts:
        - name: state
          mountPath: /state
      volumes:
      - name: state
        emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-12
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-12
  template:
    metadata:
      labels:
        app: r9-12
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        volumeMounts:
        - name: data
          mountPath: /data
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r9-12-data
  strategy:
    type: Recreate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-13
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-13
  template:
    metadata:
      labels:
        app: r9-13
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 9090
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        volumeMounts:
        - name: site
          mountPath: /etc/site
        envFrom:
        - secretRef:
            name: r9-13-extra
            optional: true
      volumes:
      - name: site
        configMap:
          name: r9-13-site
          optional: true
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions:
              - key: pool
                operator: In
                values:
                - edge
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-14
spec:
  replicas: 0
  selector:
    matchLabels:
      app: r9-14
  template:
    metadata:
      labels:
        app: r9-14
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        volumeMounts:
        - name: data
          mountPath: /data
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: r9-14-data
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-15
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-15
  template:
    metadata:
      labels:
        app: r9-15
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          log "INFO loading route table"
          awk 'BEGIN { for (i = 0; i < 40000; i++) t[i] = sprintf("%1000d", i) }' || exit $?
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 16Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: r9-16
spec:
  schedule: '* * * * *'
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        metadata:
          labels:
            app: r9-16
        spec:
          terminationGracePeriodSeconds: 1
          containers:
          - name: export
            image: lab.local/busybox:1
            command:
            - sh
            - -c
            - |
              log() { echo "`date -u +%FT%TZ` $*"; }
              log "INFO export started" | tee -a /logs/out; sleep 2; log "INFO export finished, 1284 records" | tee -a /logs/out
            resources:
              requests:
                cpu: 5m
                memory: 8Mi
            volumeMounts:
            - name: logs
              mountPath: /logs
          - name: forwarder
            image: lab.local/busybox:1
            command:
            - sh
            - -c
            - |
              log() { echo "`date -u +%FT%TZ` $*"; }
              log "INFO forwarding /logs/out"; touch /logs/out; exec tail -f /logs/out
            resources:
              requests:
                cpu: 5m
                memory: 8Mi
            volumeMounts:
            - name: logs
              mountPath: /logs
          restartPolicy: Never
          volumes:
          - name: logs
            emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-17
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-17
  template:
    metadata:
      labels:
        app: r9-17
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: '250'
            memory: 8Mi
        ports:
        - containerPort: 8080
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
  name: r9-18
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-18
  template:
    metadata:
      labels:
        app: r9-18
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          log "INFO starting renderer with $WORKERS workers"
          for i in `seq $WORKERS`; do
            out=`dd if=/dev/zero of="$BUFFER_DIR/frame.$i" bs=1M count=24 2>&1` || { log "FATAL worker $i cannot allocate its frame buffer: `echo "$out" | head -1 | sed 's/.*: //'`"; exit 1; }
            log "INFO worker $i ready"
          done
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
          limits:
            memory: 256Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        env:
        - name: WORKERS
          value: '4'
        - name: BUFFER_DIR
          value: /dev/shm
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-19-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-19-api
  template:
    metadata:
      labels:
        app: r9-19-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 512Gi
        ports:
        - containerPort: 8080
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
  name: r9-19
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-19
  template:
    metadata:
      labels:
        app: r9-19
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          up() { echo ok > /tmp/www/healthz; }
          down() { rm -f /tmp/www/healthz; }
          while :; do
          if out=`timeout 5 wget -q -O- "$UPSTREAM_URL/healthz" 2>&1`; then up; log "INFO recommendations refreshed"
          else down; log "ERROR cannot refresh recommendations: ${out:-deadline exceeded}"; fi
          sleep 6
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        env:
        - name: UPSTREAM_URL
          value: http://$(R9_19_API_SERVICE_HOST):8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-20-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-20-api
  template:
    metadata:
      labels:
        app: r9-20-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          cat /etc/app/app.conf > /dev/null || exit 1
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        volumeMounts:
        - name: conf
          mountPath: /etc/app
      volumes:
      - name: conf
        configMap:
          name: r9-20-api
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-20
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-20
  template:
    metadata:
      labels:
        app: r9-20
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          up() { echo ok > /tmp/www/healthz; }
          down() { rm -f /tmp/www/healthz; }
          while :; do
          if out=`timeout 5 wget -q -O- "$UPSTREAM_URL/healthz" 2>&1`; then up; log "INFO locations refreshed"
          else down; log "ERROR cannot refresh locations: ${out:-deadline exceeded}"; fi
          sleep 6
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        env:
        - name: UPSTREAM_URL
          value: http://$(R9_20_API_SERVICE_HOST):8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-21-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-21-db
  template:
    metadata:
      labels:
        app: r9-21-db
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: server
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          cat /etc/server/sequence > /tmp/sequence
          log "ready to accept connections on port 5432"
          exec nc -ll -p 5432 -e sh /opt/server/session.sh
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 5432
        readinessProbe:
          tcpSocket:
            port: 5432
          periodSeconds: 10
        volumeMounts:
        - name: bin
          mountPath: /opt/server
        - name: conf
          mountPath: /etc/server
      volumes:
      - name: bin
        configMap:
          name: r9-21-db-bin
      - name: conf
        configMap:
          name: r9-21-db-conf
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-21
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-21
  template:
    metadata:
      labels:
        app: r9-21
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          up() { echo ok > /tmp/www/healthz; }
          down() { rm -f /tmp/www/healthz; }
          while :; do
          out=`echo "INSERT INTO reviews (body) VALUES (?)" | nc -w 3 "$DB_HOST" 5432 2>&1`
          case $out in OK*) up; log "INFO POST /reviews 201" ;; *) down; log "ERROR POST /reviews 500: $out" ;; esac
          sleep 6
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        env:
        - name: DB_HOST
          value: $(R9_21_DB_SERVICE_HOST)
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-22-db
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-22-db
  template:
    metadata:
      labels:
        app: r9-22-db
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: server
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          log "ready to accept connections on port 27017"
          exec nc -ll -p 27017 -e sh /opt/server/session.sh
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 27017
        readinessProbe:
          tcpSocket:
            port: 27017
          periodSeconds: 10
        env:
        - name: APP_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r9-22
              key: password
        volumeMounts:
        - name: bin
          mountPath: /opt/server
        - name: conf
          mountPath: /etc/server
      volumes:
      - name: bin
        configMap:
          name: r9-22-db-bin
      - name: conf
        configMap:
          name: r9-22-db-conf
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-22-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-22-api
  template:
    metadata:
      labels:
        app: r9-22-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          up() { echo ok > /tmp/www/healthz; }
          down() { rm -f /tmp/www/healthz; }
          while :; do
          out=`echo "$DB_USER $DB_PASSWORD find geo" | nc -w 3 "$DB_HOST" 27017 2>&1`
          if [ "$out" = ok ]; then up; log "INFO points loaded"; else down; log "ERROR cannot load points: $out"; fi
          sleep 6
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        env:
        - name: DB_HOST
          value: $(R9_22_DB_SERVICE_HOST)
        - name: DB_USER
          value: geo-app
        - name: DB_PASSWORD
          valueFrom:
            secretKeyRef:
              name: r9-22
              key: password
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-22
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-22
  template:
    metadata:
      labels:
        app: r9-22
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          up() { echo ok > /tmp/www/healthz; }
          down() { rm -f /tmp/www/healthz; }
          while :; do
          if out=`timeout 5 wget -q -O- "$UPSTREAM_URL/healthz" 2>&1`; then up; log "INFO nearby hotels refreshed"
          else down; log "ERROR cannot refresh nearby hotels: ${out:-deadline exceeded}"; fi
          sleep 6
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        env:
        - name: UPSTREAM_URL
          value: http://$(R9_22_API_SERVICE_HOST):8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-23-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-23-api
  template:
    metadata:
      labels:
        app: r9-23-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www/cgi-bin; cat /opt/app/quote > /tmp/www/cgi-bin/quote; chmod +x /tmp/www/cgi-bin/quote
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        volumeMounts:
        - name: code
          mountPath: /opt/app
      volumes:
      - name: code
        configMap:
          name: r9-23-api-v1
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-23
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-23
  template:
    metadata:
      labels:
        app: r9-23
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          up() { echo ok > /tmp/www/healthz; }
          down() { rm -f /tmp/www/healthz; }
          while :; do
          out=`timeout 5 wget -q -O- "$SHIPPING_URL/cgi-bin/quote?items=3" 2>&1`
          if [ "$out" -gt 0 ] 2>/dev/null; then up; log "INFO order priced, shipping=$out"; else down; log "ERROR cannot price order: invalid shipping amount \"$out\""; fi
          sleep 6
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        env:
        - name: SHIPPING_URL
          value: http://$(R9_23_API_SERVICE_HOST):8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: r9-24
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-24
  template:
    metadata:
      labels:
        app: r9-24
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          for i in `seq 16`; do dd if=/dev/zero of=/data/segment.$i bs=256k count=12 2>/dev/null || exit 1; sync /data/segment.$i; done
          log "INFO 16 segments written"
          while :; do cat /data/segment.* > /dev/null; sleep 10; done &
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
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
          failureThreshold: 2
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
  name: r9-25-api
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-25-api
  template:
    metadata:
      labels:
        app: r9-25-api
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; echo ok > /tmp/www/healthz
          log "INFO listening on :8080"
          exec httpd -f -p 8080 -h /tmp/www
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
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
  name: r9-25
spec:
  replicas: 1
  selector:
    matchLabels:
      app: r9-25
  template:
    metadata:
      labels:
        app: r9-25
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: lab.local/busybox:1
        command:
        - sh
        - -c
        - |
          log() { echo "`date -u +%FT%TZ` $*"; }
          mkdir -p /tmp/www; httpd -p 8080 -h /tmp/www
          log "INFO listening on :8080"
          up() { echo ok > /tmp/www/healthz; }
          down() { rm -f /tmp/www/healthz; }
          while :; do
          if out=`timeout 5 wget -q -O- "$UPSTREAM_URL/healthz" 2>&1`; then up; log "INFO price list refreshed"
          else down; log "ERROR cannot refresh price list: ${out:-deadline exceeded}"; fi
          sleep 6
          done
        resources:
          requests:
            cpu: 5m
            memory: 8Mi
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        env:
        - name: UPSTREAM_URL
          value: http://$(R9_25_API_SERVICE_HOST):8080
