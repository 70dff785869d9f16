name: Set up rlbake
description: Installs rlbake from its hashed requirements and puts it on PATH.
inputs:
  free-room:
    description: On a GitHub-hosted runner, first delete toolchains that no job here uses.
    default: "false"
runs:
  using: composite
  steps:
    # A hosted runner promises 14 GB. docs/ci.md has what a job needs.
    - if: inputs.free-room == 'true' && runner.environment == 'github-hosted'
      shell: bash
      run: |
        sudo rm -rf /usr/share/dotnet /usr/share/swift /usr/local/lib/android /usr/local/.ghcup /opt/ghc \
          /opt/hostedtoolcache/CodeQL
        docker image prune --all --force >/dev/null
        df -h /
    # It has builds for Ubuntu alone. A runner of your own needs Python 3.11 or later on PATH.
    - uses: actions/setup-python@v6
      if: runner.environment == 'github-hosted'
      with:
        python-version: "3.12"
    - shell: bash
      run: |
        make setup
        echo "$PWD/.venv/bin" >>"$GITHUB_PATH"
