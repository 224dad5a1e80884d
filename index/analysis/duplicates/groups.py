"""From verdicts on pairs to groups, in which the best copy shows all that any member does.

Matches are never chained: each member is verified against the best copy itself.
"""

from collections import defaultdict
from collections.abc import Sequence

from index.analysis.duplicates.verdicts import Pair, Verdicts
from index.analysis.duplicates.verification import Verdict

Group = dict[int, Verdict]  # its members, the best copy first, and how each lies on that

_SAME = Verdict(0, shares=(1, 1))
_CLEARLY_CLOSER = 0.75  # of the next score
_CLEARLY_DIFFERENT = 1.5
_RIVALS = 3


def find_groups(pictures: Sequence[int], pairs: Sequence[Pair], verdicts: Verdicts) -> list[Group]:
    """A picture without copies is a group of one."""
    matches = defaultdict[int, set[int]](set)
    near_misses = defaultdict[int, list[tuple[float, int]]](list)
    shown = dict.fromkeys(pictures, 1.0)  # of the fullest picture that it was cropped from
    for pair, verdict in zip(pairs, verdicts.of(pairs), strict=True):
        for side, (one, other) in enumerate([pair, pair[::-1]]):
            if verdict.covers(side):
                shown[other] = min(shown[other], verdict.shares[side])
            if verdict.score <= 1:
                matches[one].add(other)
            elif min(verdict.shares) == 1:
                near_misses[one].append((verdict.score, other))
    matched = sorted(
        matches, key=lambda each: (shown[each], verdicts.quality(each), -each), reverse=True
    )

    groups: dict[int, Group] = {}
    claims = defaultdict[int, Group](dict)
    for best in matched:
        if best not in claims:
            groups[best] = {best: _SAME}
            _claim(best, matches, groups, claims, verdicts)

    for member, its in sorted(claims.items(), key=lambda item: min(item[1].values())):
        best, *others = sorted(its, key=its.__getitem__)
        # A blurry copy may fit two originals, and two originals may fit a blurry enlargement.
        rivals = [its[other] for other in others]
        if its[best].resized:  # which may have hidden what tells the best from its look-alikes
            closest = [other for _, other in sorted(near_misses[best]) if other != member]
            tried = verdicts.of([_pair(member, other) for other in closest[:_RIVALS]])
            rivals += [verdict for verdict in tried if verdict.score <= 1]
        is_clear = all(its[best].score < _CLEARLY_CLOSER * rival.score for rival in rivals)
        unlike = [other for score, other in near_misses[member] if score > _CLEARLY_DIFFERENT]
        if is_clear and groups[best].keys().isdisjoint(unlike):
            groups[best][member] = its[best]
        else:
            groups[member] = {member: _SAME}
    ranks = {picture: rank for rank, picture in enumerate(matched)}
    return [
        dict(sorted(group.items(), key=lambda item: (item[1] is not _SAME, ranks[item[0]])))
        for group in groups.values()
    ] + [{picture: _SAME} for picture in pictures if picture not in ranks]


def _claim(
    best: int,
    matches: dict[int, set[int]],
    groups: dict[int, Group],
    claims: dict[int, Group],
    verdicts: Verdicts,
) -> None:
    """Try `best` on its matches, and on theirs in turn. A picture's are followed only once."""
    seen, frontier = {best}, set(matches[best])
    while members := sorted(each for each in frontier - seen if each not in groups):
        seen.update(members)
        frontier = set()
        pairs = [_pair(best, member) for member in members]
        for member, verdict in zip(members, verdicts.of(pairs), strict=True):
            if verdict.covers(best > member):
                if member not in claims:
                    frontier |= matches[member]
                claims[member][best] = verdict


def _pair(one: int, other: int) -> Pair:
    return min(one, other), max(one, other)
