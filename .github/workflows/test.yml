name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # tests/release reads the released commit
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      # The runner has no GPU, so the script takes PyTorch's CPU build, or pip's own if that is out of reach.
      - run: ./run_all.sh --test
      - name: A rebuild changes no committed file
        run: |
          ./run_all.sh
          git status --short
          test -z "$(git status --porcelain)"
