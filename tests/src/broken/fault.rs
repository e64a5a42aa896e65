//! The ways to break the backend contract, in the order of its sentences.

macro_rules! faults {
    ($($name:ident: $case:literal,)*) => {
        /// What the backend does wrong.
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[expect(missing_docs, reason = "each variant is its own description")]
        pub enum Fault {
            $($name,)*
        }

        /// Each fault, and a case that catches it.
        pub const FAULTS: &[(Fault, &str)] = &[$((Fault::$name, $case),)*];
    };
}

faults! {
    HasNoName: "the_description_is_complete_and_stable",
    HasNoComputeUnit: "the_description_is_complete_and_stable",
    AlignsToFour: "the_description_is_complete_and_stable",
    AllocatesPastItsMemory: "the_description_is_complete_and_stable",
    TakesFillsOfThreeBytes: "the_description_is_complete_and_stable",
    SplitsWithoutConcurrentWrites: "the_description_is_complete_and_stable",
    ChangesItsIdentity: "the_description_is_complete_and_stable",
    BindsMemoryToAStream: "executors_of_a_device_share_buffers_and_events",
    OpensOnlyTwice: "reset_refuses_while_handles_live",
    OpensInOneInstance: "reset_refuses_while_handles_live",
    CopiesOnOneThread: "any_thread_uses_any_device",
    IgnoresOffsets: "odd_and_nested_views_round_trip",
    CopiesWholeWords: "odd_and_nested_views_round_trip",
    CopiesAMebibyteAtMost: "data_round_trips",
    NeedsItsOwnHostMemory: "copies_reach_other_devices_and_the_host",
    FillsWholeWords: "fills_take_elements_of_any_size",
    FillsWithOneByte: "fills_take_elements_of_any_size",
    CopiesGaps: "rows_are_copied_without_their_gaps",
    MapsZeros: "mapping_shows_and_changes_the_bytes",
    LosesMappedWrites: "mapping_shows_and_changes_the_bytes",
    CompletesBeforeReadingTheHost: "a_slice_is_not_touched_after_the_call",
    HasLittleMemory: "allocations_are_distinct",
    GivesOneAllocationTwice: "allocations_are_distinct",
    ReportsTooMuchFreeMemory: "statistics_tell_live_from_cached",
    RunsTheNewestCommandFirst: "a_stream_is_first_in_first_out",
    IgnoresWaits: "a_read_follows_a_write_on_another_stream",
    IgnoresWaitsAndCopiesLikeAGpu: "a_read_follows_a_write_on_another_stream",
    BlocksInWait: "waiting_for_an_event_does_not_block_the_caller",
    IgnoresWaitsAfterAFailure: "a_failed_stream_keeps_its_waits",
    MakesFewStreams: "a_chain_through_many_streams_keeps_its_order",
    RunsFewStreams: "a_blocked_callback_starves_no_other_stream",
    CompletesEarly: "every_way_of_waiting_sees_the_work_done",
    NeverWakes: "an_awaited_event_wakes_its_task",
    StartsOnlyInABlockingWait: "polling_flushes_the_streams_depended_on",
    BlocksInQuery: "a_query_does_not_sleep",
    RecordsOnOneThread: "programs_match_a_sequential_oracle",
    ReplaysBackwards: "a_replay_does_what_was_recorded",
    ReplaysAtOnce: "a_replay_is_ordered_as_one_command",
    TellsNoTime: "events_tell_elapsed_time",
    TellsTooMuchTime: "events_tell_elapsed_time",
    TellsTimeBackwards: "events_tell_elapsed_time",
    IgnoresUrgentWaits: "priorities_change_no_result",
    RewritesNeighbouringBytes: "disjoint_views_do_not_order_each_other",
    PassesWholeAllocations: "buffers_may_be_views_and_may_alias",
    RoundsOffsetsToWords: "narrow_views_keep_their_offsets",
    RefusesAliases: "buffers_may_be_views_and_may_alias",
    RunsOneLayerOfGroups: "every_group_of_a_grid_runs_once",
    Passes32Bits: "scalars_of_every_type_arrive",
    PassesDoublesAsFloats: "a_double_arrives",
    TakesFewArguments: "a_kernel_takes_many_buffers",
    RefusesNoArguments: "empty_launches_succeed",
    PassesEmptyBuffersAsPointers: "an_empty_buffer_is_null",
    ListsNoKernels: "wrong_launches_are_refused",
    LaunchesAtOnce: "launches_are_ordered_across_streams",
    SharesAKernelsArguments: "threads_share_a_kernel",
    ForgetsADroppedGraph: "bindings_change_later_replays_only",
    StartsMaximaFromZero: "reductions_agree_for_any_members",
    MixesUpAtomics: "shared_arrays_and_atomics_agree_for_any_members",
    AddsOnly32BitsAtomically: "wide_atomics_agree_for_any_members",
    TruncatesHalves: "half_floats_convert_exactly",
    HasRoughMaths: "maths_functions_are_accurate",
    ListsAbsentKernels: "names_and_defines_are_the_users_own",
    LosesTheLog: "a_compile_error_has_the_users_line",
    AllowsMisplacedConstructs: "misplaced_constructs_do_not_compile",
    RunsOneTeamsTurns: "teams_agree_for_any_members",
    LosesAnIndexsBit: "argmax_takes_the_first_of_equals_and_any_nan",
    SwapsNibbles: "lanes_agree_for_any_members",
    DropsAProductsRest: "tiles_agree_for_any_members",
    HasARoughLogarithm: "the_first_versions_functions_keep_their_results",
    RoundsTiesToEven: "more_maths_functions_are_accurate",
    ClaimsALaterVersion: "the_first_version_keeps_its_names",
    AllowsMisplacedTeams: "misused_teams_lanes_and_tiles_do_not_compile",
}
