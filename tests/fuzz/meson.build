# Each build compiles them, so that they keep up with the code. Only libFuzzer can link them.
foreach name : ['batch', 'config', 'journal']
  if get_option('fuzzers')
    executable('fuzz_' + name, 'fuzz_' + name + '.c', dependencies : cache, link_args : '-fsanitize=fuzzer')
  else
    static_library('fuzz_' + name, 'fuzz_' + name + '.c', dependencies : cache)
  endif
endforeach
