/* The protocol of <mailfab/detail/split.h> and of the sources in local/ring/ring_sides.h, for spin; check-model
 * runs it. The inlines are named after the functions that they stand for. ring.pml checks asks, tickets and the
 * sender's tallies, so each of those is one step here. Each end's own memory is sequentially consistent. A
 * store across the link lands at any later time, in any order, unless a fence waits for it.
 *
 * It checks that a reliable reader gets the record of its position, and is never more than a capacity behind;
 * that a lossy reader accepts no other record; and, whenever all is quiet, that every finished push can be
 * popped exactly once, and that the sender has all the room that its readers have made. */

/* The scene comes from the environment, so that one compiled verifier serves all. */
hidden byte ASKED;     /* the records that the ring must hold */
hidden byte SIZE;      /* slots in a segment */
hidden byte RECORDS, PRODUCERS;
hidden byte MOST;      /* records in one call */
hidden byte READERS;   /* who share side 1, at target 0 */
hidden byte SECOND;    /* side 2 is there too, from the start */
hidden byte JOINS;     /* side 2 joins while the sender pushes */
hidden byte LEAVES;    /* and then leaves, and joins again */
hidden byte LOSSY;     /* a mask of sides */
hidden byte TARGETS;   /* target 1 has side 3 */
hidden byte DIES;      /* the sender dies at any step, and target 0 has another source */
/* Each of these removes something that the protocol needs. */
hidden byte NO_STAMP_FENCE, NO_TALLY_FENCE, NO_WARNING_FENCE, NO_GATE_FENCE, NO_GATE_ORDER, NO_ELECTION;
hidden byte NO_OWN_BOUND, NO_EXTRA_SEGMENT, NO_JUMP, NO_TURNS;
hidden byte CAPACITY, SEGMENTS, SLOTS;
#define READ(name) name = getenv(#name) ? atoi(getenv(#name)) : 0

/* Precedes each access to shared memory. Every process is one atomic block that stops only here; once all
 * have stopped, any of them may go on. That keeps private steps out of the state space. */
#define SHARED timeout
#define ALIVE (timeout && !dead)

#define MOST_SEGMENTS 3
#define MOST_SLOTS 6
#define SIDES 4
#define TARGET_OF(side) ((side) / 3)
#define SIDES_OF(target) ((target) -> 8 : 6)
#define IS_LOSSY(side) (LOSSY >> (side) & 1)
#define MIN(a, b) ((a) < (b) -> (a) : (b))
#define MAX(a, b) ((a) > (b) -> (a) : (b))
#define EXCESS(a, b) ((a) > (b) -> (a) - (b) : 0)
#define SEGMENT(position) ((position) / SIZE % SEGMENTS)
#define SEGMENT_END(position) (((position) / SIZE + 1) * SIZE)
#define BITS(from, until) ((1 << (until)) - (1 << (from)))

/* The words that cross the link. A slot holds its record's position + 1. */
#define WORDS (2 * MOST_SLOTS + 3 * MOST_SEGMENTS + 2)
#define SLOT(target, position) ((target) * WORDS + (position) % SLOTS)
#define STAMP(target, position) (SLOT(target, position) + MOST_SLOTS)
#define PUBLISHED(target, segment) ((target) * WORDS + 2 * MOST_SLOTS + (segment))
#define CLAIMED(target, segment) (PUBLISHED(target, segment) + MOST_SEGMENTS)
#define CREDIT(target, segment) (CLAIMED(target, segment) + MOST_SEGMENTS)
#define OPEN(target) CREDIT(target, MOST_SEGMENTS)
#define WATCHED(target) (OPEN(target) + 1)
byte words[2 * WORDS];

/* The stores on their way, sorted so that equal states look equal: the word, its value, and the thread whose
 * fence waits for it. The next push may come from another thread, so a push's last stores are nobody's. */
chan link = [16] of { byte, byte, byte };
#define NOBODY 0
#define STORE(word, value, thread) assert(nfull(link)); link !! word, value, thread
#define LANDED (!(link ?? [_, _, eval(_pid)]))

