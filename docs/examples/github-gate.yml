# Save as .github/workflows/opwatch.yml. It needs the variables OPWATCH_URL and OPWATCH_AGENT (what
# pip installs the agent from), and a `ci` token in the secret OPWATCH_TOKEN.
name: Benchmarks

on:
  pull_request:
  # The lab builds and runs the commit, so a fork's is measured only once a maintainer has read it.
  workflow_dispatch:
    inputs:
      pull:
        description: The pull request's number
        required: true
      sha:
        description: The whole hash of the commit that you reviewed
        required: true

permissions:
  contents: read

concurrency:
  group: opwatch-${{ inputs.pull || github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  gate:
    if: >-
      github.event_name == 'workflow_dispatch' ||
      github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 70
    env:
      PULL: ${{ inputs.pull || github.event.pull_request.number }}
      SHA: ${{ inputs.sha || github.event.pull_request.head.sha }}
      WAIT: 3600
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0

      - name: Install the agent
        env:
          SOURCE: ${{ vars.OPWATCH_AGENT }}
        run: pipx install "$SOURCE"

      # A fork's commits are fetched for their ancestry, and never checked out or run here.
      - name: Fetch the pull request
        run: |
          git fetch origin "refs/pull/$PULL/head"
          if [ "$(git rev-parse FETCH_HEAD)" != "$SHA" ]; then
            echo "The head of the pull request is not the commit that was given." >&2
            exit 2
          fi

      - name: Gate
        env:
          OPWATCH_URL: ${{ vars.OPWATCH_URL }}
          OPWATCH_TOKEN: ${{ secrets.OPWATCH_TOKEN }}
        run: |
          opwatch-agent gate "$SHA" --request --branch "pull/$PULL" --wait "$WAIT" \
            --format markdown >> "$GITHUB_STEP_SUMMARY"
