cache_dependencies = [dependency('liburing'), dependency('libxxhash'), dependency('lmdb'), threads]

cache = declare_dependency(
  include_directories : top,
  dependencies : cache_dependencies,
  link_with : static_library('cache',
    'acl.c', 'batch.c', 'burst.c', 'cache.c', 'check.c', 'config.c', 'content.c', 'cred.c', 'depot.c', 'disk.c',
    'engine.c', 'errand.c', 'fetch.c', 'folder.c', 'guard.c', 'index.c', 'ini.c', 'journal.c', 'map.c', 'mounts.c',
    'observe.c', 'parallel.c', 'pattern.c', 'place.c', 'policy.c', 'rows.c', 'rules.c', 'share.c', 'space.c',
    'spelling.c', 'state.c', 'store.c', 'tables.c', 'trim.c', 'units.c', 'upkeep.c', 'utf8.c', 'util.c', 'xattrs.c',
    'ahead/itinerary.c', 'ahead/nearby.c', 'ahead/packer.c', 'ahead/pool.c', 'ahead/trees.c',
    'file/chunks.c', 'file/handle.c', 'file/io.c', 'file/keep.c', 'file/lock.c', 'file/open.c', 'file/ranges.c',
    'file/roster.c',
    'pack/fill.c', 'pack/format.c', 'pack/pack.c', 'pack/restore.c', 'pack/shelf.c', 'pack/walk.c',
    'publish/collide.c', 'publish/files.c', 'publish/jobs.c', 'publish/pace.c', 'publish/prepare.c',
    'publish/publish.c', 'publish/remove.c', 'publish/reveal.c', 'publish/ship.c', 'publish/spots.c',
    'publish/update.c',
    'queue/arrange.c', 'queue/discard.c', 'queue/entries.c', 'queue/export.c', 'queue/forecast.c', 'queue/hooks.c',
    'queue/lane.c', 'queue/plan.c', 'queue/report.c', 'queue/schedule.c', 'queue/select.c', 'queue/shipment.c',
    'queue/status.c', 'queue/survey.c', 'queue/unfinished.c',
    'ship/parcel.c', 'ship/recover.c',
    'tree/attr.c', 'tree/list.c', 'tree/lookup.c', 'tree/names.c', 'tree/route.c', 'tree/through.c', 'tree/xattr.c',
    include_directories : top,
    dependencies : cache_dependencies))
