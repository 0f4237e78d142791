command_sources = files(
  'absorb.c', 'automount.c', 'check.c', 'client.c', 'command.c', 'config.c', 'discard.c', 'flush.c', 'fstab.c', 'main.c',
  'mount.c', 'pack.c', 'progress.c', 'recover.c', 'restart.c', 'run.c', 'sandbox.c', 'scratch.c', 'status.c', 'trace.c',
  'trees.c', 'unmount.c', 'unpack.c', 'warm.c', 'watch.c',
  'doctor/advice.c', 'doctor/doctor.c', 'doctor/measure.c', 'doctor/node.c')
