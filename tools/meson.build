command_sources = files(
  'check.c', 'client.c', 'command.c', 'discard.c', 'flush.c', 'main.c', 'mount.c', 'recover.c', 'restart.c',
  'status.c', 'unmount.c')
