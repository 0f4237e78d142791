fs = declare_dependency(
  dependencies : [cache, fuse],
  link_with : static_library('fs',
    'backlog.c', 'caller.c', 'compat.c', 'control.c', 'cover.c', 'daemon.c', 'exposition.c', 'handover.c', 'loop.c',
    'metrics.c', 'notify.c', 'ops.c', 'preflight.c', 'siblings.c', 'spin.c', 'splice.c', 'supervisor.c', 'systemd.c',
    'text.c', 'trace.c', 'waits.c',
    dependencies : [cache, fuse]))
