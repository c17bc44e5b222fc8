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
    # A job that a comment starts is not among the pull request's checks, so this step reruns the job that is.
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
    # Cases are saved even when the review fails, since failed cases matter most to the next push.
    - if: always() && !github.event.comment && !inputs.server
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/prosecute/cases
        key: prosecute-${{ github.ref }}-${{ github.run_id }}-${{ github.run_attempt }}
