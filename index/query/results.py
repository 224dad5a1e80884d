"""From nearest neighbours to a page of results: exclusions, groups, an offset and a least score."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

from embed.errors import LookalikeError
from index.filters import ID, Filter, Group, Test, optional_filter
from index.limits import MAX_RESULTS, check_range, field_name, listed_ids
from index.metadata import Json, Value, values_of
from index.query.feedback import MAX_MARKS

# For some of the queries: so many neighbours each, among those that pass.
Nearest = Callable[[slice, int, Filter | None], list[list[Json]]]

_IMAGES_PER_GROUP = 4  # a guess, on which only the number of rounds depends
_HITS_AT_ONCE = 50_000
_MAX_SKIPPED = 256  # excluded ids that are fetched and dropped; more are left to a filter


class Options(NamedTuple):
    k: int
    filter: Filter | None
    min_score: float | None
    group_by: str | None
    exclude: frozenset[str]
    offset: int
    like: list[str]
    unlike: list[str]

    @classmethod
    def checked(
        cls,
        k: int,
        filter: Json | None,
        min_score: float | None,
        group_by: str | None,
        exclude: Iterable[str],
        offset: int,
        like: Iterable[str],
        unlike: Iterable[str],
    ) -> Self:
        check_range("k", k)
        check_range("offset", offset, 0, MAX_RESULTS - k)
        check_range("min_score", min_score or 0, -1, 1)
        like, unlike = listed_ids("like", like, MAX_MARKS), listed_ids("unlike", unlike, MAX_MARKS)
        if both := {*like} & {*unlike}:
            raise LookalikeError(f"{min(both)!r} is marked both like and unlike")
        return cls(
            int(k),
            optional_filter(filter),
            min_score,
            None if group_by is None else field_name("group_by", group_by),
            frozenset(listed_ids("exclude", exclude) + unlike),
            int(offset),
            like,
            unlike,
        )


def find_results(nearest: Nearest, queries: int, options: Options) -> list[list[Json]]:
    """Many queries share a first round. Few need more, where a group crowds the others out."""
    wanted, skipped = options.offset + options.k, len(options.exclude)
    conditions = options.filter
    if skipped > _MAX_SKIPPED:
        conditions, skipped = _without(conditions, ID, sorted(options.exclude)), 0
    depth = min(MAX_RESULTS, wanted * (_IMAGES_PER_GROUP if options.group_by else 1)) + skipped

    def completed(query: int, hits: list[Json]) -> list[Json]:
        kept, groups, remaining = list[Json](), set[Value](), conditions
        while True:
            ids, values = list[Value](), list[Value]()
            for hit in hits:
                if options.min_score is not None and hit["score"] < options.min_score:
                    return kept
                # An image without the field stands alone. A list puts one in several groups.
                own = values_of(hit["metadata"], options.group_by) if options.group_by else []
                if hit["id"] not in options.exclude and groups.isdisjoint(own):
                    kept.append(hit)
                    if len(kept) == wanted:
                        return kept
                    groups.update(own)
                    values += own
                    ids += [] if own else [hit["id"]]
            if len(hits) < depth:
                return kept
            remaining = _without(_without(remaining, ID, ids), options.group_by or "", values)
            [hits] = nearest(slice(query, query + 1), depth, remaining)

    is_plain = not (options.exclude or options.group_by or options.min_score is not None)
    step = _HITS_AT_ONCE // depth
    return [
        (hits if is_plain else completed(query, hits))[options.offset :]
        for start in range(0, queries, step)
        for query, hits in enumerate(nearest(slice(start, start + step), depth, conditions), start)
    ]


def _without(conditions: Filter | None, key: str, values: Sequence[Value]) -> Filter | None:
    if not values:
        return conditions
    others = Group("none", [Test(key, "in", tuple(values))])
    # Kept flat, since there may be a round for every group.
    if isinstance(conditions, Group) and conditions.passes_if == "all":
        return Group("all", [*conditions.parts, others])
    return Group("all", [conditions, others] if conditions else [others])
