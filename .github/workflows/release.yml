name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:
    inputs:
      variants:
        description: Variants, separated by spaces. Empty for all.

permissions:
  contents: read

# Two releases at once could leave a moving tag on the older.
concurrency: release

jobs:
  plan:
    runs-on: ${{ vars.RLBAKE_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 10
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: rlbake lock --check-drift
      - id: plan
        env:
          VARIANTS: ${{ inputs.variants }}
        run: |
          read -ra variants <<<"$VARIANTS"
          matrix=$(rlbake matrix -- "${variants[@]}")
          echo "matrix=$matrix" >>"$GITHUB_OUTPUT"

  # The GPU machine gets no right to write. Only its report leaves it.
  smoke:
    needs: plan
    name: smoke ${{ matrix.variant }}
    runs-on: ${{ matrix.device == 'cuda' && (vars.RLBAKE_GPU_RUNNER || 'gpu') || vars.RLBAKE_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    env:
      VARIANT: ${{ matrix.variant }}
      DEVICE: ${{ matrix.device }}
      MODELS: ${{ matrix.models }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: rlbake build "$VARIANT" --strict --load
      - run: |
          for model in $MODELS; do
            rlbake smoke "$VARIANT" --device "$DEVICE" --model "$model" --report-dir "reports/$model"
          done
      # Under another name after a failure, so that one model's pass is never published for all.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: ${{ job.status == 'success' && 'smoke' || 'failed' }}-${{ matrix.variant }}
          path: reports
          overwrite: true
          if-no-files-found: ignore

  # This builds the image again. The gate passes only if that gives the digest which the GPU machine tested.
  publish:
    needs: [plan, smoke]
    # One variant's failure holds back that variant alone: it has no report to download.
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    name: publish ${{ matrix.variant }}
    runs-on: ${{ vars.RLBAKE_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 60
    environment: release
    permissions:
      contents: read
      packages: write
      id-token: write # for keyless signing
    strategy:
      fail-fast: false
      # One at a time, so that each links the layers that the one before uploaded.
      max-parallel: 1
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    env:
      VARIANT: ${{ matrix.variant }}
      DEVICE: ${{ matrix.device }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          free-room: ${{ matrix.device == 'cuda' }}
      - uses: sigstore/cosign-installer@v4.1.2
      - uses: actions/download-artifact@v8
        with:
          name: smoke-${{ matrix.variant }}
          path: reports
      - run: rlbake build "$VARIANT" --strict --no-load
      - name: Publish and sign
        env:
          REGISTRY: ${{ vars.RLBAKE_REGISTRY || format('ghcr.io/{0}', github.repository) }}
          REGISTRY_USER: ${{ vars.RLBAKE_REGISTRY_USER || github.actor }}
          # The workflow's own token goes to GitHub's registry and to no other.
          REGISTRY_PASSWORD: ${{ secrets.RLBAKE_REGISTRY_PASSWORD || (startsWith(vars.RLBAKE_REGISTRY || 'ghcr.io/', 'ghcr.io/') && github.token) || '' }}
          COSIGN_PRIVATE_KEY: ${{ secrets.COSIGN_PRIVATE_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
          DOCKER_CONFIG: ${{ runner.temp }}/docker
          RLBAKE_SIGNING_KEY: ${{ secrets.COSIGN_PRIVATE_KEY && 'env://COSIGN_PRIVATE_KEY' || vars.RLBAKE_SIGNING_KEY }}
        shell: bash
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          rlbake publish "$VARIANT" --registry "${REGISTRY,,}" --require "$DEVICE" --report reports |
            sed 's/^/    /' | tee -a "$GITHUB_STEP_SUMMARY"
