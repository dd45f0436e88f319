"""A contextual bandit that routes the calls of one node.

Each place where a call could run falls into a bucket: the task type, whether
it is this node or a peer, how loaded it is, and whether its run time fits the
deadline. Peers share buckets, so the table does not grow with the cluster.
The bandit learns how often each bucket pays, and picks a place by Thompson
sampling.
"""

import json
import random
from collections import OrderedDict
from typing import NamedTuple

from api import pb

STATE_VERSION = 1
# A bucket rests on about this many recent calls, so that it follows change.
MEMORY = 500.0
# Some decisions never get an outcome, so the table of open ones is bounded.
MAX_OPEN = 16384
MAX_BUCKETS = 4096


class Record(NamedTuple):
    """How much a bucket has paid and failed to pay, in calls."""

    won: float = 0.0
    lost: float = 0.0


class Pick(NamedTuple):
    """A choice whose outcome has yet to come."""

    bucket: str
    action: int
    peer: str
    weight: float


def bucket_of(request: pb.DecisionRequest, place: pb.Place, here: bool) -> str:
    """Describe a place by the few things that the bandit tells apart."""
    load = place.load
    if load.slots == 0:
        level = "unknown"
    elif load.full:
        level = "full"
    else:
        calls = load.running + load.queued + place.sent
        level = ("idle", "free", "busy", "queue")[
            min(3, 2 * calls // load.slots)]
    needed = place.rtt_ns + load.backlog_ns + place.run_mean_ns
    fits = request.deadline_ns == 0 or needed <= request.left_ns
    return "/".join((str(request.task_type), "local" if here else "peer",
                     level, "fits" if fits else "late"))


class Bandit:
    """One node's learner. It is not safe for concurrent use."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed)
        self._records: dict[str, Record] = {}
        self._open: OrderedDict[int, Pick] = OrderedDict()

    def decide(self, request: pb.DecisionRequest) -> pb.Choice:
        """Choose the place whose bucket draws the highest reward."""
        choice = pb.Choice(decision_id=request.decision_id,
                           action=pb.ACTION_LOCAL)
        places = [request.local, *request.candidates]
        # Shuffled, so that peers in one bucket share the calls.
        order = self._random.sample(range(len(places)), len(places))
        draws: dict[str, float] = {}
        scores = [float("nan")] * len(places)
        best, best_bucket = -1, ""
        for i in order:
            if not places[i].usable or places[i].refused:
                continue
            bucket = bucket_of(request, places[i], here=i == 0)
            if bucket not in draws:
                won, lost = self._records.get(bucket, Record())
                draws[bucket] = self._random.betavariate(1 + won, 1 + lost)
            scores[i] = draws[bucket]
            if best < 0 or scores[i] > scores[best]:
                best, best_bucket = i, bucket
        if best < 0:
            # The node makes the best of an impossible choice.
            return choice
        if best > 0:
            choice.action, choice.peer = pb.ACTION_FORWARD, places[best].id
        choice.scores.extend(scores)
        self._open[request.decision_id] = Pick(
            best_bucket, choice.action, choice.peer, request.weight)
        if len(self._open) > MAX_OPEN:
            self._open.popitem(last=False)
        return choice

    def learn(self, outcome: pb.Outcome) -> None:
        """Credit each choice of ours that was carried out."""
        for decision in outcome.decisions:
            pick = self._open.pop(decision.decision_id, None)
            # Comparing with what was done also serves a shadow session.
            if pick is None or (pick.action, pick.peer) != (
                    decision.action, decision.peer):
                continue
            paid = 0.0
            if decision.result == pb.RESULT_STARTED and pick.weight > 0:
                paid = min(1.0, max(0.0, outcome.reward / pick.weight))
            if pick.bucket in self._records or (
                    len(self._records) < MAX_BUCKETS):
                won, lost = self._records.get(pick.bucket, Record())
                keep = 1 - 1 / MEMORY
                self._records[pick.bucket] = Record(
                    won * keep + paid, lost * keep + 1 - paid)

    def forget_open(self) -> None:
        """Drop the open decisions, whose IDs a restarted node will reuse."""
        self._open.clear()

    def dump(self) -> bytes:
        """Return what has been learned, as versioned JSON."""
        state = {"version": STATE_VERSION, "buckets": self._records}
        return json.dumps(state, sort_keys=True).encode()

    def restore(self, data: bytes) -> None:
        """Take the result of dump, or raise ValueError and change nothing."""
        try:
            state = json.loads(data)
            version = state["version"]
            if version == STATE_VERSION:
                records = {bucket: Record(float(won), float(lost))
                           for bucket, (won, lost) in state["buckets"].items()}
        except (ValueError, KeyError, TypeError, AttributeError,
                OverflowError, RecursionError) as error:
            raise ValueError("not a state exported by this plug-in") from error
        if version != STATE_VERSION:
            raise ValueError(f"the state has version {version!r:.20}, but "
                             f"this plug-in reads {STATE_VERSION}")
        if len(records) > MAX_BUCKETS or not all(
                0 <= n <= 2 * MEMORY for r in records.values() for n in r):
            raise ValueError("the state's counts are out of range")
        self._records = records
        self.forget_open()
