name: Verify the labs

on:
  push:
    paths: ["reference/**"]
  pull_request:
    paths: ["reference/**"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make verify FLAGS="--sandbox native"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: junit
          path: build/verify-*.xml
