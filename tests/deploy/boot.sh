#!/bin/sh
# Goes on from the NFS guest's first process: installs soakfs on an overlay, and becomes systemd.
# boot.sh FOLDER, which has the installed usr, an fstab, a soakfs.conf, and the scripts `work` and `judge`.
set -eu
modprobe -d /run/kernel overlay
for top in usr etc var; do
	mkdir -p /run/layers/$top /run/layers/$top.work
	mount -t overlay -o lowerdir=/$top,upperdir=/run/layers/$top,workdir=/run/layers/$top.work overlay /$top
done
mount -t tmpfs -o mode=755 tmpfs /mnt
umount -a -t nfs,nfs4
cp -a "$1"/usr/. /usr
mkdir -p "$NFS_EXPORT/export" "$NFS_EXPORT/other/home" /mnt/vast /mnt/other
cp "$1/fstab" "$1/soakfs.conf" /etc
echo '127.0.0.1 localhost nas' >/etc/hosts

# None of the host's own services, and nothing that waits for hardware.
rm -rf /etc/systemd/system/* /etc/rc?.d /usr/lib/systemd/system/*.wants/systemd-update-utmp*
for unit in getty.target timers.target systemd-logind.service dbus.service dbus.socket ldconfig.service \
	systemd-tmpfiles-setup.service systemd-remount-fs.service systemd-firstboot.service nfs-server.service; do
	ln -s /dev/null /etc/systemd/system/$unit
done
mkdir /etc/systemd/system/multi-user.target.wants

cat >/etc/systemd/system/work.service <<END
[Unit]
After=multi-user.target remote-fs.target
SuccessAction=poweroff
FailureAction=poweroff
[Service]
Type=oneshot
ExecStart=/bin/sh -ex $1/work
StandardOutput=file:/dev/console
END
# It stops last, once the share is unmounted.
cat >/etc/systemd/system/judge.service <<END
[Unit]
DefaultDependencies=no
Before=mnt-vast.mount mnt-other.mount remote-fs-pre.target shutdown.target
Conflicts=shutdown.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop=/bin/sh -c 'sh -e $1/judge; echo "guest exit status: \$\$?"'
StandardOutput=file:/dev/console
END
ln -s ../work.service ../judge.service /usr/lib/systemd/system/remote-fs.target /etc/systemd/system/multi-user.target.wants
exec /usr/lib/systemd/systemd --unit=multi-user.target --log-target=console --show-status=no
