/* The protocol of <mailfab/detail/ring.h> and local/ring/ring_sides.h, for spin; check-model runs it. The inlines
 * are named after the functions that they stand for. Memory is sequentially consistent here: the orderings
 * are checked by orderings.py and ThreadSanitizer.
 *
 * It checks that a reader gets the record of its position; that no push laps a reader, another push or the
 * capacity; that an overtaken caller finds a stored limit that covers its slots; and, whenever all is quiet,
 * that nothing was lost and that a lone claim is exact. */

/* The scene comes from the environment, so that one compiled verifier serves all. */
hidden byte CAPACITY, RECORDS, PRODUCERS;
hidden byte SIZE;    /* slots in a segment, up to 4 */
hidden byte READERS; /* who share side 1 */
hidden byte LOSSY;   /* side 1 is lossy */
hidden byte JOINS;   /* side 2 joins, reads and leaves, again and again */
hidden byte CURSORS; /* callers keep their cursors, as kernels do */
hidden byte DECLINES; /* a mask of the sides whose callers may ask for one slot, and take that back */
hidden byte HASTEN;  /* a finished span may move the frontier itself */
/* Each of these removes something that the protocol needs. */
hidden byte NO_SPARE, NO_INDEX_SUM, NO_SECOND_LOOK, NO_SELF_BOUND, NO_TICKET_RECHECK, NO_QUIET_JOIN;
hidden byte NO_SHARED_LIMIT;
#define READ(name) name = getenv(#name) ? atoi(getenv(#name)) : 0

/* Precedes each access to shared memory. Every process is one atomic block that stops only here; once all
 * have stopped, any of them may go on. That keeps private steps out of the state space. */
#define SHARED timeout

#define MOST_SEGMENTS 3
#define MOST_SLOTS 8
#define SEGMENTS ((CAPACITY - 1) / SIZE + 2 - NO_SPARE)
#define SLOTS (SEGMENTS * SIZE)
#define SIDES 3
#define PUSH 0

#define UNIT 8
#define FIRST(count) ((count) * UNIT + (NO_INDEX_SUM -> 0 : (count) * ((count) - 1) / 2))
#define TALLY(side, segment) tallies[(side) * SEGMENTS + (segment) % SEGMENTS]
#define MIN(a, b) ((a) < (b) -> (a) : (b))
#define MAX(a, b) ((a) > (b) -> (a) : (b))
#define EXCESS(a, b) ((a) > (b) -> (a) - (b) : 0)

byte asked[SIDES], ticket[SIDES], done[SIDES];
byte tallies[SIDES * MOST_SEGMENTS];
byte push_limit;
byte reliable; /* a mask of sides; it changes only while no push runs */
byte skipped_to, missed;
byte slots[MOST_SLOTS]; /* the position + 1 of the record in each */

/* These serve only the checks and the rules for callers. */
byte released[SIDES]; /* the position at which a side joined, plus the records that it has read */
byte busy;            /* callers that are within an operation */
byte pushing;         /* push calls that are running */
bool changing, auditing;

hidden int this_lap, i; /* not kept across SHARED */

/* Variables are zeroed after use, so that equal states look equal. */
#define CALLER                                                                                               \
  byte limit, next, want, granted, position, known, goal, stored, found, slowest, sides;                     \
  bool unshared, confident, eager, gap

/* The result is in `found`. */
inline scan(side, from, until) {
  found = from;
  do
  :: !gap && found < until ->
     SHARED;
     this_lap = TALLY(side, found / SIZE) - found / SLOTS * FIRST(SIZE);
     i = (this_lap >= FIRST(SIZE) -> SIZE :
          (this_lap > 0 && this_lap == FIRST(this_lap / UNIT) -> this_lap / UNIT : 0));
     gap = i < SIZE;
     found = MAX(found, found / SIZE * SIZE + i)
  :: else -> break
  od;
  gap = false
}

inline frontier(side, until) {
  SHARED; stored = done[side];
  scan(side, stored, until);
  if
  :: found > stored -> stored = 0; SHARED; done[side] = MAX(done[side], found)
  :: else -> stored = 0
  fi
}

#define LOWEST_SIDE (sides & 1 -> 0 : (sides & 2 -> 1 : 2))

inline scan_limit(side) {
  if
  :: side != PUSH -> scan(PUSH, limit, goal)
  :: else ->
     sides = (reliable -> reliable : 1 << PUSH);
     slowest = 255;
     do
     :: sides ->
        frontier(LOWEST_SIDE, goal - CAPACITY);
        found = (NO_SELF_BOUND && !reliable -> ticket[PUSH] : found);
        slowest = MIN(slowest, found);
        sides = sides & (sides - 1);
        found = 0
     :: else -> break
     od;
     found = MAX(limit, slowest + CAPACITY);
     slowest = 0
  fi
}

#define STORED_LIMIT(side) (side == PUSH -> push_limit : done[PUSH])

