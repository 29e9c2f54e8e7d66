name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    # The system that tools/install-toolchain.sh sets up. No test needs a GPU.
    container: debian:12
    timeout-minutes: 120
    env:
      CCACHE_DIR: /tmp/ccache
    steps:
      - name: Install what the checkout and the Makefile need
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends ca-certificates git make python3
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: /tmp/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - run: .ci/run
