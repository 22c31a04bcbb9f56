rule_files: [rules.yml]

scrape_configs:
  - job_name: duebook
    scrape_interval: 60s
    authorization:
      credentials_file: duebook-api-token # holds DUEBOOK_API_TOKEN
    static_configs:
      - targets: ["127.0.0.1:8000"]
