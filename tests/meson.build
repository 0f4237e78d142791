subdir('simshare')
subdir('unit')
