command_sources = files('client.c', 'flush.c', 'main.c', 'mount.c', 'status.c', 'unmount.c')
