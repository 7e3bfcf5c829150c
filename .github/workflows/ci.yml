name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.14
            3.11
      - run: .ci/run

  oldest-and-arm:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make test-oldest
      - run: sudo apt-get update && sudo apt-get install -y gcc-aarch64-linux-gnu qemu-user
      - run: make test-arm

  compare:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # The merge, whose first parent is the base.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make -s bench-compare BASE=HEAD^ ARGS=--markdown | tee -a "$GITHUB_STEP_SUMMARY"
        shell: bash # With pipefail, so that a slowdown fails the step.

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v7
      - if: runner.os == 'Windows'
        id: msys2
        uses: msys2/setup-msys2@v2
        with:
          msystem: CLANG64
          install: mingw-w64-clang-x86_64-clang mingw-w64-clang-x86_64-lld
      - run: pipx run cibuildwheel --output-dir wheelhouse
        env:
          CLANG: ${{ steps.msys2.outputs.msys2-location }}\clang64\bin\clang.exe # Only Windows reads it.
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
