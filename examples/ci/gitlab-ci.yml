# Set PROSECUTE_MODEL and its key, or PROSECUTE_SERVER and PROSECUTE_TOKEN, among the project's variables.
include:
  - remote: https://raw.githubusercontent.com/OWNER/prosecute/REF/templates/gitlab.yml
    inputs: { source: "https://github.com/OWNER/prosecute", ref: REF }
