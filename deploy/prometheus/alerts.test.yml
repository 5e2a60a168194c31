# promtool test rules alerts.test.yml
# Each case has a job that should alert, and others that come close and should not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: forgetting
    interval: 1m
    input_series:
      - { series: 'onstream_klr{job="bad",instance="a"}', values: 0.1x5 0.7x20 }
      - { series: 'onstream_klr{job="bad",instance="b"}', values: 0.1x5 0.7x20 }
      - { series: 'onstream_klr{job="brief"}', values: 0.1x15 0.9x3 0.1x10 }
      - { series: 'onstream_klr{job="mild"}', values: 0.4x30 }
    alert_rule_test:
      - { alertname: OnstreamForgetting, eval_time: 12m, exp_alerts: [] }
      - alertname: OnstreamForgetting
        eval_time: 18m
        exp_alerts:
          - exp_labels: { job: bad, severity: warning }
            exp_annotations:
              summary: The model lost 70% of what it knew. Check the labels, or raise memory.

  - name: an accuracy drop
    interval: 1m
    input_series:
      - { series: 'onstream_accuracy{job="bad"}', values: 0.75x20 0.5x80 }
      - { series: 'onstream_classes{job="bad"}', values: 10x100 }
      - { series: 'onstream_accuracy{job="new-class"}', values: 1x20 0.5x80 }
      - { series: 'onstream_classes{job="new-class"}', values: 1x19 2x80 }
      - { series: 'onstream_accuracy{job="noisy"}', values: 0.75x20 0.7x80 }
      - { series: 'onstream_classes{job="noisy"}', values: 10x100 }
    alert_rule_test:
      - alertname: OnstreamAccuracyDropped
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: bad, severity: warning }
            exp_annotations:
              summary: Accuracy is 25% below the hour's best. Check the newest samples.
      - { alertname: OnstreamAccuracyDropped, eval_time: 95m, exp_alerts: [] }

  - name: a sudden growth in classes
    interval: 1m
    input_series:
      - { series: 'onstream_classes{job="bad"}', values: 10x20 60x20 }
      - { series: 'onstream_classes{job="starting"}', values: 0x20 100x20 }
      - { series: 'onstream_classes{job="steady"}', values: 10x20 13x20 }
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="OnstreamClassesSurged",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{ labels: '{job="bad"}', value: 1 }]

  - name: rejects
    interval: 1m
    input_series:
      - { series: 'onstream_samples_rejected_total{job="bad"}', values: 0x20 1x10 }
      - { series: 'onstream_samples_rejected_total{job="long-ago"}', values: 0 50x30 }
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="OnstreamRejecting",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{ labels: '{job="bad"}', value: 1 }]

  - name: a stalled learner
    interval: 1m
    input_series:
      - { series: 'onstream_learner_up{job="down"}', values: 1x5 0x10 }
      - { series: 'onstream_lag_records{job="stuck"}', values: 0x2 5+5x15 }
      - { series: 'onstream_records_total{job="stuck"}', values: 100x20 }
      - { series: 'onstream_lag_records{job="idle"}', values: 0x20 }
      - { series: 'onstream_records_total{job="idle"}', values: 100x20 }
      - { series: 'onstream_lag_records{job="busy"}', values: 50x20 }
      - { series: 'onstream_records_total{job="busy"}', values: 0+10x20 }
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="OnstreamLearnerStalled",alertstate="firing"})
        eval_time: 12m
        exp_samples: [{ labels: '{job="down"}', value: 1 }, { labels: '{job="stuck"}', value: 1 }]

  - name: growing lag
    interval: 1m
    input_series:
      - { series: 'onstream_lag_records{job="bad"}', values: 0+500x30 }
      - { series: 'onstream_lag_records{job="catching-up"}', values: 50000-500x30 }
      - { series: 'onstream_lag_records{job="slight"}', values: 0+10x30 }
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="OnstreamLagGrowing",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{ labels: '{job="bad"}', value: 1 }]

  - name: a stale model
    interval: 1m
    input_series:
      - { series: 'onstream_model_timestamp_seconds{job="bad"}', values: 0x20 }
      - { series: 'onstream_model_samples{job="bad"}', values: 100x20 }
      - { series: 'onstream_samples_total{job="bad"}', values: 100+10x20 }
      - { series: 'onstream_model_timestamp_seconds{job="pinned"}', values: 0x20 }
      - { series: 'onstream_model_samples{job="pinned"}', values: 100x20 }
      - { series: 'onstream_samples_total{job="pinned"}', values: 100+10x20 }
      - { series: 'onstream_model_pinned{job="pinned"}', values: 1x20 }
      - { series: 'onstream_model_withheld{job="pinned"}', values: 0x20 }
      - { series: 'onstream_model_timestamp_seconds{job="idle"}', values: 0x20 }
      - { series: 'onstream_model_samples{job="idle"}', values: 100x20 }
      - { series: 'onstream_samples_total{job="idle"}', values: 100x20 }
      - { series: 'onstream_model_timestamp_seconds{job="fresh"}', values: 0+60x20 }
      - { series: 'onstream_model_samples{job="fresh"}', values: 95+10x20 }
      - { series: 'onstream_samples_total{job="fresh"}', values: 100+10x20 }
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="OnstreamModelStale",alertstate="firing"})
        eval_time: 10m
        exp_samples: [{ labels: '{job="bad"}', value: 1 }]

  - name: a withheld model, and trouble with late labels
    interval: 1m
    input_series:
      - { series: 'onstream_model_withheld{job="bad"}', values: 0x5 1x5 }
      - { series: 'onstream_model_withheld{job="brief"}', values: 0x7 1 0x2 }
      - { series: 'onstream_feedback_total{job="bad",outcome="rejected"}', values: 0x5 3x5 }
      - { series: 'onstream_feedback_total{job="fine",outcome="wrong"}', values: 0+5x10 }
      - { series: 'onstream_join_up{job="bad"}', values: 1 0x10 }
      - { series: 'onstream_join_pending{job="bad"}', values: 7x10 }
      - { series: 'onstream_join_up{job="unused"}', values: 0x10 }
      - { series: 'onstream_join_pending{job="unused"}', values: 0x10 }
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="OnstreamModelWithheld",job="bad"}', value: 1 }
          - { labels: '{alertname="OnstreamLabelsRejected",job="bad"}', value: 1 }
          - { labels: '{alertname="OnstreamJoinDown",job="bad"}', value: 1 }

  - name: one replica is away, or cut off from the bus
    interval: 1m
    input_series:
      - { series: 'up{job="onstream",instance="a"}', values: 1x10 }
      - { series: 'up{job="onstream",instance="b"}', values: 1x3 0x6 }
      - { series: 'onstream_bus_up{job="onstream",instance="a"}', values: 1x3 0x6 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 5m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="OnstreamApiDown"}', value: 1 }
          - { labels: '{alertname="OnstreamBusDown"}', value: 1 }

  - name: samples about to expire
    interval: 1m
    input_series:
      - { series: 'onstream_retention_used{job="bad"}', values: 0.5+0.02x25 }
      - { series: 'onstream_retention_used{job="producer-waiting"}', values: 0.52x25 }
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="OnstreamSamplesExpiring",alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{job="bad"}', value: 1 }]

  - name: failed checkpoints
    interval: 1m
    input_series:
      - { series: 'onstream_checkpoint_failures_total{job="bad"}', values: 0x20 1x10 }
      - { series: 'onstream_checkpoint_failures_total{job="long-ago"}', values: 0 3x30 }
      - { series: 'onstream_checkpoint_failures_total{job="restarted"}', values: 3x20 0x10 }
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="OnstreamCheckpointsFailing",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{ labels: '{job="bad"}', value: 1 }]

  - name: predictions that are not recorded
    interval: 1m
    input_series:
      - { series: 'onstream_predictions_dropped_total{job="bad"}', values: 0x20 5x10 }
      - { series: 'onstream_predictions_dropped_total{job="long-ago"}', values: 0 5x30 }
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="OnstreamPredictionsDropped",alertstate="firing"})
        eval_time: 25m
        exp_samples: [{ labels: '{job="bad"}', value: 1 }]

  - name: frames that lag, or are rejected
    interval: 1m
    input_series:
      - { series: 'onstream_frames_lag_records{job="growing",instance="a"}', values: 0+50x30 }
      - { series: 'onstream_frames_lag_records{job="growing",instance="b"}', values: 0+50x30 }
      - { series: 'onstream_frames_lag_records{job="stuck"}', values: 0x10 500x20 }
      - { series: 'onstream_frames_lag_records{job="shrinking"}', values: 9000-200x30 }
      - { series: 'onstream_frames_lag_records{job="burst"}', values: 0x27 900 800 700 }
      - { series: 'onstream_frames_lag_records{job="busy"}', values: 40x31 }
      - { series: 'onstream_frames_total{job="bad",outcome="rejected"}', values: 0x25 2x5 }
      - { series: 'onstream_frames_total{job="long-ago",outcome="rejected"}', values: 0 2x30 }
      - { series: 'onstream_frames_total{job="busy",outcome="answered"}', values: 0+99x30 }
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="OnstreamFramesLagging",job="growing"}', value: 1 }
          - { labels: '{alertname="OnstreamFramesLagging",job="stuck"}', value: 1 }
          - { labels: '{alertname="OnstreamFramesRejected",job="bad"}', value: 1 }

  - name: the library, and the join's window
    interval: 1m
    input_series:
      - { series: 'onstream_library_up{job="away"}', values: 1x20 0x10 }
      - { series: 'onstream_library_up{job="restarted"}', values: 1x28 0 1 }
      - { series: 'onstream_library_bytes{job="filling"}', values: 80x20 95x10 }
      - { series: 'onstream_library_max_bytes{job="filling"}', values: 100x31 }
      - { series: 'onstream_library_bytes{job="roomy"}', values: 80x31 }
      - { series: 'onstream_library_max_bytes{job="roomy"}', values: 100x31 }
      - { series: 'onstream_library_bytes{job="unlimited"}', values: 1000x31 }
      - { series: 'onstream_library_waiting_samples{job="waiting"}', values: 0x20 3x10 }
      - { series: 'onstream_library_lost_records_total{job="losing"}', values: 0x20 7x10 }
      - { series: 'onstream_library_lost_records_total{job="restarted"}', values: 7x10 0x10 7x10 }
      - { series: 'onstream_join_window_cut_short{job="short"}', values: 0x20 1x10 }
      - { series: 'onstream_join_window_cut_short{job="whole"}', values: 0x31 }
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="OnstreamLibraryDown",job="away"}', value: 1 }
          - { labels: '{alertname="OnstreamLibraryFull",job="filling"}', value: 1 }
          - { labels: '{alertname="OnstreamLibraryFull",job="waiting"}', value: 1 }
          - { labels: '{alertname="OnstreamLibraryLosing",job="losing"}', value: 1 }
          - { labels: '{alertname="OnstreamJoinWindowCutShort",job="short"}', value: 1 }

  - name: unknowns that rise
    interval: 1m
    input_series:
      - { series: 'onstream_verdicts_total{job="moved",verdict="sure"}', values: 0+19x100 1910+10x30 }
      - { series: 'onstream_verdicts_total{job="moved",verdict="unknown"}', values: 0+1x100 110+10x30 }
      - { series: 'onstream_verdicts_total{job="always",verdict="sure"}', values: 0+10x131 }
      - { series: 'onstream_verdicts_total{job="always",verdict="unknown"}', values: 0+10x131 }
      - { series: 'onstream_verdicts_total{job="new",verdict="sure"}', values: 0x100 10+10x30 }
      - { series: 'onstream_verdicts_total{job="new",verdict="unknown"}', values: 0x100 10+10x30 }
      - { series: 'onstream_verdicts_total{job="quiet",verdict="sure"}', values: 0+1x100 100x30 }
      - { series: 'onstream_verdicts_total{job="quiet",verdict="unknown"}', values: 0x100 1+1x30 }
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="OnstreamUnknownsRising",alertstate="firing"})
        eval_time: 130m
        exp_samples: [{ labels: '{job="moved"}', value: 1 }, { labels: '{job="new"}', value: 1 }]

  - name: a shift
    interval: 1m
    input_series:
      - { series: 'onstream_shifted{job="a",camera="door"}', values: 0x5 1x5 }
      - { series: 'onstream_shifted{job="a",camera="yard"}', values: 0x11 }
    promql_expr_test:
      - expr: count by (camera) (ALERTS{alertname="OnstreamTrafficShifted",alertstate="firing"})
        eval_time: 10m
        exp_samples: [{ labels: '{camera="door"}', value: 1 }]

  - name: one classifier among several
    interval: 1m
    input_series:
      - { series: 'onstream_learner_up{job="a"}', values: 1x15 }
      - { series: 'onstream_learner_up{job="a",classifier="door"}', values: 0x15 }
    promql_expr_test:
      - expr: count by (classifier) (ALERTS{alertname="OnstreamLearnerStalled",alertstate="firing"})
        eval_time: 12m
        exp_samples: [{ labels: '{classifier="door"}', value: 1 }]

  - name: cameras, sensors and outlets
    interval: 1m
    input_series:
      - { series: 'onstream_camera_online{job="a",camera="dead"}', values: 1x5 0x10 }
      - { series: 'onstream_camera_online{job="a",camera="brief"}', values: 1x10 0 1x5 }
      - { series: 'onstream_sensor_available{job="a",camera="dead",sensor="door"}', values: 1x5 0x10 }
      - { series: 'onstream_sensor_available{job="a",camera="brief",sensor="bin"}', values: 1x10 0 1x5 }
      - { series: 'onstream_sensor_available{job="a",camera="gone",sensor="gate"}', values: 0x15 }
      - { series: 'onstream_outlet_up{job="a",outlet="mqtt"}', values: 1x5 0x10 }
      - { series: 'onstream_outlet_up{job="a",outlet="webhook 1"}', values: 1x9 0x2 1x4 }
    promql_expr_test:
      - expr: count by (alertname, camera, sensor, outlet) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="OnstreamCameraOffline",camera="dead"}', value: 1 }
          - { labels: '{alertname="OnstreamSensorUnavailable",camera="gone",sensor="gate"}', value: 1 }
          - { labels: '{alertname="OnstreamOutletDown",outlet="mqtt"}', value: 1 }
