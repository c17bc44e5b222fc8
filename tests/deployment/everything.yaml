# Every part of the chart is on. A test adds the fake vendor's address, and the repository to calibrate.
workers:
  main: { model: anthropic/claude-opus-5-6, existingSecret: vendor, autoscaling: { by: keda } }
pools:
  default: { replicas: 1 }
  data-science:
    autoscaling: { by: hpa }
    runtimeClassName: gvisor
    hostUsers: false
    mirror:
      egress: [{ to: [{ ipBlock: { cidr: 192.0.2.7/32 } }], ports: [{ port: 443 }] }]
      env: { PIP_INDEX_URL: "https://mirror.invalid/simple" }
coordinator: { teamsSecret: teams, existingSecret: webhook }
ingress: { host: prosecute.invalid, className: any, tlsSecret: ingress }
telemetry: { egress: [{ to: [{ ipBlock: { cidr: 192.0.2.8/32 } }] }] }
monitoring: { serviceMonitor: true, rules: true, dashboards: true, labels: { release: any }, prometheusUrl: "http://prometheus.invalid" }
calibrations:
  shop: { url: any, repository: acme/shop, gitSecret: git, args: [--plants, "5", --seed, "1", --sources, mechanical] }
