#!/bin/bash
# Starts a Kubernetes cluster of one node on a throwaway node, and writes its admin's config to /etc/kubeconfig.
# cluster.sh IMAGE-ARCHIVE. The programs must be in PATH, and the cgroups mounted.
set -euo pipefail
state=/var/tmp/cluster
address=10.0.0.1 # the API's own service address, so that pods need no kube-proxy
mkdir -p $state/{log,sysctl} /etc/cni/net.d
cd $state

start() {
	{ "$@" || touch ended; } >"log/$1" 2>&1 &
}

await() {
	until "$@" >/dev/null 2>&1; do
		[[ ! -e ended && $SECONDS -lt 120 ]] || exit
		sleep 0.3
	done
}

ip address add $address/32 dev lo
mount --make-rshared /
# The kubelet wants these values, which are not the node's own to change.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=$(mktemp -p sysctl)
	echo "${setting#*=}" >"$file"
	mount --bind "$file" "/proc/sys/${setting%=*}"
done
ln -s null /dev/kmsg

openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -days 1 -subj /CN=cluster \
	-addext "subjectAltName=IP:$address" 2>/dev/null
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens
cat >/etc/kubeconfig <<END
{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
 clusters: [{name: c, cluster: {server: "https://$address", certificate-authority: $state/certificate}}],
 users: [{name: u, user: {token: "$token"}}]}
END
cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}}]}
END
cat >containerd.toml <<END
version = 2
root = "$state/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/soakfs:first"
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
END
cat >kubelet.yaml <<END
# This is YAML, not JSON.
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, address: $address, failSwapOn: false, oomScoreAdj: 0,
 containerRuntimeEndpoint: "unix:///run/containerd/containerd.sock", resolvConf: "", makeIPTablesUtilChains: false,
 imageGCHighThresholdPercent: 100, evictionHard: {memory.available: 1Mi}, podLogsDir: $state/log/pods,
 authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}, authorization: {mode: AlwaysAllow}}
END

start etcd --data-dir /run/etcd
start containerd --config containerd.toml
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address $address --advertise-address $address \
	--secure-port 443 --tls-cert-file certificate --tls-private-key-file key --token-auth-file tokens \
	--service-account-key-file certificate --service-account-signing-key-file key --service-account-issuer cluster \
	--service-cluster-ip-range 10.0.0.0/24 --authorization-mode RBAC --allow-privileged \
	--kubelet-preferred-address-types InternalIP
await ctr version
ctr --namespace k8s.io images import --base-name localhost/soakfs "$1"
ctr --namespace k8s.io images tag localhost/soakfs:first localhost/soakfs:second
export KUBECONFIG=/etc/kubeconfig
await kubectl get --raw /readyz
start kube-controller-manager --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0 --root-ca-file certificate
start kube-scheduler --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0
start kubelet --kubeconfig $KUBECONFIG --config kubelet.yaml --root-dir $state/kubelet --node-ip $address
await kubectl wait --for condition=Ready node/node --timeout 1s
await kubectl get serviceaccount default
