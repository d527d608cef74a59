# Posts the reports of slipstream-pull-request.yml.
name: Performance comment

# A fork's run has no permission to comment, so this workflow posts for it. It runs only the default
# branch's code on a hosted runner, validates each report, and checks that it is for the head commit.
on: # zizmor: ignore[dangerous-triggers]
  workflow_run:
    workflows: [Performance]
    types: [completed]

permissions: {}

concurrency:
  group: slipstream-comment-${{ github.event.workflow_run.id }}

env:
  SLIPSTREAM_CONFIG: @CONFIG@

jobs:
  comment:
    name: Comment
    if: >-
      github.event.workflow_run.event == 'pull_request'
      && github.event.workflow_run.conclusion != 'skipped'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      actions: read # to download the reports
      contents: read
      pages: read # to link to the history
      pull-requests: write # to comment
    steps:
      @SET_UP@
      - uses: @DOWNLOAD@
        with:
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
          pattern: slipstream-report-*
          merge-multiple: true
          path: ${{ runner.temp }}/reports
      - run: .slipstream/bin/slipstream ci comment "$RUNNER_TEMP/reports" --config "$SLIPSTREAM_CONFIG"
        env:
          GITHUB_TOKEN: ${{ github.token }}
          SLIPSTREAM_SITE: ${{ vars.SLIPSTREAM_SITE }}
