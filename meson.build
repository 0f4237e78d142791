project('soakfs', 'c',
  version : '0.1.0',
  license : 'MIT',
  meson_version : '>= 0.61',
  default_options : ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized', 'b_ndebug=true'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DSOAKFS_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wshadow', '-Wmissing-prototypes', '-Wstrict-prototypes', '-Wformat=2', '-Wundef', '-Wvla',
    '-Wno-unused-parameter'),
  language : 'c')

top = include_directories('.')
threads = dependency('threads')
fuse = declare_dependency(
  dependencies : dependency('fuse3', version : '>= 3.14'),
  compile_args : '-DFUSE_USE_VERSION=312')

subdir('cache')
subdir('fs')
subdir('tools')
executable('soakfs', command_sources, dependencies : fs, install : true)
subdir('tools/manual')
subdir('tools/package')

if get_option('tests')
  subdir('tests')
  subdir('bench')
endif
