# Runs models/nightly.toml against the newest runtimes. See docs/suites.md.
name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Each run continues the history of the one before.
concurrency:
  group: nightly-${{ github.ref }}
  cancel-in-progress: false

env:
  OUT: reports/nightly

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 115
    outputs:
      has-page: ${{ steps.page.outcome == 'success' }}
      page: github-pages-${{ github.run_attempt }}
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
      - name: Restore the history
        uses: actions/cache/restore@v4
        with:
          path: ${{ env.OUT }}
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nightly-
      - name: Check the models
        id: check
        # Less than the job has, so that a run that is cut short is saved and the next one resumes it.
        timeout-minutes: 75
        run: |
          # A run that breaks off must not show the last one's report as its own.
          rm -f "$OUT/index.html" "$OUT/summary.md"
          difftest nightly --suite models/nightly.toml --out "$OUT"
      - name: Rerun the catalogue
        # Its page is findings/index.html, and says which defects the newest runtimes have fixed.
        if: always() && !cancelled() && steps.check.outcome != 'skipped'
        timeout-minutes: 25
        run: |
          python -m models.findings --suite "$RUNNER_TEMP/catalogue"
          difftest nightly --suite "$RUNNER_TEMP/catalogue/suite.toml" --out "$OUT/findings"
      - name: Save the history
        if: always() && steps.check.outcome != 'skipped'
        uses: actions/cache/save@v4
        with:
          path: ${{ env.OUT }}
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Write the job summary
        if: always()
        run: |
          if [ -f "$OUT/summary.md" ] && [ "$CHECK" != skipped ]; then
            cat "$OUT/summary.md"
          else
            echo "The run did not finish, so there is no report. See the log."
          fi >> "$GITHUB_STEP_SUMMARY"
        env:
          CHECK: ${{ steps.check.outcome }}
      - name: Keep the report and the reproducers
        if: always() && steps.check.outcome != 'skipped'
        uses: actions/upload-artifact@v4
        with:
          name: nightly-report-${{ github.run_attempt }}
          path: ${{ env.OUT }}
      - name: Pack the page
        id: page
        if: always() && steps.check.outcome != 'skipped' && hashFiles(format('{0}/index.html', env.OUT)) != ''
        uses: actions/upload-pages-artifact@v4
        with:
          name: github-pages-${{ github.run_attempt }}
          path: ${{ env.OUT }}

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
