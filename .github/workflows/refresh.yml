name: Weekly refresh

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency: refresh

jobs:
  # Locking can run a new release's build script, so this job can write nothing. It hands on a patch.
  lock:
    runs-on: ${{ vars.RLBAKE_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 120
    outputs:
      changed: ${{ steps.refresh.outputs.changed }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          free-room: true
      - run: sudo apt-get update && sudo apt-get install --yes debian-archive-keyring
      - id: refresh
        run: |
          .github/refresh-locks "$RUNNER_TEMP/refresh"
          if [[ -s $RUNNER_TEMP/refresh/changes.patch ]]; then echo changed=true >>"$GITHUB_OUTPUT"; fi
      - if: steps.refresh.outputs.changed
        uses: actions/upload-artifact@v7
        with:
          name: refresh
          path: ${{ runner.temp }}/refresh

  propose:
    needs: lock
    if: needs.lock.outputs.changed
    runs-on: ${{ vars.RLBAKE_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 10
    permissions:
      contents: write
      pull-requests: write
    env:
      # GitHub starts no workflow for what a workflow's own token does.
      GH_TOKEN: ${{ secrets.RLBAKE_REFRESH_TOKEN || github.token }}
      BRANCH: refresh-locks
    steps:
      - uses: actions/checkout@v6
        with:
          token: ${{ env.GH_TOKEN }}
      - uses: actions/download-artifact@v8
        with:
          name: refresh
          path: ${{ runner.temp }}/refresh
      - name: Open or update the pull request
        run: |
          git switch --create "$BRANCH"
          git apply --index --include='variants/*' --include='lockfiles/*' --include='docker/*' \
            --include='docs/catalogue.*' --include=README.md "$RUNNER_TEMP/refresh/changes.patch"
          git -c user.name='github-actions[bot]' \
            -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message "Refresh the locks"
          git push --force origin "$BRANCH"
          body=$RUNNER_TEMP/refresh/description.md
          if [[ $(gh pr list --head "$BRANCH" --json number --jq length) == 0 ]]; then
            gh pr create --head "$BRANCH" --title "Refresh the locks" --body-file "$body"
          else
            gh pr edit "$BRANCH" --body-file "$body"
          fi
