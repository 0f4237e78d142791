#!/bin/bash
# The first process of a node: node.sh SCRATCH SHARE CHECKOUT. It ends, and with it the node, when its input does.
set -eu
scratch=$1

mkdir "$scratch/checkout"
mount --bind "$3" "$scratch/checkout"
mount -t tmpfs -o mode=755 tmpfs /mnt
mkdir /mnt/vast
mount --bind "$2" /mnt/vast
# Copies of other tests' mounts would keep their daemons from ending, and the hooks would flush them.
findmnt --noheadings --raw --output FSTYPE,TARGET | while read -r type target; do
	[[ $type != fuse.* || $target == /mnt/vast ]] ||
		umount --lazy --internal-only --no-canonicalize "$(printf %b "$target")" 2>/dev/null || true
done

mkdir "$scratch"/{layers,dev,tmp,cache}
mount -t tmpfs tmpfs "$scratch/layers"
for top in usr etc var; do
	mkdir "$scratch/layers/$top"{,.work}
	mount -t overlay -o "lowerdir=/$top,upperdir=$scratch/layers/$top,workdir=$scratch/layers/$top.work" overlay /$top
done

# As udev leaves them on a host. There is no /dev/log.
mount -t tmpfs -o mode=755 tmpfs "$scratch/dev"
cp -a /dev/{null,zero,random,urandom,fuse} "$scratch/dev"
chmod 666 "$scratch/dev/fuse"
ln -s /proc/self/fd "$scratch/dev/fd"
mkdir -m 1777 "$scratch/dev/shm"
mount --move "$scratch/dev" /dev

mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /var/lib/soakfs
chmod 1777 "$scratch/tmp"
mount --bind "$scratch/tmp" /var/tmp
mount --bind "$scratch/cache" /var/lib/soakfs
# It may be in one of the folders that the node has its own of.
mkdir -p "$3"
mount --move "$scratch/checkout" "$3"
: >/etc/fstab
rm -f /etc/soakfs.conf
hostname node
ip link set lo up

echo ready
# While it waits, the shell reaps the daemons that end.
cat <&0 >/dev/null &
wait
