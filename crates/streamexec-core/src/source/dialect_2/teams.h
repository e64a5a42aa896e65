/* Version 2 of the dialect: teams, and the loops that a team shares. It follows dialect.h.
 *
 * A prelude that knows only version 1 needs no change: each group is then one team. One whose
 * device has warps or sub-groups may define all of:
 *   SX_TEAM, SX_TEAMS: this team's index in its group, and how many the group has
 *   SX_TEAM_MEMBER, SX_TEAM_MEMBERS, SX_TEAM_BARRIER(), SX_TEAM_SUM, SX_TEAM_MAX: as for a group
 * Any prelude may define:
 *   SX_LOOP_REDUCE2(SUM or MAX, name, SUM or MAX, name): as SX_LOOP_SUM, for two reductions
 *   SX_RESTRICT(type): that type of pointer, with the promise that nobody writes what it reads
 *   SX_UNROLL: what stands before a loop that is to be unrolled whole
 */
#undef STREAMEXEC_DIALECT
#define STREAMEXEC_DIALECT 2

#ifndef SX_LOOP_REDUCE2
#define SX_LOOP_REDUCE2(how1, name1, how2, name2)
#endif
#ifndef SX_RESTRICT
#define SX_RESTRICT(type) type
#endif
#ifndef SX_UNROLL
#define SX_UNROLL
#endif
#define UNROLL SX_UNROLL

/* `sx_scope` has two more sizes: 2 in an iteration of FOR_TEAMS, and 4 in a loop of lanes. `sx_team` has the
 * size 2 anywhere within FOR_TEAMS. */
typedef char sx_team;
#undef SX_ALL_MEMBERS
#undef SX_ONE_MEMBER
#define SX_ALL_MEMBERS(message) \
    (SX_REQUIRE(sizeof(sx_scope) != 3, a_HELPER_cannot_use_FOR_ONCE_or_BARRIER), \
     SX_REQUIRE(sizeof(sx_scope) != 4, a_loop_of_lanes_cannot_hold_FOR_ONCE_or_BARRIER), \
     SX_REQUIRE(sizeof(sx_scope) != 8, message))
#define SX_ONE_MEMBER \
    (SX_REQUIRE(sizeof(sx_scope) != 3, a_HELPER_cannot_use_an_atomic), \
     SX_REQUIRE(sizeof(sx_scope) == 3 || sizeof(sx_scope) == 8, an_atomic_must_be_inside_FOR_or_ONCE))
#define SX_WHOLE_GROUP(message) if (SX_REQUIRE(sizeof(sx_scope) == 1, message), 0) {} else

/* Picks by who shares the code here. The condition is constant. */
#ifdef SX_TEAMS
#define SX_HERE(of_team, of_group) (sizeof(sx_team) == 2 ? (of_team) : (of_group))
#else
#define SX_TEAM 0
#define SX_TEAMS 1
#define SX_HERE(of_team, of_group) (of_group)
#endif
#define SX_MEMBER_HERE SX_HERE(SX_TEAM_MEMBER, SX_MEMBER)
#define SX_MEMBERS_HERE SX_HERE(SX_TEAM_MEMBERS, SX_MEMBERS)
#define SX_BARRIER_HERE() SX_HERE(SX_TEAM_BARRIER(), SX_BARRIER())
#define SX_SUM_HERE(type, value) SX_HERE(SX_TEAM_SUM(type, value), SX_SUM(type, value))
#define SX_MAX_HERE(type, value) SX_HERE(SX_TEAM_MAX(type, value), SX_MAX(type, value))

#define FOR_TEAMS(turn, begin, end) \
    SX_WHOLE_GROUP(FOR_TEAMS_cannot_be_inside_another_construct_or_a_HELPER) \
    for (i64 sx_first = (begin), sx_last = (end), sx_open = 1; sx_open; sx_open = 0, SX_BARRIER()) \
    for (i16 sx_scope = 1, sx_team = 1; sx_scope == sx_team; sx_scope = 0) \
    for (i64 turn = sx_first + SX_TEAM; turn < sx_last; turn += SX_TEAMS)

/* Version 1's constructs, which now apply to a team where they stand in one. */
#undef SX_MEMBER_LOOP
#undef SX_SUM_TURNS
#undef SX_MAX_TURNS
#undef BARRIER
#undef ONCE
#undef FOR
#undef SX_
#define SX_MEMBER_LOOP(i) for (i64 i = sx_begin + SX_MEMBER_HERE; i < sx_until; i += SX_MEMBERS_HERE)
#define SX_SUM_TURNS(type, name, begin, end) \
    type name = 0; SX_TURNS(begin, end, name = SX_SUM_HERE(type, name))
#define SX_MAX_TURNS(type, name, begin, end) \
    type name = SX_LOWEST(type); SX_TURNS(begin, end, name = SX_MAX_HERE(type, name))
#define BARRIER() (SX_ALL_MEMBERS(BARRIER_cannot_be_inside_FOR_or_ONCE), SX_BARRIER_HERE())
#define ONCE \
    SX_SCOPE(ONCE_cannot_be_inside_FOR_or_ONCE, sx_scope = 1, SX_BARRIER_HERE()) \
    if (SX_MEMBER_HERE != 0) {} else
#define FOR(i, begin, end) SX_TURNS(begin, end, SX_BARRIER_HERE()) SX_LOOP SX_MEMBER_LOOP(i)
#define SX_(i, begin, end) SX_TURNS(begin, end, SX_BARRIER_HERE()) SX_MEMBER_LOOP(i)

/* The compiler prints the name that another word would make. */
enum { sx_a_reduction_is_SUM_or_MAX_and_not_SUM, sx_a_reduction_is_SUM_or_MAX_and_not_MAX };
#define SX_START_SUM(type) 0
#define SX_START_MAX(type) SX_LOWEST(type)
#define SX_TURNS2(how1, type1, name1, how2, type2, name2, begin, end) \
    (void)sx_a_reduction_is_SUM_or_MAX_and_not_##how1, (void)sx_a_reduction_is_SUM_or_MAX_and_not_##how2; \
    type1 name1 = SX_START_##how1(type1); type2 name2 = SX_START_##how2(type2); \
    SX_TURNS(begin, end, (name1 = SX_##how1##_HERE(type1, name1), name2 = SX_##how2##_HERE(type2, name2)))
#define FOR_REDUCE2(how1, type1, name1, how2, type2, name2, i, begin, end) \
    SX_TURNS2(how1, type1, name1, how2, type2, name2, begin, end) \
    SX_LOOP_REDUCE2(how1, name1, how2, name2) SX_MEMBER_LOOP(i)
#define SX_REDUCE2_(how1, type1, name1, how2, type2, name2, i, begin, end) \
    SX_TURNS2(how1, type1, name1, how2, type2, name2, begin, end) SX_MEMBER_LOOP(i)

/* Keys order as their values do, with NaN above all and the two zeros alike. Among equal values, the
 * lowest index has the largest key. */
HELPER u64 argmax_key(float value, u32 index) {
    u32 bits = f32_bits(value), size = bits & 0x7fffffffu;
    u32 rank = size > 0x7f800000u ? 0xffffffffu : bits >> 31 ? 0x80000000u - size : 0x80000000u + size;
    return (u64)rank << 32 | (u32)~index;
}
HELPER u32 argmax_index(u64 key) { return ~(u32)key; }
HELPER float argmax_value(u64 key) {
    u32 rank = (u32)(key >> 32);
    return f32_from_bits(rank >> 31 ? rank - 0x80000000u : 0u - rank);
}
