subdir('durability')
subdir('fuzz')
subdir('simshare')
subdir('unit')
