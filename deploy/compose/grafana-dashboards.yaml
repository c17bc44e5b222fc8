apiVersion: 1
providers:
  - { name: prosecute, type: file, options: { path: /dashboards } }
