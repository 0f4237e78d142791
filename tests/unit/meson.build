check = dependency('check')

foreach name : ['config', 'rules', 'units']
  test(name, executable('test_' + name, 'main.c', 'test_' + name + '.c', dependencies : [cache, check]), timeout : 300)
endforeach
