- id: prefix-audit
  name: prefix-audit
  description: Fail on avoidable cache misses and refused requests in captures.
  entry: prefix-audit check
  language: python
  files: '(^|/)captures?[^/]*(/.*)?\.(jsonl|har)(\.(gz|xz|zst))?$'
  # A conversation may span files, so they go to one process.
  require_serial: true
