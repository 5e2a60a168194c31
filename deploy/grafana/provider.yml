apiVersion: 1
providers:
  - name: onstream
    type: file
    options:
      path: /etc/grafana/dashboards
