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


def find_groups(pictures: Sequence[int], pairs: Sequence[Pair], verdicts: Verdicts) -> list[Group]:
    """A picture without copies is a group of one."""
    matches, unlike = defaultdict[int, set[int]](set), defaultdict[int, set[int]](set)
    shown = dict.fromkeys(pictures, 1.0)  # of the fullest picture that it was cropped from
    for pair, verdict in zip(pairs, verdicts.of(pairs), strict=True):
        for side, (one, other) in enumerate([pair, pair[::-1]]):
            if verdict.covers(side):
                shown[other] = min(shown[other], verdict.shares[side])
            if verdict.score <= 1:
                matches[one].add(other)
            elif verdict.score > _CLEARLY_DIFFERENT and min(verdict.shares) == 1:
                unlike[one].add(other)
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
        is_clear = not others or its[best].score < _CLEARLY_CLOSER * its[others[0]].score
        # A faint mark on a resized copy may be what is left of an untried look-alike's digit.
        untried = unlike[best] - unlike[member] - matches[member]
        is_doubtful = untried and its[best].resized and its[best].marks
        if is_clear and not is_doubtful and groups[best].keys().isdisjoint(unlike[member]):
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
        pairs = [(min(best, member), max(best, member)) for member in members]
        for member, verdict in zip(members, verdicts.of(pairs), strict=True):
            if verdict.covers(best > member):
                if member not in claims:
                    frontier |= matches[member]
                claims[member][best] = verdict
