name: prosecute
on: [pull_request, merge_group, issue_comment]
permissions: { contents: read, pull-requests: write, actions: write }
jobs:
  prosecute:
    if: github.event_name != 'issue_comment' || (github.event.issue.pull_request && startsWith(github.event.comment.body, '/prosecute '))
    concurrency: { group: "prosecute-${{ github.event_name }}-${{ github.ref }}-${{ github.event.comment.id }}", cancel-in-progress: true }
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with: { fetch-depth: 0, persist-credentials: false }
      - uses: OWNER/prosecute@REF
        with: { model: anthropic/claude-sonnet-5-6 }
        env: { ANTHROPIC_API_KEY: "${{ secrets.ANTHROPIC_API_KEY }}" }
