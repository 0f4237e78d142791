command_sources = files(
  'check.c', 'client.c', 'command.c', 'discard.c', 'flush.c', 'main.c', 'mount.c', 'pack.c', 'recover.c',
  'restart.c', 'status.c', 'trees.c', 'unmount.c', 'unpack.c', 'warm.c')
