shared_module('recorder', 'recorder.c', dependencies : threads, override_options : 'b_sanitize=none')
