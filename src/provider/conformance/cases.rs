//! The list of the cases. One that is missing here is reported as dead code.

/// Calls the macro `$then` with `$first`, followed by each area and its cases.
#[doc(hidden)]
#[macro_export]
macro_rules! __conformance_cases {
    ($then:ident $first:tt) => {
        $then! {
            $first
            queue: [
                q1_delete_is_carried_out_at_once,
                q1_every_other_command_is_queued,
                q2_the_oldest_free_commands_come_first,
                q2_a_claim_starts_after_its_cursor,
                q2_a_service_that_is_down_gets_only_its_retries,
                q3_a_new_command_replaces_a_queued_one_and_joins_the_back,
                q3_only_a_forced_terminate_replaces_a_locked_or_pending_command,
                q3_one_refusal_does_not_hold_up_the_others,
                q4_an_expired_claim_is_handed_out_again,
                q4_the_report_of_an_older_claim_changes_nothing,
                q8_a_claim_is_a_batch_with_the_property_bag,
                q9_a_command_for_a_site_that_nobody_serves_waits,
                withdraw_takes_back_what_is_not_being_delivered,
                retry_queues_again_what_the_daemon_gave_up_on,
            ]
            reports: [
                q5_only_a_save_ends_a_command_as_applied,
                q5_a_save_just_after_the_last_report_leaves_no_failure,
                q6_a_command_gets_its_attempts_and_is_then_removed,
                q6_a_crash_counts_as_an_attempt,
                q6_a_drain_returns_the_attempt_and_the_place,
                q6_not_yet_costs_no_attempt_but_waits,
                q6_a_finished_instance_refuses_commands,
                q7_the_error_log_has_the_last_failure_of_each_instance,
                q7_success_a_new_command_or_a_delete_clears_the_entry,
                q10_every_command_ends_in_the_history_once,
                f4_a_repeated_report_counts_once,
            ]
            locks: [
                i1_an_instance_has_one_lock,
                i1_a_lock_needs_an_instance_and_an_owner,
                i1_a_lock_id_names_one_instance,
                i1_the_fence_rises_with_every_lock_and_save,
                i1_a_stale_save_writes_nothing,
                i1_a_save_does_not_bring_back_a_deleted_instance,
                i1_the_repeat_of_a_committed_save_succeeds,
                i1_a_save_under_a_lock_that_was_taken_over_is_denied_however_late,
                an_instance_that_was_never_saved_goes_with_its_lock,
                i1_releasing_an_old_lock_leaves_the_new_one,
                a_lock_is_read_back_with_its_trigger,
                a_trigger_is_assigned_to_one_lock_until_its_next_save,
                i11_load_or_create_makes_one_instance_for_a_key,
                an_instance_is_created_under_the_id_asked_for,
                i11_a_key_belongs_to_one_instance_of_a_workflow,
                i11_a_site_is_a_namespace,
            ]
            saves: [
                a_save_writes_every_field,
                the_state_is_kept_verbatim,
                i2_replies_are_remembered_by_time_and_the_last_32_for_good,
                i2_a_reply_is_kept_only_with_its_state,
                i4_the_save_that_applies_a_command_ends_it,
                i4_a_refused_save_leaves_the_command,
                i4_a_late_save_corrects_the_history,
                a_cancel_that_ends_half_done_faults_its_instance,
                a_suspended_instance_is_not_found_by_its_fault,
                i9_a_fault_keeps_the_last_saved_state,
                i9_a_retry_is_remembered_and_put_off,
                i10_the_state_is_saved_with_its_version,
            ]
            leases: [
                i3_a_renewal_names_the_lost_and_the_wanted,
                i3_a_renewal_frees_unnamed_locks_once_they_are_a_lease_old,
                i3_an_expired_lease_lets_others_take_over,
                i3_a_late_host_carries_on_with_what_nobody_took,
                i3_an_owner_that_leaves_frees_its_locks,
                a_released_lock_is_kept_for_the_longest_waiter,
                a_waiter_that_gives_up_or_vanishes_loses_its_place,
                i5_a_control_request_asks_for_the_lock_only_with_a_command,
                i5_a_stored_terminate_seizes_the_lock,
                i8_host_deaths_count_until_the_next_save,
            ]
            wakes: [
                i6_a_stopped_instance_holds_its_timers,
                i7_runnable_instances_are_handed_out_longest_due_first,
                i7_a_timer_never_fires_early,
                i7_run_is_sent_again_with_backoff_until_a_save,
                i7_the_backoff_starts_afresh_after_locked,
                i7_a_failed_wake_is_not_held_against_an_instance_that_has_run_since,
                i7_what_a_live_owner_holds_is_not_woken,
                i7_what_a_dead_owner_held_is_woken,
            ]
            signals: [
                daemons_hear_of_a_new_command,
                daemons_hear_of_an_instance_that_is_left_runnable,
                a_holder_hears_of_a_waiter_and_the_waiter_of_the_release,
                a_holder_hears_that_its_lock_is_gone,
            ]
            bulks: [
                starting_counts_and_touches_nothing,
                an_action_needs_a_filter_and_a_known_number,
                the_counts_add_up_whatever_becomes_of_the_commands,
                a_limit_takes_the_newest_and_later_instances_are_left_alone,
                an_instance_that_stops_matching_is_left_alone,
                the_rate_holds_across_drivers,
                two_drivers_take_up_each_instance_once,
                stop_withdraws_what_is_not_being_delivered,
                stop_keeps_an_action_from_reaching_the_rest,
                retry_and_withdraw_take_up_only_what_they_can_change,
                the_counts_outlive_the_history,
            ]
            queries: [
                each_filter_finds_its_instance,
                properties_compare_as_numbers_or_as_text,
                numbers_are_kept_compared_and_counted_exactly,
                failed_queued_and_overdue_instances_are_found,
                counts_are_grouped_largest_first,
                paging_is_stable_while_instances_come_and_go,
                the_queue_the_error_log_and_the_history_are_paged_in_order,
                any_cursor_and_any_limit_is_safe,
            ]
            farm: [
                a_daemon_is_listed_from_its_heartbeat_until_it_leaves,
                the_farm_shows_the_work_that_waits,
                a_dead_host_is_listed_while_it_has_locks,
                activity_counts_the_commands_that_ended_in_each_stretch,
            ]
            admin: [
                migrating_again_changes_nothing,
                import_keeps_every_field_and_export_gives_it_back,
                import_never_overwrites_and_refuses_lines_alone,
                an_export_page_ends_early_rather_than_grow,
                i12_only_finished_instances_past_their_retention_are_deleted,
                i12_a_purged_instance_ends_its_command,
                i12_the_history_has_a_retention_of_its_own,
                tokens_are_added_listed_and_revoked,
            ]
            inbox: [
                messages_are_handled_once_in_order_and_wake_their_instance,
                a_message_that_arrives_during_a_step_keeps_its_wake,
                racing_senders_and_routers_keep_each_senders_order,
                a_delayed_message_is_never_early_and_then_has_its_place,
                messages_wait_while_their_instance_is_suspended,
                a_message_waits_for_its_key_and_follows_the_one_that_starts,
                a_rejected_start_leaves_no_instance_and_the_others_wait_on,
                a_message_stays_first_after_a_retry_or_a_fault,
                a_dead_letter_stays_until_it_is_retried_discarded_or_purged,
                the_line_of_an_instance_that_ends_is_dead_but_for_repeats,
                a_sender_that_waits_gets_the_reply_and_so_does_a_repeat,
                a_steps_posts_exist_only_if_it_is_saved,
                an_export_carries_the_inbox,
                a_declared_workflow_stays_known_and_a_mistyped_one_is_refused,
                of_racing_processes_one_posts_each_tick,
            ]
            children: [
                a_parent_hears_once_of_each_way_of_ending,
                children_end_with_their_parent_as_they_were_started_to,
                a_child_that_is_busy_with_a_command_is_canceled_afterwards,
                retention_spares_a_child_until_its_parent_has_finished,
            ]
            procedures: [
                appended_results_are_part_of_the_state_wherever_it_is_read,
                a_child_keeps_the_id_that_it_was_given_and_needs_a_free_key,
            ]
            journal: [
                each_commit_leaves_an_entry_with_the_instance_after_it,
                the_repeats_of_a_failure_share_an_entry,
                the_journal_keeps_what_the_last_step_said,
                the_journal_goes_with_its_instance,
                a_discard_and_a_cancel_that_is_given_up_are_in_the_journal,
                a_trace_stays_with_a_message_its_timer_and_a_command,
            ]
            repairs: [
                a_patch_is_journaled_and_a_rewind_undoes_it,
                a_rewind_brings_back_a_finished_instance_and_says_what_it_drops,
                a_child_whose_parent_has_been_told_stays_finished,
                a_move_takes_timers_messages_and_the_command_along,
                of_two_that_move_to_one_key_one_is_refused,
                a_repair_is_fenced,
                a_repair_waits_for_the_step_that_is_running,
                a_repair_by_filter_reaches_each_once_and_refuses_some_alone,
                retention_spares_what_a_racing_repair_has_reached,
            ]
            audit: [
                the_record_outlives_an_instance_and_is_found_by_its_key,
                acts_on_tokens_schedules_messages_and_bulk_actions_are_on_record,
            ]
            sessions: [
                a_session_stands_for_its_token_until_it_is_ended,
                a_session_ends_with_its_token_though_the_name_is_used_again,
                a_session_expires_and_a_purge_leaves_the_others,
            ]
            lock_races: [
                racing_takers_get_one_lock,
                i11_racing_load_or_create_makes_one_instance,
                f4_a_request_that_races_its_own_repeat_takes_effect_once,
                i1_of_racing_saves_from_one_state_one_commits,
                i11_of_racing_saves_of_one_key_one_commits,
                racing_imports_create_each_instance_once,
                no_step_is_lost_when_hosts_share_an_instance,
            ]
            queue_races: [
                racing_claims_hand_out_each_command_once,
                racing_daemons_wake_each_instance_once,
                racing_operators_leave_one_command_per_instance,
                an_instance_named_twice_in_one_call_is_accounted_for,
                q10_a_command_ends_once_whoever_races_to_end_it,
                operations_on_the_same_instances_in_any_order_all_succeed,
                q10_holds_while_operators_daemons_and_hosts_all_work,
            ]
            bad_input: [
                f10_a_nul_is_refused_alone,
                f10_a_garbled_reply_of_a_host_wedges_no_batch,
                an_instance_at_every_limit_is_stored,
                large_states_and_replies_keep_their_places_among_small_ones,
                what_is_past_a_limit_is_refused,
            ]
        }
    };
}
