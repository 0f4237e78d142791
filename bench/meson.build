executable('floor', 'floor.c', dependencies : [cache, fuse])
