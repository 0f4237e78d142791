# tools/package/build has compiled and staged the files, and defines what is not defined here.
%global __os_install_post %{nil}
%global _build_id_links none

Name: soakfs
Version: %{soakfs_version}
Release: 1
Summary: Write-back cache for small-file work on a network share
License: MIT AND LGPL-2.1-only AND OLDAP-2.8 AND BSD-2-Clause
AutoReqProv: no
Requires: glibc >= %{oldest_glibc}, libmount, util-linux-core, bash, gawk

%description
soakfs mounts over a share, absorbs package installs on local disk,
and publishes them as plain files.

%install
cp -a %{staged}/usr %{buildroot}

# Live mounts keep their old program until `soakfs restart`.
%post
[ ! -d /run/systemd/system ] || systemctl daemon-reload || true

%preun
if [ "$1" = 0 ] && [ -n "$(findmnt --noheadings --types fuse.soakfs)" ]; then
    echo "soakfs is mounted. Run 'soakfs unmount --all', then remove it." >&2
    exit 1
fi

%files
/usr/bin/*
/usr/sbin/*
/usr/lib/systemd/system/*
/usr/lib/systemd/system-generators/*
/usr/share/bash-completion/completions/soakfs
/usr/share/soakfs
%doc /usr/share/doc/soakfs
%doc /usr/share/man/man*/*
