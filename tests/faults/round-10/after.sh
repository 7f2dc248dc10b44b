#!/bin/sh
set -eu

# Runs one of the node's programs in a pod's own network namespace.
tool() {
  deployment=$1
  shift
  lib=/host/usr/lib/x86_64-linux-gnu
  kubectl rollout status "deploy/$deployment" --timeout=300s
  kubectl exec "deploy/$deployment" -c agent -- env "XTABLES_LIBDIR=$lib/xtables" \
    "$lib/ld-linux-x86-64.so.2" --library-path "$lib" "$@"
}

kubectl patch configmap r10-10-pay --type merge -p '{"data":{"flags":"expressCheckout=on\nledgerV2=on\nreceiptEmails=on\n"}}'
# A change to the pod makes the kubelet refresh its volume now.
kubectl annotate pod -l app=r10-10-pay --overwrite revision=2

kubectl scale deploy/r10-21-store --replicas=0

kubectl delete configmap r10-25
kubectl delete pod -l app=r10-25 --wait=false

kubectl wait --for=jsonpath='{.status.phase}'=Bound pvc/data-r10-13-0 --timeout=300s
kubectl scale sts/r10-13 --replicas=0
kubectl delete pvc data-r10-13-0 --timeout=300s
kubectl scale sts/r10-13 --replicas=1

tool r10-05-api /host/usr/sbin/xtables-nft-multi iptables -A INPUT -i eth0 -m statistic --mode random --probability 0.7 -j DROP
tool r10-20-api /host/usr/sbin/tc qdisc replace dev eth0 root tbf rate 40kbit burst 1600 latency 10s
