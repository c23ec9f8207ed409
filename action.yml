name: prefix-audit
description: Fail a build when a change breaks the prompt cache or grows the prefix.
inputs:
  captures:
    description: Capture files or folders, separated by spaces.
    required: true
  args:
    description: More options for `prefix-audit check`, separated by spaces.
    default: ""
  key:
    description: The HMAC key. Without one, MCP servers are compared with a baseline only in total.
    default: ""
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    - shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/prefix-audit"
        "$RUNNER_TEMP/prefix-audit/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
    - shell: bash
      env:
        CAPTURES: ${{ inputs.captures }}
        ARGS: ${{ inputs.args }}
        PREFIX_AUDIT_KEY: ${{ inputs.key }}
      run: |
        # Both inputs are split into words, and captures may be globs.
        check() { "$RUNNER_TEMP/prefix-audit/bin/prefix-audit" check $CAPTURES $ARGS "$@"; }
        check --format markdown >>"$GITHUB_STEP_SUMMARY" 2>/dev/null || true
        check --format github
