name: prosecute
description: A code-review gate that reproduces every finding, or kills it
inputs:
  model:
    description: PROVIDER/NAME. Its key goes in the step's environment
  server:
    description: A service to submit to, in place of running here. PROSECUTE_TOKEN goes in the step's environment
  arguments:
    description: Further flags, split at spaces, such as --report-only
  token:
    description: For the comments
    default: ${{ github.token }}
runs:
  using: composite
  steps:
    # A comment's own job is not among the pull request's checks, so the one that is runs again.
    - if: github.event.comment
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" rerun'
    - if: ${{ !github.event.comment && !inputs.server }}
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/prosecute/cases
        key: prosecute-${{ github.ref }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: prosecute-${{ github.ref }}-
    - if: ${{ !github.event.comment }}
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
        MODEL: ${{ inputs.model }}
        SERVER: ${{ inputs.server }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" review'
    # The cases that matter most to the next push are those that failed.
    - if: always() && !github.event.comment && !inputs.server
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/prosecute/cases
        key: prosecute-${{ github.ref }}-${{ github.run_id }}-${{ github.run_attempt }}
