name: test
on:
  pull_request:
  push: { branches: [main] }
  # release.yml calls this workflow before it builds anything.
  workflow_call:
permissions: { contents: read }
concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}
jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup default 1.95 && rustup component add clippy rustfmt
      - run: scripts/lint

  # This job gives a first answer soon, and shows that the quick tier needs nothing of Debian.
  quick:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with: { persist-credentials: false }
      - name: Install bubblewrap, and let it make user namespaces
        run: |
          sudo apt-get update -qq && sudo apt-get install -y -qq bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: rustup default 1.95
      - run: scripts/test quick

  all:
    # The built-in sandbox uses the runner's kernel, which must be Linux 5.15 or later.
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: docker.io/library/rust:1.95-bookworm
      # Bubblewrap needs to make namespaces and mounts, and the tests that kill processes need an init that reaps them.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v7
        # One test builds an earlier release from the history.
        with: { fetch-depth: 0, persist-credentials: false }
      - uses: mamba-org/setup-micromamba@v2
      - name: Trust the checkout, and let ordinary users make user namespaces
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          echo 0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - run: scripts/test
