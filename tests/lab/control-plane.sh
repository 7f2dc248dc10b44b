# shellcheck shell=bash
# The lab's certificates and its control plane.

# Far cheaper to repeat than kubectl.
API_READY=(curl -q --fail --max-time 30 --noproxy '*' --cacert "$LAB_DIR/pki/ca.crt" "https://$API:6443/readyz")

make_certificate() { # NAME SUBJECT [SAN]
  local pki=$LAB_DIR/pki
  openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout "$pki/$1.key" -subj "$2" 2>/dev/null |
    openssl x509 -req -CA "$pki/ca.crt" -CAkey "$pki/ca.key" -days 30 -out "$pki/$1.crt" \
      -extfile <(echo "basicConstraints=CA:FALSE"; [[ -z ${3:-} ]] || echo "subjectAltName=$3") 2>/dev/null
}

make_kubeconfig() { # NAME SUBJECT
  local pki=$LAB_DIR/pki
  make_certificate "$1" "$2"
  cat >"$LAB_DIR/$1.conf" <<YAML
apiVersion: v1
kind: Config
current-context: lab
contexts:
- {name: lab, context: {cluster: lab, user: $1}}
clusters:
- name: lab
  cluster:
    server: https://$API:6443
    certificate-authority-data: $(base64 -w0 "$pki/ca.crt")
users:
- name: $1
  user:
    client-certificate-data: $(base64 -w0 "$pki/$1.crt")
    client-key-data: $(base64 -w0 "$pki/$1.key")
YAML
}

make_credentials() { # WORKERS
  local pki=$LAB_DIR/pki n
  mkdir -p "$pki"
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=lab-ca \
    -keyout "$pki/ca.key" -out "$pki/ca.crt" 2>/dev/null
  openssl genrsa -out "$pki/sa.key" 2048 2>/dev/null
  make_certificate apiserver /CN=kube-apiserver "IP:$API,IP:198.19.0.1,IP:127.0.0.1,DNS:kubernetes.default.svc"
  make_kubeconfig admin /O=system:masters/CN=admin
  make_kubeconfig developer /O=developers/CN=developer
  make_kubeconfig guest /O=guests/CN=guest
  make_kubeconfig controller-manager /CN=system:kube-controller-manager
  make_kubeconfig scheduler /CN=system:kube-scheduler
  make_kubeconfig proxy /CN=system:kube-proxy
  for n in $(seq "$1") 9; do make_kubeconfig "node$n" "/O=system:nodes/CN=system:node:node$n"; done
}

start_control_plane() {
  ip netns add "$LAB_NAME"
  ip -n "$LAB_NAME" link set lo up
  ip -n "$LAB_NAME" link add br0 address 02:00:00:00:00:01 type bridge
  ip -n "$LAB_NAME" addr add "$API/24" dev br0
  [[ -z $DUAL_STACK ]] || ip -n "$LAB_NAME" addr add fd00:18::1/64 dev br0 nodad
  ip -n "$LAB_NAME" link set br0 up
  # No test looks at what the kubelets read or at the Events that they write, and those are a quarter of all requests.
  cat >"$LAB_DIR/audit-policy.yaml" <<YAML
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
- {level: RequestResponse, verbs: [delete, deletecollection]}
- {level: None, userGroups: ["system:nodes"], verbs: [get, list, watch]}
- {level: None, userGroups: ["system:nodes"], resources: [{group: "", resources: [events]}]}
- {level: Metadata}
YAML
  [[ -z ${LAB_AUDIT_POLICY:-} ]] || cp "$LAB_AUDIT_POLICY" "$LAB_DIR/audit-policy.yaml"
  (
    echo $BASHPID >"$LAB_DIR/control.pid"
    exec setsid nsenter --net="/run/netns/$LAB_NAME" unshare --pid --mount-proc --fork --kill-child \
      "$SELF" _control "$LAB_DIR/control.pid"
  ) </dev/null >"$LAB_DIR/control.log" 2>&1 &
  wait_for on_net "${API_READY[@]}"
}

# Restarts its program, so that a test can kill one to see what a restart does.
keep_running() { while :; do "$@" >>"$LAB_DIR/$1.log" 2>&1 || true; sleep 1; done; }

run_control_plane() { # as pid 1 of its own pid namespace
  local pki=$LAB_DIR/pki
  export GOGC=$DAEMON_GOGC GOMEMLIMIT=$DAEMON_GOMEMLIMIT
  keep_running etcd --data-dir "$LAB_DIR/etcd" --unsafe-no-fsync &
  keep_running kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$API" --allow-privileged \
    --service-cluster-ip-range "198.19.0.0/24${DUAL_STACK:+,fd00:19::/112}" \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --client-ca-file "$pki/ca.crt" --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" \
    --kubelet-client-certificate "$pki/admin.crt" --kubelet-client-key "$pki/admin.key" \
    --kubelet-preferred-address-types InternalIP --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$pki/sa.key" --service-account-signing-key-file "$pki/sa.key" \
    --audit-policy-file "$LAB_DIR/audit-policy.yaml" --audit-log-path "$LAB_DIR/audit/audit.log" --audit-log-maxsize 100 &
  wait_for "${API_READY[@]}"
  keep_running kube-controller-manager --kubeconfig "$LAB_DIR/controller-manager.conf" --leader-elect=false \
    --secure-port 0 --use-service-account-credentials --service-account-private-key-file "$pki/sa.key" \
    --root-ca-file "$pki/ca.crt" --cluster-signing-cert-file "$pki/ca.crt" --cluster-signing-key-file "$pki/ca.key" \
    --node-monitor-grace-period 30s &
  keep_running kube-scheduler --kubeconfig "$LAB_DIR/scheduler.conf" --leader-elect=false --secure-port 0 &
  wait
}