/* At the sender. */
byte pushed, push_limit;
short finished; /* a mask of positions */
bool warns, dead;

/* At the targets. */
byte done[2], credited[2 * MOST_SEGMENTS], parked;
byte members; /* a mask of sides */
byte ticket[SIDES], tallies[SIDES * MOST_SEGMENTS];
byte other_pushed, other_popped; /* of the other source */
bool turn;                       /* the other source was served last */
#define TALLY(side, segment) tallies[(side) * MOST_SEGMENTS + (segment)]
#define RELIABLE(target) (members & ~LOSSY & SIDES_OF(target))

/* These serve only the checks. */
byte passed[SIDES]; /* where a side started, plus the records that it has read or missed */
byte joined;        /* a mask of the sides that have started */
byte pushing, popping;
bool auditing;

hidden int i, j, k; /* not kept across SHARED */

/* Variables are zeroed after use, so that equal states look equal. */
#define CALLER byte want, granted, position, found, goal, at, sides; bool flag

inline choose_want(most) {
  if
  :: want = 1
  :: MOST > 1 && most > 1 -> want = 2
  fi
}

inline finished_frontier(result) {
  result = 0;
  do
  :: finished >> result & 1 -> result++
  :: else -> break
  od
}

/* Raises the limit. The second scan is left out: its fence gives the order that loads have here anyway. */
inline sender_released() {
  if
  :: NO_GATE_ORDER -> ALIVE; flag = words[OPEN(0)]
  :: else
  fi;
  ALIVE; finished_frontier(goal); found = EXCESS(push_limit, CAPACITY);
  do
  :: found < goal && at < TARGETS ->
     ALIVE;
     if
     :: flag || words[OPEN(at)] || words[CREDIT(at, SEGMENT(found))] > found / SLOTS -> at++
     :: else -> break
     fi
  :: found < goal && at == TARGETS -> found = SEGMENT_END(found); at = 0
  :: else -> break
  od;
  found = MIN(found, goal) + CAPACITY; goal = 0; at = 0; flag = false;
  if
  :: found > push_limit ->
     ALIVE; flag = words[WATCHED(0)] || words[WATCHED(1)];
     ALIVE; warns = warns || flag; push_limit = MAX(push_limit, found)
  :: else
  fi;
  found = 0; flag = false
}

#define PIECE_END(from) MIN(SEGMENT_END(from), position + granted)
#define EACH_PIECE(body)                                                                                     \
  d_step {                                                                                                   \
    for (j : 0 .. TARGETS - 1) {                                                                             \
      i = position;                                                                                          \
      do                                                                                                     \
      :: i < position + granted -> body; i = PIECE_END(i)                                                    \
      :: else -> break                                                                                       \
      od                                                                                                     \
    };                                                                                                       \
    skip                                                                                                     \
  }

inline sender_warn() {
  EACH_PIECE(STORE(CLAIMED(j, SEGMENT(i)), SEGMENT_END(i), _pid));
  if
  :: !NO_WARNING_FENCE -> ALIVE && LANDED
  :: else
  fi
}

/* The fence before `published` is left out: every push into the segment has made its own. */
inline sender_finish() {
  if
  :: !NO_STAMP_FENCE -> ALIVE && LANDED
  :: else
  fi;
  EACH_PIECE(STORE(STAMP(j, i), PIECE_END(i), _pid));
  do
  :: granted > 0 ->
     ALIVE && (LANDED || NO_TALLY_FENCE);
     i = PIECE_END(position);
     finished = finished | BITS(position, i);
     k = BITS(SEGMENT_END(position) - SIZE, SEGMENT_END(position));
     if
     :: SIZE > 1 && (finished & k) == k ->
        for (j : 0 .. TARGETS - 1) { STORE(PUBLISHED(j, SEGMENT(position)), SEGMENT_END(position), NOBODY) }
     :: else
     fi;
     granted = position + granted - i; position = i
  :: else -> break
  od;
  position = 0
}

