# Measures new commits, stores the results on the branch slipstream-results, and publishes them.
name: Performance history

on:
  push:
    branches: [@BRANCH_PATTERN@]
  schedule: # measures the branch tip again, to detect driver changes
    - cron: "23 3 * * *"
  workflow_dispatch:

permissions: {}

# Every run checks out the branch tip, so one queued run covers all earlier pushes.
concurrency:
  group: slipstream-history

env:
  SLIPSTREAM_CONFIG: @CONFIG@

jobs:
  measure:
    name: Measure
    strategy:
      fail-fast: false
      matrix:
        runner: ${{ fromJSON(vars.SLIPSTREAM_RUNNERS || '["ubuntu-24.04"]') }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 350
    permissions:
      contents: read
    env:
      SLIPSTREAM_RUNNER: ${{ toJSON(matrix.runner) }}
    steps:
      @SET_UP_TO_MEASURE@
      - run: .slipstream/bin/slipstream results pull --config "$SLIPSTREAM_CONFIG"
        env:
          GITHUB_TOKEN: ${{ github.token }}
      # GitHub cancels a step by signalling only its shell, so `exec` replaces the shell.
      - run: exec .slipstream/bin/slipstream ci measure --config "$SLIPSTREAM_CONFIG"
        timeout-minutes: 280
      # The remaining steps also run after a failure, so that finished results are kept.
      - if: ${{ !cancelled() }}
        run: exec .slipstream/bin/slipstream ci confirm --budget 900 --config "$SLIPSTREAM_CONFIG"
        timeout-minutes: 50
      - if: always()
        run: .slipstream/bin/slipstream ci pack "$RUNNER_TEMP/measured" --config "$SLIPSTREAM_CONFIG"
      - if: always()
        uses: @UPLOAD@
        with:
          name: slipstream-measured-${{ strategy.job-index }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/measured
          retention-days: 14

  publish:
    name: Store and publish
    needs: measure
    if: always()
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write # to push the results branch
      pages: read # to check that Pages is available for the site
    outputs:
      deploy: ${{ steps.publish.outputs.deploy }}
      site: github-pages-${{ github.run_attempt }} # deployment fails on duplicate artifact names
    steps:
      @SET_UP_TO_PUBLISH@
      - uses: @DOWNLOAD@
        with:
          pattern: slipstream-measured-*
          merge-multiple: true
          path: ${{ runner.temp }}/measured
      - run: .slipstream/bin/slipstream ci store "$RUNNER_TEMP/measured" --config "$SLIPSTREAM_CONFIG"
        env:
          GITHUB_TOKEN: ${{ github.token }}
          SLIPSTREAM_RUNNERS: ${{ vars.SLIPSTREAM_RUNNERS }}
      - id: publish
        run: .slipstream/bin/slipstream ci publish "$RUNNER_TEMP/site" --config "$SLIPSTREAM_CONFIG"
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        with:
          name: github-pages-${{ github.run_attempt }}
          path: ${{ runner.temp }}/site
          retention-days: 14

  deploy:
    name: Deploy
    needs: publish
    if: ${{ !cancelled() && needs.publish.result == 'success' && needs.publish.outputs.deploy }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      id-token: write # lets Pages verify the source branch
      pages: write # to deploy
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@cd2ce8fcbc39b97be8ca5fce6e763baed58fa128 # v5.0.0
        with:
          artifact_name: ${{ needs.publish.outputs.site }}
