simshare = executable('simshare',
  files('control.c', 'files.c', 'folders.c', 'identity.c', 'inodes.c', 'locks.c', 'loop.c', 'main.c', 'names.c',
    'node.c', 'wire.c', '../../cache/log.c', '../../cache/utf8.c', '../../cache/util.c'),
  include_directories : top,
  dependencies : [fuse, threads])
