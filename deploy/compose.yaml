# Runs the whole service on one machine. docs/operations.md says what goes into deploy/.env.
name: prosecute

x-role: &role
  image: prosecute
  build: { context: .., dockerfile: deploy/Dockerfile, target: prosecute }
  depends_on: [nats]
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  PROSECUTE_NATS: nats://nats:4222
  PROSECUTE_LOG_FORMAT: json
  PROSECUTE_METRICS_LISTEN: 0.0.0.0:9464
  OTEL_EXPORTER_OTLP_ENDPOINT: http://tempo:4318

services:
  nats:
    image: nats:2.15-alpine
    command: [--config, /config/compose/nats.conf]
    restart: unless-stopped
    environment:
      COORDINATOR_PASSWORD: ${COORDINATOR_PASSWORD:?set it in deploy/.env}
      WORKER_PASSWORD: ${WORKER_PASSWORD:?set it in deploy/.env}
      VERIFIER_PASSWORD: ${VERIFIER_PASSWORD:?set it in deploy/.env}
    volumes:
      - ./compose/nats.conf:/config/compose/nats.conf:ro
      - ./nats-users.conf:/config/nats-users.conf:ro
      - nats:/data

  coordinator:
    <<: *role
    command: [coordinator, --listen, "0.0.0.0:7410", --public-url, "http://127.0.0.1:7410"]
    ports: ["127.0.0.1:7410:7410"]
    stop_grace_period: 45s
    environment:
      <<: *environment
      PROSECUTE_NATS_USER: coordinator
      PROSECUTE_NATS_PASSWORD: ${COORDINATOR_PASSWORD}
      PROSECUTE_TOKEN: ${PROSECUTE_TOKEN:?set it in deploy/.env}

  worker:
    <<: *role
    command: worker ${WORKER_FLAGS:-}
    stop_grace_period: 10m15s
    environment:
      <<: *environment
      PROSECUTE_NATS_USER: worker
      PROSECUTE_NATS_PASSWORD: ${WORKER_PASSWORD}
      PROSECUTE_MODEL: ${PROSECUTE_MODEL:?set it in deploy/.env, as PROVIDER/NAME}
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      GEMINI_API_KEY: ${GEMINI_API_KEY:-}

  # Docker's seccomp profile stops bubblewrap, so the verifier uses the built-in sandbox, which needs Linux 5.15.
  verifier:
    <<: *role
    image: prosecute-verifier
    build: { context: .., dockerfile: deploy/Dockerfile, target: verifier }
    command: [verifier, --setup-network]
    stop_grace_period: 10m15s
    environment:
      <<: *environment
      PROSECUTE_NATS_USER: verifier-default
      PROSECUTE_NATS_PASSWORD: ${VERIFIER_PASSWORD}

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/config/deploy/compose/prometheus.yaml, --storage.tsdb.path=/prometheus, --storage.tsdb.retention.time=90d]
    restart: unless-stopped
    volumes:
      - ./compose/prometheus.yaml:/config/deploy/compose/prometheus.yaml:ro
      - ../helm/alerts.yaml:/config/helm/alerts.yaml:ro
      - prometheus:/prometheus

  tempo:
    image: grafana/tempo:2.8.2
    command: [-config.file=/config/tempo.yaml]
    restart: unless-stopped
    volumes: ["./compose/tempo.yaml:/config/tempo.yaml:ro", "tempo:/var/tempo"]

  grafana:
    image: grafana/grafana:12.1.1
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/cost.json
    volumes:
      - ./compose/grafana-datasources.yaml:/etc/grafana/provisioning/datasources/prosecute.yaml:ro
      - ./compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/prosecute.yaml:ro
      - ../helm/dashboards:/dashboards:ro

volumes: { nats: {}, prometheus: {}, tempo: {} }