proctype producer() {
  CALLER;
  atomic {
    do
    :: ALIVE && !auditing && pushed < RECORDS && push_limit < MIN(pushed + MOST, RECORDS) ->
       pushing++; sender_released(); pushing--
    :: ALIVE && !auditing && pushed < MIN(RECORDS, push_limit) ->
       pushing++;
       granted = MIN(RECORDS, push_limit) - pushed;
       choose_want(granted);
       position = pushed; granted = want; want = 0; pushed = pushed + granted;
       for (i : 1 .. SIDES - 1) { assert(!((joined & ~LOSSY) >> i & 1) || pushed <= passed[i] + CAPACITY) }
       if
       :: warns -> sender_warn()
       :: else
       fi;
       for (j : 0 .. TARGETS - 1) {
         for (i : position .. position + granted - 1) { STORE(SLOT(j, i), i + 1, _pid) }
       }
       sender_finish();
       pushing--
    od
  }
}

/* Lands any one store. Those of a dead sender may also never land. */
proctype wire() {
  byte chosen, word, value, thread;
  atomic {
    do
    :: SHARED && !auditing && len(link) > 0 ->
       do
       :: chosen + 1 < len(link) -> chosen++
       :: break
       od;
       j = len(link);
       d_step {
         for (i : 0 .. j - 1) {
           link ? word, value, thread;
           if
           :: i == chosen -> words[word] = value
           :: else -> link ! word, value, thread
           fi
         };
         chosen = 0; word = 0; value = 0; thread = 0
       }
    od
  }
}

/* Follows a stamp, and then passes whole segments, until `goal` or a gap. The result is in `found`. */
inline source_scan(target) {
  SHARED; found = done[target];
  do
  :: found < goal ->
     SHARED;
     i = words[(flag -> PUBLISHED(target, SEGMENT(found)) : STAMP(target, found))];
     if
     :: flag -> flag = i == SEGMENT_END(found); found = (flag -> i : found)
     :: !flag && (i <= found || (NO_JUMP && i > SEGMENT_END(found))) -> break
     :: else ->
        found = (i > SEGMENT_END(found) -> MAX(SEGMENT_END(found), EXCESS(i, CAPACITY) / SIZE * SIZE) : i);
        flag = SIZE > 1
     fi
  :: else -> break
  od;
  flag = false; goal = 0
}

inline source_frontier(target) {
  goal = RECORDS;
  source_scan(target);
  SHARED; done[target] = MAX(done[target], found)
}

/* `goal` has the laps. */
inline source_credit(target, segment) {
  SHARED;
  k = target * MOST_SEGMENTS + segment;
  if
  :: credited[k] < goal || (NO_ELECTION && credited[k] == goal && goal > 0) ->
     credited[k] = goal; STORE(CREDIT(target, segment), goal, _pid)
  :: else
  fi;
  goal = 0
}

#define LOWEST_SIDE (sides & 2 -> 1 : (sides & 4 -> 2 : 3))

/* `goal` has the most records that the caller may credit. */
inline source_settle(target, segment) {
  SHARED; sides = RELIABLE(target); goal = (sides -> goal : 0);
  do
  :: sides -> SHARED; goal = MIN(goal, TALLY(LOWEST_SIDE, segment)); sides = sides & (sides - 1)
  :: else -> break
  od;
  goal = goal / SIZE;
  source_credit(target, segment)
}

inline source_finish(side) {
  do
  :: granted > 0 ->
     SHARED;
     at = SEGMENT(position); i = PIECE_END(position) - position;
     TALLY(side, at) = TALLY(side, at) + i;
     granted = granted - i; position = (granted > 0 -> position + i : 0);
     if
     :: TALLY(side, at) % SIZE == 0 ->
        goal = (NO_OWN_BOUND -> 255 : TALLY(side, at));
        source_settle(TARGET_OF(side), at)
     :: else
     fi
  :: else -> break
  od;
  at = 0
}