inline adopt_limit(side) {
  SHARED;
  unshared = unshared && STORED_LIMIT(side) < limit;
  limit = MAX(limit, STORED_LIMIT(side))
}

inline raise_limit(side, until) {
  goal = until;
  if
  :: limit < goal -> scan_limit(side); unshared = unshared || found > limit; limit = found
  :: else
  fi;
  goal = 0; found = 0
}

/* `position` holds a value of `asked`. The room above it ends in `granted`. */
inline look(side) {
  adopt_limit(side);
  raise_limit(side, position + want);
  granted = MIN(want, EXCESS(limit, position))
}

inline settle(side) {
  if
  :: limit >= position + want || NO_SECOND_LOOK -> granted = want
  :: else ->
     if
     :: eager && position == next -> granted = EXCESS(limit, position)
     :: else -> look(side)
     fi
  fi;
  eager = position == next; /* first in line */
  position = 0; next = (granted > 0 -> 0 : next);
  if
  :: granted < want -> SHARED; asked[side] = asked[side] - (want - granted)
  :: else
  fi;
  if
  :: granted > 0 && unshared && !eager && !NO_SHARED_LIMIT ->
     SHARED;
     if
     :: side == PUSH -> push_limit = MAX(push_limit, limit)
     :: else -> done[PUSH] = MAX(done[PUSH], limit)
     fi;
     unshared = false
  :: else
  fi
}

inline forget_cursor() {
  limit = 0; next = 0; unshared = false; confident = false; eager = false
}

/* A grant and its draw. Takes up to `want` positions: `granted` of them, from `position`. */
inline take(side) {
  if /* lone.cuh takes back an ask that it may have had room for */
  :: DECLINES >> side & 1 && limit > 0 -> SHARED; asked[side]++; SHARED; asked[side]--
  :: true
  fi;
  if /* meet: `full_at` only chooses between these, so either is allowed */
  :: side == PUSH && limit == 0 -> adopt_limit(side); confident = true
  :: true
  fi;
  if
  :: !eager && !confident ->
     SHARED; position = asked[side]; look(side); want = granted; granted = 0; position = 0
  :: else
  fi;
  if
  :: want > 0 ->
     confident = false;
     SHARED; position = asked[side]; asked[side] = asked[side] + want;
     if
     :: eager -> raise_limit(side, next + want)
     :: else
     fi;
     settle(side);
     eager = CURSORS && eager && side != PUSH && !(LOSSY && side == 1);
     confident = CURSORS && granted == want;
     want = 0
  :: else
  fi;
  if
  :: granted > 0 ->
     SHARED; position = ticket[side]; ticket[side] = ticket[side] + granted;
     for (i : 1 .. SIDES - 1) { assert(!(reliable >> i & 1) || ticket[PUSH] <= released[i] + CAPACITY) }
     next = position + granted;
     assert(next <= MAX(limit, STORED_LIMIT(side)));
     if
     :: CURSORS && limit < next -> adopt_limit(side)
     :: else
     fi
  :: else
  fi;
  if
  :: !CURSORS -> forget_cursor()
  :: else
  fi
}

inline finish(side) {
  found = position;
  do
  :: found < position + granted ->
     SHARED;
     i = MIN(position + granted - found / SIZE * SIZE, SIZE);
     TALLY(side, found / SIZE) = TALLY(side, found / SIZE) + FIRST(i) - FIRST(found % SIZE);
     found = found / SIZE * SIZE + i
  :: else -> break
  od;
  if
  :: HASTEN ->
     SHARED; known = done[side];
     scan(side, known, position);
     found = (found >= position -> MAX(found, position + granted) : found);
     known = 0; granted = 0; position = 0;
     SHARED; done[side] = MAX(done[side], found)
  :: true
  fi;
  found = 0; granted = 0; position = 0
}

/* One late read stands for the copy: a store during it could as well have come before it. */
inline pop_reliable(side) {
  take(side);
  if
  :: granted > 0 ->
     SHARED;
     for (i : position .. position + granted - 1) { assert(slots[i % SLOTS] == i + 1) }
     released[side] = released[side] + granted;
     finish(side)
  :: else
  fi
}

inline catch_up() {
  SHARED; goal = EXCESS(ticket[PUSH], CAPACITY);
  SHARED; known = asked[1];
  if
  :: known < goal -> SHARED; known = MAX(known, skipped_to); skipped_to = MAX(skipped_to, goal)
  :: else
  fi;
  want = EXCESS(goal, known); goal = 0; known = 0;
  if
  :: want > 0 -> take(1); missed = missed + granted; granted = 0; position = 0
  :: else
  fi
}

/* `known` has a bit for each record that was not its position's, and `found` is the overrun. */
inline pop_lossy() {
  take(1);
  if
  :: granted > 0 ->
     SHARED;
     for (i : 0 .. granted - 1) { known = known | (slots[(position + i) % SLOTS] != position + i + 1) << i }
     SHARED;
     found = (NO_TICKET_RECHECK -> done[PUSH] : ticket[PUSH]);
     found = MIN(granted, EXCESS(found, position + SLOTS));
     assert(known >> found == 0);
     missed = missed + found;
     released[1] = released[1] + granted - found;
     known = 0; found = 0; granted = 0; position = 0
  :: else
  fi
}

