fs = declare_dependency(
  dependencies : [cache, fuse],
  link_with : static_library('fs',
    'caller.c', 'compat.c', 'control.c', 'cover.c', 'daemon.c', 'loop.c', 'ops.c', 'text.c',
    dependencies : [cache, fuse]))
