name: Pull request

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ${{ vars.RLBAKE_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 60
    # .ci/run builds and smoke-tests the vllm image, so the runner needs 35 GB of free disk.
    # It needs root on Debian. It starts container engines of its own, whose storage must be a volume.
    container:
      image: python:3.11-bookworm
      options: --privileged --init
      volumes:
        - /var/lib/rlbake-engine
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$PWD" && apt-get update && .ci/run

  drift:
    runs-on: ${{ vars.RLBAKE_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 10
    outputs:
      matrix: ${{ steps.changed.outputs.matrix }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: rlbake lock --check-drift
      - run: rlbake render --check-drift
      - run: rlbake catalogue --check-drift
      - id: changed
        env:
          BASE: origin/${{ github.base_ref }}
        run: |
          matrix=$(rlbake matrix --changed-since "$BASE")
          echo "matrix=$matrix" >>"$GITHUB_OUTPUT"

  variant:
    needs: drift
    # GitHub takes an empty matrix for an error.
    if: fromJSON(needs.drift.outputs.matrix).include[0]
    name: ${{ matrix.variant }}
    runs-on: ${{ vars.RLBAKE_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.drift.outputs.matrix) }}
    env:
      VARIANT: ${{ matrix.variant }}
      MODELS: ${{ matrix.models }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          free-room: ${{ matrix.device == 'cuda' }}
      - run: rlbake check "$VARIANT"
      # A runner starts with an empty cache, so it would compile a torch extension for each pull request.
      - if: ${{ !matrix.compiles }}
        run: rlbake build "$VARIANT" --strict --load
      - if: ${{ !matrix.compiles }}
        run: |
          for model in $MODELS; do
            rlbake smoke "$VARIANT" --device cpu --model "$model" --report-dir "reports/$model"
          done
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: smoke-${{ matrix.variant }}
          path: reports
          if-no-files-found: ignore

  # One name for branch protection to require, whichever variants ran.
  passed:
    needs: [tests, drift, variant]
    if: always()
    runs-on: ${{ vars.RLBAKE_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 5
    permissions: {}
    steps:
      - if: contains(needs.*.result, 'failure') || contains(needs.*.result, 'cancelled')
        run: exit 1
