#!/bin/sh
# The guest's first process: exports a tmpfs, mounts it as each client, runs "$@" and powers off.
# guest.py sets the NFS_ variables. The root filesystem is the host's, read-only.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
trap 'echo "guest exit status: $?"; busybox poweroff -f' EXIT

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mountpoint -q /dev || mount -t devtmpfs devtmpfs /dev
ln -sfn /proc/self/fd /dev/fd
mkdir -p /dev/shm
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs tmpfs /var/lib/nfs
mkdir -p /var/lib/nfs/rpc_pipefs /var/lib/nfs/v4recovery /var/lib/nfs/sm /var/lib/nfs/sm.bak
touch /var/lib/nfs/etab /var/lib/nfs/rmtab

# /tmp stays the host's, since the source tree may be there.
mkdir -p /run/kernel/lib/modules /run/rpcbind "$NFS_EXPORT"
mkdir -m 1777 /run/tmp
export TMPDIR=/run/tmp HOME=/run/tmp

ln -s "$NFS_MODULES/$(uname -r)" /run/kernel/lib/modules/
modprobe -d /run/kernel -a nfsd nfsv3 nfsv4 fuse veth
ip link set lo up
hostname guest

# Debian's settings include manage-gids, with which the server ignores the groups that a client sends.
: >/run/nfs.conf
mount --bind /run/nfs.conf /etc/nfs.conf

mount -t tmpfs -o mode=1777 tmpfs "$NFS_EXPORT"
mount -t nfsd nfsd /proc/fs/nfsd
mount -t rpc_pipefs rpc_pipefs /var/lib/nfs/rpc_pipefs
rpcbind
exportfs -o "fsid=0,insecure,no_subtree_check,$NFS_EXPORT_OPTIONS" "*:$NFS_EXPORT"
rpc.mountd 2>/run/mountd.log # it complains that the guest has no IPv6
rpc.statd --no-notify
rpc.nfsd 8
# Nobody has state to reclaim, so opens and locks need not wait for the grace period.
echo Y >/proc/fs/nfsd/v4_end_grace
echo Y >/proc/fs/lockd/nlm_end_grace

# NFSv3 has no sessions, so a mount with a cache of its own is a client. Under NFSv4 the mounts of one host are one
# client and never recall each other's delegations, so each gets a network and a name of its own.
number=0
for point in $NFS_CLIENTS; do
	number=$((number + 1))
	mkdir "$point"
	options=vers=$NFS_VERSION,nosharecache,$NFS_MOUNT_OPTIONS
	if [ "$NFS_VERSION" = 3 ]; then
		mount -t nfs -o "$options" "127.0.0.1:$NFS_EXPORT" "$point"
		continue
	fi
	name=client$number
	ip netns add $name
	ip link add $name up type veth peer name server netns $name
	ip address add 10.0.$number.1/24 dev $name
	printf 'address add 10.0.%s.2/24 dev server\nlink set server up\n' $number | ip -netns $name -batch -
	nsenter --net=/run/netns/$name unshare --uts \
		sh -c "hostname $name && mount -t nfs -o $options 10.0.$number.1:/ $point"
done

"$@"
