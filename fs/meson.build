fs = declare_dependency(
  dependencies : [cache, fuse],
  link_with : static_library('fs',
    'caller.c', 'compat.c', 'control.c', 'cover.c', 'daemon.c', 'handover.c', 'loop.c', 'notify.c', 'ops.c',
    'splice.c', 'supervisor.c', 'text.c',
    dependencies : [cache, fuse]))
