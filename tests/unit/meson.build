support = declare_dependency(
  dependencies : [cache, dependency('check')],
  link_whole : static_library('support', 'calls.c', 'idle.c', 'main.c', 'scratch.c',
    dependencies : [cache, dependency('check')]))

# In memory: the fault sweeps sync thousands of times.
foreach name : ['acls', 'config', 'faults', 'formats', 'ilocks', 'index', 'map', 'plan', 'races', 'ranges', 'route',
    'rules', 'space', 'units']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies : support), timeout : 600,
    env : {'TMPDIR' : '/dev/shm'})
endforeach
