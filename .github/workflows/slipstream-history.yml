# Measures new commits, stores the results on the branch slipstream-results, and publishes them.
name: Performance history

on:
  push:
    branches: ["main"]
  schedule: # measures the branch tip again, to detect driver changes
    - cron: "23 3 * * *"
  workflow_dispatch:

permissions: {}

# Every run checks out the branch tip, so one queued run covers all earlier pushes.
concurrency:
  group: slipstream-history

env:
  SLIPSTREAM_CONFIG: "asv.conf.json"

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
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          ref: "main"
          fetch-depth: 0
          submodules: recursive
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - name: Install Slipstream
        run: |
          python -m venv .slipstream
          .slipstream/bin/pip install --quiet --requirement .github/slipstream/requirements.txt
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
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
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
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          ref: "main"
          fetch-depth: 0
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - name: Install Slipstream
        run: |
          python -m venv .slipstream
          .slipstream/bin/pip install --quiet --requirement .github/slipstream/requirements.txt
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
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
