"""soakfs over MooseFS, a FUSE share that keeps whole seconds."""