/* A lossy side first skips to the newest records. */
inline claim(side) {
  goal = (IS_LOSSY(side) -> RECORDS : MIN(ticket[side] + want, RECORDS));
  source_scan(TARGET_OF(side));
  SHARED;
  done[TARGET_OF(side)] = MAX(done[TARGET_OF(side)], found);
  position = (IS_LOSSY(side) -> MAX(ticket[side], EXCESS(found, CAPACITY)) : ticket[side]);
  granted = MIN(want, EXCESS(found, position));
  passed[side] = passed[side] + position - ticket[side];
  ticket[side] = position + granted;
  position = (granted > 0 -> position : 0); found = 0; want = 0
}

/* One read stands for the copy, since it may come as early or as late as any part of that. `at` has a bit for
 * each record that was not its position's, and `found` is the overrun. */
inline read(side) {
  SHARED;
  for (i : 0 .. granted - 1) {
    at = at | (words[SLOT(TARGET_OF(side), position + i)] != position + i + 1) << i
  }
  if
  :: IS_LOSSY(side) ->
     SHARED;
     for (i : position .. position + granted - 1) {
       found = (words[CLAIMED(TARGET_OF(side), SEGMENT(i))] > SEGMENT_END(i) -> i + 1 - position : found)
     }
  :: else
  fi;
  assert(at >> found == 0);
  passed[side] = passed[side] + granted; at = 0; found = 0;
  if
  :: IS_LOSSY(side) -> granted = 0; position = 0
  :: else -> source_finish(side)
  fi
}

#define OTHER_IS_READY(side) (side == 1 && other_popped < other_pushed)

/* As mfab_inbox_claim: the ring that was not served last, and if that has nothing, the other. */
inline pop(side) {
  if
  :: OTHER_IS_READY(side) && !turn && !NO_TURNS -> other_popped++; turn = true; want = 0
  :: else ->
     claim(side);
     if
     :: granted > 0 -> turn = false; read(side)
     :: granted == 0 && OTHER_IS_READY(side) && !NO_TURNS -> other_popped++; turn = true
     :: else
     fi
  fi
}

proctype reader(byte side) {
  CALLER;
  atomic {
    do
    :: SHARED && !auditing -> popping++; choose_want(2); pop(side); popping--
    od
  }
}

#define PASSED(segment, position)                                                                            \
  (((position) / SLOTS + ((segment) < SEGMENT(position))) * SIZE +                                           \
   ((segment) == SEGMENT(position) -> (position) % SIZE : 0))

inline source_start_side(start) {
  for (i : 0 .. SEGMENTS - 1) { TALLY(2, i) = PASSED(i, start) }
  ticket[2] = start; passed[2] = start
}

/* The frontier ends in `found`. */
inline source_tell(word, value) {
  STORE(word, value, _pid);
  SHARED && (LANDED || NO_GATE_FENCE);
  source_frontier(0)
}

inline source_settle_all() {
  for (at : 0 .. SEGMENTS - 1) { goal = 255; source_settle(0, at) }
  at = 0
}

/* `position` has the mask of the target's other sides. */
inline source_join() {
  position = members & SIDES_OF(0);
  source_start_side(parked);
  members = members | 4;
  source_tell(OPEN(0) + IS_LOSSY(2), IS_LOSSY(2)); /* sets WATCHED, or closes the gate */
  if
  :: position -> SHARED; source_start_side(found)
  :: else
  fi;
  found = 0; joined = joined | 4;
  if
  :: !IS_LOSSY(2) -> source_settle_all()
  :: IS_LOSSY(2) && !(position & ~LOSSY) -> source_tell(OPEN(0), 1)
  :: else
  fi;
  position = 0; found = 0
}

inline source_leave() {
  members = members & ~4; joined = joined & ~4;
  if
  :: RELIABLE(0) -> source_settle_all()
  :: else ->
     source_tell(OPEN(0), (members & SIDES_OF(0)) != 0);
     if
     :: members & SIDES_OF(0)
     :: else ->
        parked = found;
        for (at : 0 .. SEGMENTS - 1) { goal = PASSED(at, parked) / SIZE; source_credit(0, at) }
     fi
  fi;
  at = 0; found = 0
}

