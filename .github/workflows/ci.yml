name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      image: debian:12
      # The tests mount, and make namespaces. Their scratch folders must not be on the container's overlay.
      options: --privileged --init --volume /tmp --volume /dev/fuse:/dev/fuse
    steps:
      - run: apt-get update -qq && apt-get install -qq --no-install-recommends bzip2 ca-certificates git
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the tests of upgrades build the last release
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global safe.directory "$PWD" && .ci/run
