# Runs models/nightly.toml against the newest runtimes. See docs/publishing.md.
name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      accept-lost-coverage:
        description: Hold later runs to what this one checks
        type: boolean

permissions:
  contents: read

# Each run continues the history of the one before.
concurrency:
  group: nightly-${{ github.ref }}
  cancel-in-progress: false

env:
  # This holds samples and weights, so it leaves the runner only in a private repository.
  OUT: reports/nightly
  # This holds neither, unless the suite has `publish_data = true`.
  PUBLIC: reports/public
  BRANCH: nightly-history
  ACCEPT: ${{ inputs.accept-lost-coverage && '--accept-lost-coverage' || '' }}

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 115
    outputs:
      has-page: ${{ steps.page.outcome == 'success' }}
      page: github-pages-${{ github.run_attempt }}
      has-history: ${{ steps.public.outcome == 'success' }}
      history: nightly-public-${{ github.run_attempt }}
      restored: ${{ steps.history.outputs.commit }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq -y --no-install-recommends qemu-user
          python -m pip install '.[all]'
      - name: Fetch the history
        id: history
        run: |
          remote() { git -c 'credential.helper=!gh auth git-credential' "$@"; }
          # An error ends the job here, so that it is never taken for an empty history.
          found=$(remote ls-remote origin "refs/heads/$BRANCH")
          mkdir -p "$PUBLIC"
          if [ -n "$found" ]; then
            remote fetch --quiet --depth 1 origin "refs/heads/$BRANCH"
            git archive --output "$RUNNER_TEMP/history.tar" FETCH_HEAD
            tar -x -f "$RUNNER_TEMP/history.tar" -C "$PUBLIC"
            echo "commit=$(git rev-parse FETCH_HEAD)" >> "$GITHUB_OUTPUT"
          fi
        env:
          GH_TOKEN: ${{ github.token }}
      - name: Restore the private folder
        # Until the branch has a history, a cache may hold the only one.
        if: github.event.repository.private || hashFiles(format('{0}/history.json', env.PUBLIC)) == ''
        uses: actions/cache/restore@v4
        with:
          path: ${{ env.OUT }}
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nightly-
      - name: Check the models
        id: check
        # Less than the job has, so that the steps below still run when this one is cut short.
        timeout-minutes: 75
        run: |
          mkdir -p "$OUT"
          cp -R "$PUBLIC/." "$OUT"
          # A run that breaks off must not show the last one's report as its own.
          rm -f {"$OUT","$PUBLIC"}/{,findings/}{index.html,summary.md,junit.xml,report.json}
          difftest nightly --suite models/nightly.toml --out "$OUT" --public "$PUBLIC" ${ACCEPT:+"$ACCEPT"}
      - name: Rerun the catalogue
        # Its page is findings/index.html, and says which defects the newest runtimes have fixed.
        if: always() && !cancelled() && steps.check.outcome != 'skipped'
        timeout-minutes: 25
        run: |
          python -m models.findings --suite "$RUNNER_TEMP/catalogue"
          difftest nightly --suite "$RUNNER_TEMP/catalogue/suite.toml" \
            --out "$OUT/findings" --public "$PUBLIC/findings" ${ACCEPT:+"$ACCEPT"}
      - name: Write the job summary
        if: always()
        run: |
          if [ -f "$PUBLIC/summary.md" ] && [ "$CHECK" != skipped ]; then
            cat "$PUBLIC/summary.md"
          else
            echo "The run did not finish, so there is no report. See the log."
          fi >> "$GITHUB_STEP_SUMMARY"
        env:
          CHECK: ${{ steps.check.outcome }}
      - name: Keep the public report and the history
        id: public
        if: always() && steps.check.outcome != 'skipped' && hashFiles(format('{0}/**', env.PUBLIC)) != ''
        uses: actions/upload-artifact@v4
        with:
          name: nightly-public-${{ github.run_attempt }}
          path: ${{ env.PUBLIC }}
      - name: Pack the page
        id: page
        if: always() && steps.check.outcome != 'skipped' && hashFiles(format('{0}/index.html', env.PUBLIC)) != ''
        uses: actions/upload-pages-artifact@v4
        with:
          name: github-pages-${{ github.run_attempt }}
          path: ${{ env.PUBLIC }}
      # In a public repository anyone can download an artifact, and a pull request can read the cache.
      - name: Cache the private folder
        if: always() && steps.check.outcome != 'skipped' && github.event.repository.private
        uses: actions/cache/save@v4
        with:
          path: ${{ env.OUT }}
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Keep the full report and the reproducers
        if: always() && steps.check.outcome != 'skipped' && github.event.repository.private
        uses: actions/upload-artifact@v4
        with:
          name: nightly-report-${{ github.run_attempt }}
          path: ${{ env.OUT }}

  # A job of its own, so that the runtimes under test never see a token that can write.
  history:
    needs: check
    if: >-
      always() && needs.check.outputs.has-history == 'true'
      && (github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch)
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          name: ${{ needs.check.outputs.history }}
          path: ${{ env.PUBLIC }}
      - name: Push the history
        run: |
          # GitHub refuses a push with a file of over 100 MB.
          find "$PUBLIC" -type f -size +95M ! -name history.json -print -delete
          export GIT_INDEX_FILE="$RUNNER_TEMP/history-index"
          git --work-tree "$PUBLIC" add --all --force
          # The commit has no parent, so that what is no longer published leaves the branch.
          commit=$(git -c user.name=difftest -c user.email=difftest@users.noreply.github.com \
            commit-tree -m "Keep the nightly history" "$(git write-tree)")
          # The lease stops a rerun of an old job from replacing a newer history.
          git push --force-with-lease="refs/heads/$BRANCH:$RESTORED" origin "$commit:refs/heads/$BRANCH"
        env:
          RESTORED: ${{ needs.check.outputs.restored }}

  publish:
    needs: check
    # A failed run's report is the one that is most wanted.
    if: >-
      !cancelled() && needs.check.outputs.has-page == 'true'
      && (github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch)
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
        with:
          artifact_name: ${{ needs.check.outputs.page }}
