# Runs a pull request's code with a read-only token. slipstream-comment.yml posts the results.
#
# A fork can edit this file. Before you add self-hosted runners, go to Settings, Actions, General
# and choose "Require approval for all external contributors".
name: Performance

on:
  pull_request:
    types: [opened, synchronize, reopened, edited, labeled, unlabeled]
  merge_group:

permissions: {}

# A push cancels the run in progress. A label or edit event waits for that run and reuses its reports,
# unless the base has changed.
concurrency:
  group: slipstream-pull-request-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: ${{ !github.event.label && !github.event.changes }}

env:
  SLIPSTREAM_CONFIG: @CONFIG@

jobs:
  plan:
    name: Plan
    if: github.event.pull_request.state != 'closed'
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    outputs:
      runners: ${{ steps.plan.outputs.runners }}
      key: ${{ steps.plan.outputs.key }}
      reused: ${{ steps.earlier.outputs.cache-matched-key }}
    steps:
      @SET_UP@
      - id: plan
        run: .slipstream/bin/slipstream ci plan
        env:
          GITHUB_TOKEN: ${{ github.token }}
          SLIPSTREAM_RUNNERS: ${{ vars.SLIPSTREAM_RUNNERS }}
      - id: earlier
        if: github.event.label || github.event.changes
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/reports
          key: ${{ steps.plan.outputs.key }}
          restore-keys: ${{ steps.plan.outputs.key }}-
      - if: steps.earlier.outputs.cache-matched-key
        uses: @UPLOAD@
        with:
          name: slipstream-report-reused
          path: ${{ runner.temp }}/reports
          overwrite: true

  compare:
    name: Compare
    needs: plan
    if: ${{ !needs.plan.outputs.reused }}
    strategy:
      fail-fast: false
      matrix:
        runner: ${{ fromJSON(needs.plan.outputs.runners) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      @SET_UP_TO_COMPARE@
      # GitHub cancels a step by signalling only its shell, so `exec` replaces the shell.
      - run: exec .slipstream/bin/slipstream ci compare "$RUNNER_TEMP/reports" --config "$SLIPSTREAM_CONFIG"
        env:
          SLIPSTREAM_RUNNER: ${{ toJSON(matrix.runner) }}
      - uses: @UPLOAD@
        with:
          name: slipstream-report-${{ strategy.job-index }}
          path: ${{ runner.temp }}/reports
          overwrite: true

  verdict:
    name: Verdict
    needs: [plan, compare]
    # A required check that is skipped counts as passed.
    if: always() && github.event.pull_request.state != 'closed'
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
      pages: read # to link to the history
      pull-requests: read # to read the labels
    steps:
      @SET_UP@
      - uses: @DOWNLOAD@
        with:
          pattern: slipstream-report-*
          merge-multiple: true
          path: ${{ runner.temp }}/reports
      - id: check
        run: .slipstream/bin/slipstream ci check "$RUNNER_TEMP/reports" --config "$SLIPSTREAM_CONFIG"
        env:
          GITHUB_TOKEN: ${{ github.token }}
          SLIPSTREAM_RUNNERS: ${{ needs.plan.outputs.runners }}
          SLIPSTREAM_SITE: ${{ vars.SLIPSTREAM_SITE }}
      - if: ${{ !cancelled() && steps.check.outputs.complete }}
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/reports
          key: ${{ needs.plan.outputs.key }}-${{ github.run_id }}-${{ github.run_attempt }}
