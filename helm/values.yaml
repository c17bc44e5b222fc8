# docs/operations.md says how to install, size, upgrade and back up.

# An empty tag is the chart's version.
image: { repository: prosecute, tag: "" }
imagePullSecrets: []

# One Deployment for each model. Each entry is laid over `worker`, and there must be at least one:
#   main: { model: anthropic/claude-sonnet-5-6, existingSecret: vendor-key }
workers: {}

# One Deployment for each pool of verifiers. Each entry is laid over `verifier`, and its `mirror`, `seccompProfile` and
# `nodeSelector` replace those whole.
pools:
  default: {}

# A Secret with PROSECUTE_TOKEN, the token of the team `default`. Without one, the chart makes it.
tokenSecret: ""

coordinator:
  replicas: 2
  # For a submission that names none. Required where there are several.
  model: ""
  retention: 30d
  # A Secret with teams.toml.
  teamsSecret: ""
  # A Secret with any of PROSECUTE_WEBHOOK, PROSECUTE_WEBHOOK_SECRET, PROSECUTE_PAGERDUTY_KEY, PROSECUTE_SIGNING_KEY.
  existingSecret: ""
  resources: { requests: { cpu: 100m, memory: 256Mi }, limits: { memory: 1Gi } }
  scratchSize: 10Gi
  # These five are in `worker` and `verifier` too.
  extraArgs: []
  env: {}
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

worker:
  model: ""
  # A Secret with the vendor's usual variable, such as ANTHROPIC_API_KEY. No other role gets it.
  existingSecret: ""
  replicas: 2
  concurrency: 10
  # Longer than a model may take over one call.
  drainSeconds: 900
  # keda goes by the queue, and hpa by the processor. Neither can go to nothing, since a case needs somebody to serve it.
  autoscaling: { by: none, min: 1, max: 8, cpuPercent: 70 }
  resources: { requests: { cpu: 100m, memory: 256Mi }, limits: { memory: 1Gi } }
  # Such as ["--rpm", "1000"].
  extraArgs: []

verifier:
  image: { repository: prosecute-verifier, tag: "" }
  replicas: 2
  concurrency: 2
  drainSeconds: 1200
  autoscaling: { by: none, min: 1, max: 8, cpuPercent: 70 }
  # The limit is `concurrency` checks and as many scripts, each of up to `scriptMemory` MiB.
  resources: { requests: { cpu: "1", memory: 2Gi }, limits: { memory: 9Gi } }
  scriptMemory: 2048
  scratchSize: 30Gi
  # Such as gvisor. docs/operations.md says which sandbox works where, and when to set `hostUsers` and `procMount`.
  runtimeClassName: ""
  seccompProfile: { type: RuntimeDefault }
  # With `egress`, set-up may use the network, sees `env`, and reaches only that:
  #   egress: [{ to: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: mirror } } }] }]
  #   env: { PIP_INDEX_URL: "https://packages.mirror.svc/simple" }
  # A change's install scripts see `env`, so let the mirror admit verifiers by their network, and not by a password.
  mirror: { egress: [], env: {} }
  extraArgs: []

nats:
  # Servers of your own, joined by commas. They need the users of deploy/nats-users.conf.
  url: ""
  # How verifiers reach those, as rules of a NetworkPolicy.
  egress: []
  # A Secret with a password under `coordinator`, `worker`, `verifier-POOL` and, for the bundled servers, `route`.
  # Each begins with a letter, and has only letters and digits. Without one, the chart makes them.
  existingSecret: ""
  # A Secret with ca.crt. The bundled servers also need tls.crt and tls.key, for *.RELEASE-nats.NAMESPACE.svc.
  tlsSecret: ""
  image: nats:2.15-alpine
  replicas: 3
  storage: { size: 20Gi, className: "" }
  resources: { requests: { cpu: 200m, memory: 512Mi }, limits: { memory: 2Gi } }
  nodeSelector: {}
  tolerations: []

ingress:
  host: ""
  className: ""
  tlsSecret: ""
  # Uploads are of up to 256 MiB, and a stream of events lasts as long as its case.
  annotations: {}

networkPolicy:
  enabled: true

telemetry:
  # OTLP over HTTP, such as http://tempo.monitoring.svc:4318.
  endpoint: ""
  # How verifiers reach it, as rules of a NetworkPolicy.
  egress: []
  # Further OTEL_ variables.
  env: {}

monitoring:
  # The first two need the Prometheus Operator. The last is a ConfigMap for Grafana's sidecar.
  serviceMonitor: false
  rules: false
  dashboards: false
  # Those that your Prometheus selects by.
  labels: {}
  # Where KEDA reads the queues' depth.
  prometheusUrl: ""

# One CronJob for each:
#   shop: { url: "https://github.com/acme/shop", repository: acme/shop, schedule: "0 3 * * 0", args: ["--max-usd", "30"] }
# `gitSecret` has a username and a password for the clone. `tokenSecret` has the PROSECUTE_TOKEN of another team.
calibrations: {}
