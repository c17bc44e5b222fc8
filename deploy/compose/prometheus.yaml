global: { scrape_interval: 15s }
rule_files: [../../helm/alerts.yaml]
scrape_configs:
  # By DNS, so that every replica is found.
  - job_name: prosecute
    dns_sd_configs: [{ names: [coordinator, worker, verifier], type: A, port: 9464 }]
