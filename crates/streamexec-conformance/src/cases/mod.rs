//! The list of cases. Each is a function named for the behaviour that it proves.

use crate::fixture::{CaseResult, Fixture};

mod blocking;
mod failure;
mod memory;
mod optional;
mod ordering;
mod platform;
mod pool;
mod waiting;

pub(crate) mod kernels;

mod dialect;
mod graphs;
pub(crate) mod random;

pub(crate) type Case = fn(&Fixture<'_>) -> CaseResult;

/// Calls a macro with its own arguments, and then the list.
#[doc(hidden)]
#[macro_export]
macro_rules! __cases {
    ([$($then:tt)*] $($arguments:tt)*) => {
        $($then)*! {
            $($arguments)*
            platform {
                the_description_is_complete_and_stable
                executors_of_a_device_share_buffers_and_events
                reset_refuses_while_handles_live
                any_thread_uses_any_device
            }
            memory {
                data_round_trips
                odd_and_nested_views_round_trip
                zero_lengths_succeed
                fills_take_elements_of_any_size
                rows_are_copied_without_their_gaps
                copies_reach_other_devices_and_the_host
                mapping_shows_and_changes_the_bytes
                a_guard_makes_conflicting_use_busy
                a_slice_is_not_touched_after_the_call
                wrong_arguments_leave_the_stream_usable
            }
            pool {
                recycled_memory_is_zeroed_on_request
                allocations_are_distinct
                a_dropped_buffer_outlives_its_readers
                statistics_tell_live_from_cached
                full_now_differs_from_never_fits
                large_small_large_fits_under_the_limit
            }
            ordering {
                a_stream_is_first_in_first_out
                a_read_follows_a_write_on_another_stream
                a_write_follows_a_read_on_another_stream
                a_write_follows_a_write_on_another_stream
                a_partial_write_keeps_the_other_dependencies
                readers_do_not_order_each_other
                callbacks_run_in_their_place
                a_blocked_callback_starves_no_other_stream
                events_order_streams_of_any_device
                a_dropped_stream_finishes_its_work
                a_chain_through_many_streams_keeps_its_order
            }
            waiting {
                every_way_of_waiting_sees_the_work_done
                a_timeout_returns_while_work_is_stalled
                polling_flushes_the_streams_depended_on
            }
            blocking {
                waiting_for_an_event_does_not_block_the_caller
                a_query_does_not_sleep
                an_awaited_event_wakes_its_task
            }
            failure {
                every_waiter_gets_the_cause
                unwritten_bytes_give_the_cause_until_replaced
                a_failed_stream_keeps_its_waits
                a_panicking_callback_fails_only_its_stream
            }
            random {
                programs_match_a_sequential_oracle
            }
            optional {
                events_tell_elapsed_time
                priorities_change_no_result
                disjoint_views_do_not_order_each_other
            }
            kernels {
                buffers_may_be_views_and_may_alias
                every_group_of_a_grid_runs_once
                scalars_of_every_type_arrive
                a_double_arrives
                narrow_views_keep_their_offsets
                an_empty_buffer_is_null
                a_kernel_takes_many_buffers
                empty_launches_succeed
                wrong_launches_are_refused
                launches_are_ordered_across_streams
                threads_share_a_kernel
                a_dropped_module_outlives_its_launches
                bindings_change_later_replays_only
            }
            graphs {
                a_replay_does_what_was_recorded
                a_replay_is_ordered_as_one_command
            }
            dialect {
                reductions_agree_for_any_members
                shared_arrays_and_atomics_agree_for_any_members
                wide_atomics_agree_for_any_members
                half_floats_convert_exactly
                maths_functions_are_accurate
                names_and_defines_are_the_users_own
                a_compile_error_has_the_users_line
                misplaced_constructs_do_not_compile
                teams_agree_for_any_members
                argmax_takes_the_first_of_equals_and_any_nan
                lanes_agree_for_any_members
                tiles_agree_for_any_members
                the_first_versions_functions_keep_their_results
                more_maths_functions_are_accurate
                the_first_version_keeps_its_names
                misused_teams_lanes_and_tiles_do_not_compile
            }
        }
    };
}

macro_rules! table {
    ($($group:ident { $($case:ident)* })*) => {
        pub(crate) const ALL: &[(&str, Case)] =
            &[$($((concat!(stringify!($group), "::", stringify!($case)), $group::$case),)*)*];
    };
}
__cases!([table]);
