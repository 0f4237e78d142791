subdir('durability')
subdir('simshare')
subdir('unit')
