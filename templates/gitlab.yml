spec:
  inputs:
    source: { description: The address of this repository }
    ref: { description: A commit or a tag of it }
    arguments: { description: Further flags such as --report-only, default: "" }
    image: { description: "One with the project's toolchain, and with prosecute or cargo", default: "rust:1.95" }
---
prosecute:
  image: $[[ inputs.image ]]
  rules: [{ if: '$CI_PIPELINE_SOURCE == "merge_request_event"' }]
  interruptible: true
  variables: { GIT_DEPTH: "0", PROSECUTE_STATE_DIR: .prosecute }
  cache: { key: "prosecute-$CI_MERGE_REQUEST_IID", paths: [.prosecute/cases], when: always }
  script:
    - command -v prosecute || cargo install --locked --git $[[ inputs.source ]] --rev $[[ inputs.ref ]] prosecute
    - if [ -n "$PROSECUTE_SERVER" ]; then how=submit; else how=run; fi
    - prosecute $how --report gitlab=quality.json --report html=prosecute.html $[[ inputs.arguments ]]
  artifacts: { when: always, paths: [prosecute.html], reports: { codequality: quality.json } }
