# Prometheus alert rules for wfms. They expect the daemons to be scraped as the job "wfms".
# Every daemon reports the whole farm's queue, so those rules take the maximum rather than the sum.
groups:
  - name: wfms
    rules:
      - alert: WfmsNoDaemon
        expr: absent(up{job="wfms"} == 1)
        for: 2m
        labels:
          severity: page
        annotations:
          summary: No wfms daemon answers.
          description: No timer fires and no command is delivered. Look at the daemons' logs.

      - alert: WfmsStoreDown
        expr: wfms_store_up == 0
        for: 2m
        labels:
          severity: page
        annotations:
          summary: The daemon at {{ $labels.instance }} cannot reach its store.
          description: Run `wfms check` there. The daemon carries on by itself when the store is back.

      - alert: WfmsCommandsStuck
        expr: max by (site, path) (wfms_queue_age_seconds) > 600
        for: 5m
        labels:
          severity: page
        annotations:
          summary: A command for {{ $labels.site }}{{ $labels.path }} has waited over ten minutes.
          description: Run `wfms status` to see whether the service is down or its site is not served.

      - alert: WfmsTimersLate
        expr: max by (site, path) (wfms_overdue_age_seconds) > 300
        for: 5m
        labels:
          severity: page
        annotations:
          summary: Timers or unfinished work of {{ $labels.site }}{{ $labels.path }} are over five minutes late.
          description: Run `wfms list --overdue`, then `wfms show` on one of them for the last failure.

      - alert: WfmsCommandsFailing
        # The second half catches the first failure, whose series has no earlier sample to increase from.
        expr: |
          sum by (site, path) (
            increase(wfms_attempts_total{outcome="failed"}[15m]) > 0
            or (wfms_attempts_total{outcome="failed"} unless wfms_attempts_total{outcome="failed"} offset 15m)
          )
        labels:
          severity: ticket
        annotations:
          summary: The daemon gave up on commands for {{ $labels.site }}{{ $labels.path }}.
          description: Run `wfms errors` for the cause, and `wfms retry` once it is fixed.

      - alert: WfmsNotApplied
        # The second half catches a series that was above zero when it was first scraped.
        expr: |
          sum by (site, path) (
            increase(wfms_not_applied_total[15m]) > 0
            or (wfms_not_applied_total > 0 unless wfms_not_applied_total offset 15m)
          )
        labels:
          severity: ticket
        annotations:
          summary: Something at {{ $labels.site }}{{ $labels.path }} answers 2xx and does nothing.
          description: Run `wfms check`. The site's url probably leads to some other web server than the host.

      - alert: WfmsHostsDying
        expr: max(changes(wfms_takeovers_total[30m])) >= 3
        labels:
          severity: ticket
        annotations:
          summary: Hosts keep dying or freezing while they hold locks.
          description: Look at the hosts' logs, and at `wfms list --fault crash-loop`.

      - alert: WfmsInstancesFaulted
        expr: max by (site, path) (wfms_faulted_instances) > 0
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: Instances of {{ $labels.site }}{{ $labels.path }} have faulted, and wait for an operator.
          description: Run `wfms count --status faulted --by fault`, and `wfms resume` once the cause is fixed.

      - alert: WfmsInstancesRetrying
        expr: max by (site, path) (wfms_retrying_instances) > 0
        for: 30m
        labels:
          severity: ticket
        annotations:
          summary: Steps of {{ $labels.site }}{{ $labels.path }} have been asking for retries for half an hour.
          description: Run `wfms list --retrying`, then `wfms show` on one of them for the last failure.

      - alert: WfmsInboxLate
        expr: max(wfms_inbox_age_seconds) > 300
        for: 5m
        labels:
          severity: page
        annotations:
          summary: A posted message has waited over five minutes for a host.
          description: Run `wfms inbox`, then `wfms show` on the instance of the first message.

      - alert: WfmsDeadLetters
        expr: max(wfms_dead_letters) > 0
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: Posted messages have become dead letters.
          description: Run `wfms inbox --dead` for the causes, then `wfms inbox retry` or `wfms inbox discard`.
