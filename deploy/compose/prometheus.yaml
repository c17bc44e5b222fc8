global: { scrape_interval: 15s }
rule_files: [../../helm/alerts.yaml]
scrape_configs:
  # Targets are looked up in DNS, so that every replica is found.
  - job_name: prosecute
    dns_sd_configs: [{ names: [coordinator, worker, verifier], type: A, port: 9464 }]