/* A subscription leaves after its pops have ended, and a join or a leave waits for its stream. So their credits
 * have landed. That matters around an open gate, which lets the sender finish a lap without them. */
proctype visitor() {
  CALLER;
  byte joins;
  atomic {
    do
    :: SHARED && !auditing && !(members & 4) && joins <= LEAVES ->
       joins++; popping++; source_join(); SHARED && LANDED; popping--
    :: SHARED && !auditing && (members & 4) && LEAVES && LANDED ->
       popping++; source_leave(); SHARED && LANDED; popping--
    :: SHARED && !auditing && (members & 4) -> popping++; choose_want(2); pop(2); popping--
    od
  }
}

proctype fate() {
  atomic {
    SHARED && !auditing; dead = true;
    SHARED && !auditing; other_pushed++
  }
}

/* At any quiet moment it may stop the others, look for room, and then empty every side. */
proctype auditor() {
  CALLER;
  byte side, before;
  atomic {
    SHARED && popping == 0 && (dead || (pushing == 0 && len(link) == 0));
    auditing = true;
    if
    :: !dead ->
       sender_released();
       before = (members & SIDES_OF(0) -> pushed : parked);
       for (i : 1 .. SIDES - 1) { before = ((members & ~LOSSY) >> i & 1 -> MIN(before, passed[i]) : before) }
       assert(push_limit >= before + ASKED)
    :: else
    fi;
    for (side : 1 .. SIDES - 1) {
      do
      :: members >> side & 1 ->
         before = passed[side] + other_popped; want = CAPACITY;
         pop(side);
         if
         :: before == passed[side] + other_popped -> break
         :: else
         fi
      :: else -> break
      od;
      finished_frontier(before);
      assert(passed[side] == ticket[side] && passed[side] <= pushed);
      assert(!(members >> side & 1) || passed[side] >= before)
    }
    assert(other_popped == other_pushed)
  }
}

init {
  atomic {
    c_code {
      READ(ASKED); READ(SIZE); READ(RECORDS); READ(PRODUCERS); READ(MOST); READ(READERS); READ(SECOND);
      READ(JOINS); READ(LEAVES); READ(LOSSY); READ(TARGETS); READ(DIES);
      READ(NO_STAMP_FENCE); READ(NO_TALLY_FENCE); READ(NO_WARNING_FENCE); READ(NO_GATE_FENCE);
      READ(NO_GATE_ORDER); READ(NO_ELECTION); READ(NO_OWN_BOUND); READ(NO_EXTRA_SEGMENT); READ(NO_JUMP);
      READ(NO_TURNS);
    };
    CAPACITY = ASKED + (NO_EXTRA_SEGMENT -> 0 : SIZE - 1); /* as split_geometry */
    SEGMENTS = (ASKED - 1) / SIZE + 2 + (SIZE > 1 && !NO_EXTRA_SEGMENT);
    SLOTS = SEGMENTS * SIZE;
    assert(PRODUCERS > 0 && TARGETS > 0 && SEGMENTS <= MOST_SEGMENTS && SLOTS <= MOST_SLOTS && RECORDS < 15);
    members = (READERS > 0) << 1 | SECOND << 2 | (TARGETS > 1) << 3;
    joined = members;
    for (j : 0 .. TARGETS - 1) {
      words[WATCHED(j)] = (members & LOSSY & SIDES_OF(j)) != 0;
      words[OPEN(j)] = words[WATCHED(j)] && !RELIABLE(j)
    }
    for (i : 1 .. PRODUCERS) { run producer() }
    for (i : 1 .. READERS) { run reader(1) }
    for (i : 1 .. SECOND) { run reader(2) }
    for (i : 2 .. TARGETS) { run reader(3) }
    for (i : 1 .. JOINS) { run visitor() }
    for (i : 1 .. DIES) { run fate() }
    run wire();
    run auditor()
  }
}
