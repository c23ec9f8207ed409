name: gate
on: [push, pull_request]
permissions:
  contents: read
jobs:
  fixtures:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: ./
        with:
          captures: fixtures/healthy.jsonl
          args: --baseline fixtures/baseline.json --min-score 99
          key: ci
