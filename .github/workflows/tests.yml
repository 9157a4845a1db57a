# This workflow has never been run. It has only been checked with actionlint.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      WORKBENCH_BROWSER: google-chrome # the image has it, and Ubuntu's Chromium is a snap
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Make room for two copies of torch with CUDA
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: .ci/run

  platforms:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, python: "3.15", tests: -m "not real and not browser" }
          - { os: ubuntu-24.04-arm, python: "3.12", tests: -m "not real and not browser" }
          - { os: windows-2025, python: "3.13", tests: -m "not real and not browser" }
          # These runners offer MPS but cannot allocate on it, and slow tests let `wb.load` choose.
          - { os: macos-15, python: "3.14", tests: -m "quick or (notebook and not real and not browser)" }
          - { os: macos-15, python: "3.11", tests: tests/sandbox -m "not real" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python run test ${{ matrix.tests }}

  colabs-packages:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: >-
          ./run python -m pip install
          ipywidgets==7.7.1 ipykernel==6.17.1 ipython==7.34.0 jupyter_client==7.4.9 traitlets==5.7.1
      # That IPython keeps a result after `%reset out`.
      - run: ./run test tests/widgets -m "not real and not browser" -k "not box_and_out_keep"