inline choose_want(most) {
  if
  :: want = 1
  :: most > 1 -> want = 2
  fi
}

/* A claim and its publishing are two calls, since a kernel may end between them. */
proctype producer() {
  CALLER;
end_before:
  atomic {
end:
    do
    :: SHARED && !auditing && !changing && ticket[PUSH] < RECORDS ->
       busy++; pushing++;
       choose_want(RECORDS - ticket[PUSH]);
       take(PUSH);
       pushing--;
       do
       :: want < granted ->
          SHARED && !changing;
          pushing = pushing + (want == 0);
          assert(slots[(position + want) % SLOTS] == EXCESS(position + want + 1, SLOTS));
          slots[(position + want) % SLOTS] = position + want + 1;
          want++
       :: else -> break
       od;
       if
       :: granted > 0 -> want = 0; finish(PUSH); pushing--
       :: else
       fi;
       busy--
    od
  }
}

proctype reader() {
  CALLER;
end_before:
  atomic {
end:
    do
    :: SHARED && !auditing ->
       busy++;
       if
       :: LOSSY -> catch_up(); choose_want(2); pop_lossy()
       :: else -> choose_want(2); pop_reliable(1)
       fi;
       busy--
    od
  }
}

/* The answer is in `idle`, and the ticket in `position`. The side's own callers are not running. */
inline side_is_idle(side) {
  position = ticket[side];
  frontier(side, position);
  idle = asked[side] == position && found == position;
  found = 0
}

/* Nobody looks at a side before it is in the mask. */
inline start_side(side) {
  for (i : 0 .. SEGMENTS - 1) {
    TALLY(side, i) = (position / SLOTS + (i < position % SLOTS / SIZE)) * FIRST(SIZE) +
                     (i == position % SLOTS / SIZE -> FIRST(position % SIZE) : 0)
  }
  asked[side] = position; ticket[side] = position; done[side] = position; released[side] = position
}

proctype visitor() {
  CALLER;
  bool idle;
end_before:
  atomic {
end:
    do
    :: SHARED && !auditing && pushing == 0 ->
       busy++; changing = true;
       side_is_idle(PUSH);
       idle = idle || NO_QUIET_JOIN;
       if
       :: idle && !(reliable & 4) -> start_side(2); reliable = reliable | 4
       :: idle && (reliable & 4) ->
          idle = false;
          side_is_idle(2);
          assert(idle);
          reliable = reliable & 3;
          position = 0; forget_cursor();
          start_side(2)
       :: else
       fi;
       idle = false; position = 0;
       busy--; changing = false
    :: SHARED && !auditing && (reliable & 4) -> busy++; choose_want(2); pop_reliable(2); busy--
    od
  }
}

/* At any quiet moment it may stop the others, empty side 1, and claim all the room. */
proctype auditor() {
  CALLER;
  atomic {
    SHARED && busy == 0;
    auditing = true;
    for (i : 0 .. SIDES - 1) { assert(asked[i] == ticket[i]) }
    want = (READERS > 0 -> ticket[PUSH] - ticket[1] : 0);
    if
    :: want > 0 && LOSSY -> pop_lossy()
    :: want > 0 && !LOSSY -> pop_reliable(1)
    :: else
    fi;
    assert(READERS == 0 || released[1] + missed == ticket[PUSH]);
    forget_cursor(); want = CAPACITY + 1;
    take(PUSH);
    assert(granted == CAPACITY - (reliable & 4 -> ticket[PUSH] - granted - released[2] : 0))
  }
}

init {
  atomic {
    c_code {
      READ(CAPACITY); READ(RECORDS); READ(PRODUCERS); READ(SIZE); READ(READERS);
      READ(LOSSY); READ(JOINS); READ(CURSORS); READ(DECLINES); READ(HASTEN);
      READ(NO_SPARE); READ(NO_INDEX_SUM); READ(NO_SECOND_LOOK);
      READ(NO_SELF_BOUND); READ(NO_TICKET_RECHECK); READ(NO_QUIET_JOIN); READ(NO_SHARED_LIMIT);
    };
    assert(PRODUCERS > 0 && SEGMENTS <= MOST_SEGMENTS && SLOTS <= MOST_SLOTS);
    assert(RECORDS > SLOTS); /* the ring wraps */
    push_limit = CAPACITY;
    reliable = (READERS > 0 && !LOSSY -> 2 : 0);
    do
    :: _nr_pr <= PRODUCERS -> run producer()
    :: _nr_pr > PRODUCERS && _nr_pr <= PRODUCERS + READERS -> run reader()
    :: JOINS && _nr_pr == 1 + PRODUCERS + READERS -> run visitor()
    :: else -> break
    od;
    run auditor()
  }
}
