converter = find_program('man.py')

foreach page : [
  ['commands.md', 'soakfs', '1', 'run small-file work on a network share at local speed'],
  ['config.md', 'soakfs.conf', '5', 'settings and path rules of soakfs'],
  ['consistency.md', 'soakfs-consistency', '7', 'what other nodes see of a soakfs mount, and when'],
  ['install.md', 'soakfs-install', '7', 'install soakfs and start it on a node'],
  ['fleets.md', 'soakfs-fleets', '7', 'soakfs over several shares and automounted homes'],
  ['kubernetes.md', 'soakfs-kubernetes', '7', 'soakfs on the nodes of a Kubernetes cluster'],
  ['security.md', 'soakfs-security', '7', 'whom the daemon of soakfs trusts'],
  ['shares.md', 'soakfs-shares', '7', 'rights, tested shares and limits of soakfs'],
  ['operations.md', 'soakfs-operations', '7', 'watch and troubleshoot soakfs'],
]
  name = page[1] + '.' + page[2]
  custom_target(name,
    input : '../../docs' / page[0],
    output : name,
    command : [converter, '@INPUT@', name, page[3], meson.project_version()],
    capture : true,
    install : true,
    install_dir : get_option('mandir') / 'man' + page[2])
endforeach

foreach name : ['mount.soakfs', 'mount.fuse.soakfs', 'umount.fuse.soakfs', 'soakfs-node']
  install_symlink(name + '.8', pointing_to : '../man7/soakfs-install.7', install_dir : get_option('mandir') / 'man8')
endforeach
