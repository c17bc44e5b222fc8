# Set PROSECUTE_MODEL and its key, or PROSECUTE_SERVER and PROSECUTE_TOKEN, among the project's variables.
prosecute:
  image: rust:1.95
  rules: [{ if: '$CI_PIPELINE_SOURCE == "merge_request_event"' }]
  interruptible: true
  variables: { GIT_DEPTH: "0", PROSECUTE_STATE_DIR: .prosecute }
  cache: { key: "prosecute-$CI_MERGE_REQUEST_IID", paths: [.prosecute/cases], when: always }
  script:
    - command -v prosecute || cargo install --locked --git https://github.com/OWNER/prosecute --rev REF prosecute
    - if [ -n "$PROSECUTE_SERVER" ]; then how=submit; else how=run; fi
    - prosecute $how --report gitlab=quality.json --report html=prosecute.html
  artifacts: { when: always, paths: [prosecute.html], reports: { codequality: quality.json } }
