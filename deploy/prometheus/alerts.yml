# Every API replica repeats the learner's figures, so each rule folds the replicas into one job.
# The series of `default`, and so its alerts, have no label `classifier`.
groups:
  - name: onstream-learning
    rules:
      - alert: OnstreamForgetting
        expr: max by (job, classifier) (onstream_klr) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The model lost {{ $value | humanizePercentage }} of what it knew. Check the labels, or raise memory.

      # A new class lowers accuracy until it is learned, and that is no fault.
      - alert: OnstreamAccuracyDropped
        expr: |
          max by (job, classifier) (max_over_time(onstream_accuracy[1h]) - onstream_accuracy) > 0.1
          unless max by (job, classifier) (changes(onstream_classes[70m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Accuracy is {{ $value | humanizePercentage }} below the hour's best. Check the newest samples.

      # A learner that had no classes before is only starting.
      - alert: OnstreamClassesSurged
        expr: |
          max by (job, classifier) (onstream_classes)
          > 5 + 1.25 * (max by (job, classifier) (onstream_classes offset 15m) > 0)
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: There are suddenly {{ $value }} classes. Check for mistyped labels, or ids sent as labels.

      - alert: OnstreamRejecting
        expr: max by (job, classifier) (increase(onstream_samples_rejected_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Records are being set aside. The rejects topic has the reasons.

      - alert: OnstreamModelWithheld
        expr: max by (job, classifier) (onstream_model_withheld) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The newest model is worse than a recent one, and is not served. Check the newest labels.

      - alert: OnstreamLabelsRejected
        expr: max by (job, classifier) (increase(onstream_feedback_total{outcome="rejected"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Late labels are being set aside. The rejects topic has the reasons.

  - name: onstream-operations
    rules:
      - alert: OnstreamLearnerStalled
        expr: |
          max by (job, classifier) (onstream_learner_up) == 0
          or (
            min by (job, classifier) (min_over_time(onstream_lag_records[3m])) > 0
            and max by (job, classifier) (changes(onstream_records_total[3m])) == 0
          )
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The learner is down, or reads nothing while records wait. See its log.

      - alert: OnstreamLagGrowing
        expr: max by (job, classifier) (onstream_lag_records > 1000 and deriv(onstream_lag_records[10m]) > 0)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The learner is {{ $value }} records behind, and losing ground. Lower updates_per_sample, or the rate.

      - alert: OnstreamSamplesExpiring
        expr: max by (job, classifier) (onstream_retention_used) > 0.8
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Unread samples have reached {{ $value | humanizePercentage }} of the topic's retention. Let the learner catch up, or raise the retention.

      # The count of failures steps back when the learner restarts, so only a rise counts.
      - alert: OnstreamCheckpointsFailing
        expr: |
          max by (job, classifier) (
            onstream_checkpoint_failures_total
            > min_over_time(onstream_checkpoint_failures_total[15m])
          )
        labels: { severity: critical }
        annotations:
          summary: The learner cannot write its checkpoints. Check the disk of its state folder.

      - alert: OnstreamPredictionsDropped
        expr: sum by (job, classifier) (increase(onstream_predictions_dropped_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Predictions are not being recorded, so their late labels will be rejected. See the API's log.

      # One backlog that is shrinking does not count.
      - alert: OnstreamFramesLagging
        expr: |
          max by (job, classifier) (
            onstream_frames_lag_records > 100 and deriv(onstream_frames_lag_records[5m]) >= 0
          )
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The API is {{ $value }} frames behind, and not catching up. See its log, add a replica, or send fewer frames.

      - alert: OnstreamFramesRejected
        expr: sum by (job, classifier) (increase(onstream_frames_total{outcome="rejected"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Frames were rejected. The topic `rejects` has the reasons.

      - alert: OnstreamTrafficShifted
        expr: max by (job, classifier, camera) (onstream_shifted) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Recent photos are unlike those that were taught, so no answer is sure. Label some in Review.

      # With no history, the baseline is the 5% of known photos that are called unknown by design.
      - alert: OnstreamUnknownsRising
        expr: |
          (
            sum by (job, classifier) (rate(onstream_verdicts_total{verdict="unknown"}[15m]))
            / sum by (job, classifier) (rate(onstream_verdicts_total[15m]))
          ) - (
            sum by (job, classifier) (rate(onstream_verdicts_total{verdict="unknown"}[1d] offset 1h))
            / (sum by (job, classifier) (rate(onstream_verdicts_total[1d] offset 1h)) > 0)
            or count by (job, classifier) (onstream_verdicts_total) * 0 + 0.05
          ) > 0.15
          and sum by (job, classifier) (increase(onstream_verdicts_total[15m])) >= 30
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: More images than usual are unlike anything taught. A camera may have moved, or a new class has come. See /review.

      # An old model is stale only if the learner knows more than it does, and nobody chose it.
      - alert: OnstreamModelStale
        expr: |
          max by (job, classifier) (
            time() - onstream_model_timestamp_seconds > 300
            and onstream_samples_total > onstream_model_samples
            unless onstream_model_pinned + onstream_model_withheld > 0
          )
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The served model is behind the learner. Check the snapshot store, and both logs.

      # A system that gets no late labels need not run the join.
      - alert: OnstreamJoinDown
        expr: max by (job, classifier) (onstream_join_up) == 0 and max by (job, classifier) (onstream_join_pending) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A partition has no join worker, so its late labels wait.

      - alert: OnstreamJoinWindowCutShort
        expr: max by (job, classifier) (onstream_join_window_cut_short) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Predictions are deleted while their labels may still come. Raise max_predictions_mb, or lower join_window_hours.

      - alert: OnstreamLibraryDown
        expr: max by (job, classifier) (onstream_library_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The learner cannot write the library, so new labels are only in the log. See its log.

      - alert: OnstreamLibraryFull
        expr: |
          max by (job, classifier) (onstream_library_bytes / onstream_library_max_bytes) > 0.9
          or max by (job, classifier) (onstream_library_waiting_samples) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: The library is full, or nearly so. Raise max_library_gb, or remove samples.

      # The count is 0 until a restarted learner has opened the library, so only a new high counts.
      - alert: OnstreamLibraryLosing
        expr: |
          max by (job, classifier) (onstream_library_lost_records_total)
          > max by (job, classifier) (max_over_time(onstream_library_lost_records_total[1d] offset 15m))
        labels: { severity: critical }
        annotations:
          summary: Records left the log before the library could store them. Make room in it, or bring it back.

      - alert: OnstreamBusDown
        expr: min by (job, classifier) (onstream_bus_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: An API cannot read or write the bus, so it refuses new samples and labels.

      - alert: OnstreamApiDown
        expr: min by (job) (up{job="onstream"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: An API does not answer.

  - name: onstream-sensors
    rules:
      - alert: OnstreamCameraOffline
        expr: max by (job, camera) (onstream_camera_online) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A camera is offline, so its sensors are unavailable. /cameras says why.

      - alert: OnstreamSensorUnavailable
        expr: |
          max by (job, sensor, camera) (onstream_sensor_available) == 0
          unless on (job, camera) max by (job, camera) (onstream_camera_online) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A sensor has no state, though its camera is not offline. /sensors says why.

      - alert: OnstreamOutletDown
        expr: min by (job, outlet) (onstream_outlet_up) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The MQTT broker or a webhook does not take the states. See the API's log.
