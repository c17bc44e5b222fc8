name: prosecute
on: [pull_request, merge_group]
permissions: { contents: read, pull-requests: write }
concurrency: { group: "prosecute-${{ github.ref }}", cancel-in-progress: true }
jobs:
  prosecute:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with: { fetch-depth: 0, persist-credentials: false }
      - uses: OWNER/prosecute@REF
        with: { server: "${{ vars.PROSECUTE_SERVER }}" }
        env: { PROSECUTE_TOKEN: "${{ secrets.PROSECUTE_TOKEN }}" }
