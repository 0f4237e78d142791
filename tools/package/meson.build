# What is installed beside the program.

prefix = get_option('prefix')
bindir = prefix / get_option('bindir')
datadir = prefix / get_option('datadir')
unitdir = prefix / 'lib/systemd/system'
# mount(8) looks for its helpers in /sbin alone, which is this folder on current systems.
helperdir = prefix == '/usr/local' ? '/usr/sbin' : prefix / get_option('sbindir')
places = {'bindir' : bindir, 'helperdir' : helperdir, 'unitdir' : unitdir}

foreach name : ['mount.soakfs', 'mount.fuse.soakfs', 'umount.fuse.soakfs']
  install_symlink(name, pointing_to : bindir / 'soakfs', install_dir : helperdir)
endforeach

foreach file : [
  ['init/soakfs@.service.in', 'soakfs@.service', unitdir, 'rw-r--r--'],
  ['init/soakfs.service.in', 'soakfs.service', unitdir, 'rw-r--r--'],
  ['init/soakfs-generator.in', 'soakfs-generator', prefix / 'lib/systemd/system-generators', 'rwxr-xr-x'],
  ['init/soakfs-node.in', 'soakfs-node', bindir, 'rwxr-xr-x'],
  ['slurm/cli_filter.lua.in', 'cli_filter.lua', datadir / 'soakfs/slurm', 'rw-r--r--'],
  ['slurm/hook.in', 'prolog', datadir / 'soakfs/slurm', 'rwxr-xr-x'],
  ['slurm/hook.in', 'epilog', datadir / 'soakfs/slurm', 'rwxr-xr-x'],
]
  configure_file(input : '..' / file[0], output : file[1], configuration : places,
    install_dir : file[2], install_mode : file[3])
endforeach

install_data('soakfs.conf', '../monitoring/alerts.yml', '../monitoring/grafana.json', install_dir : datadir / 'soakfs')
install_data('completion.bash', rename : 'soakfs', install_dir : datadir / 'bash-completion/completions')
install_data('../../README.md', '../../CHANGELOG.md', install_dir : datadir / 'doc/soakfs')
install_data('../../LICENSE', rename : 'copyright', install_dir : datadir / 'doc/soakfs')
install_subdir('../../docs', install_dir : datadir / 'doc/soakfs')
