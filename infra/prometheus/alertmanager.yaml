# Sends alerts to nodemedic's inbox topic. Merge the inner route and the receiver into your own
# configuration, with the stack's output InboxTopicArn and its region. See docs/prometheus.md.
route:
  receiver: nobody
  routes:
    - receiver: nodemedic
      matchers:
        - alertname =~ "Nodemedic.*|NodeFilesystem.*|KubeNode(NotReady|Unreachable)|KubeDaemonSet.*|Watchdog"
      # One message for each node, which keeps it far below the size limit of SNS.
      group_by: [cluster, alertname, instance, node]
      group_wait: 10s
      group_interval: 1m
      # Your other routes get these alerts too.
      continue: true
receivers:
  - name: nobody
  - name: nodemedic
    sns_configs:
      - topic_arn: INBOX_TOPIC_ARN
        sigv4: {region: REGION}
        send_resolved: true
        subject: Alerts for nodemedic
        # JSON, with every value escaped. It needs no toJson, which older Alertmanagers lack.
        message: |-
          {"alerts": [{{ range $n, $alert := .Alerts }}{{ if $n }},{{ end }}
            {"status": "{{ $alert.Status }}",
             "startsAt": "{{ $alert.StartsAt.Format "2006-01-02T15:04:05Z07:00" }}",
             "endsAt": "{{ $alert.EndsAt.Format "2006-01-02T15:04:05Z07:00" }}",
             "annotations": {"summary": {{ printf "%q" (index $alert.Annotations "summary") }} },
             "labels": { {{ range $m, $label := $alert.Labels.SortedPairs }}{{ if $m }}, {{ end }}{{ printf "%q: %q" $label.Name $label.Value }}{{ end }} }
            }{{ end }}
          ]}
