subdir('simshare')
