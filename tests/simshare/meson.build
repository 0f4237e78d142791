simshare = executable('simshare',
  files('control.c', 'files.c', 'folders.c', 'identity.c', 'inodes.c', 'locks.c', 'loop.c', 'main.c', 'names.c',
    'node.c', 'wire.c'),
  include_directories : top,
  dependencies : [cache, fuse])
