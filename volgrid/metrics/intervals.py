"""Means with bootstrap intervals, overall and by subgroup. Whole volumes or patients are resampled, not items."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.metrics.detection import COLUMNS, PooledDetections
from volgrid.metrics.statistics import wilson

RESAMPLES = 1_000
MOST_CLUSTERS = 4_096
MOST_SUBGROUPS = 200
CLUSTER, _POOLED = "__cluster", "(other)"

Estimate = dict[str, Any]
"""`mean`, `count`, and the `low` and `high` ends of a 95% interval (None where one cluster holds every item)."""


@lru_cache(maxsize=1)
def resample_weights(clusters: int) -> NDArray[np.float64]:
    """How often each resample draws each cluster. Seeded, so a run repeats exactly."""
    draws = np.random.default_rng(0).integers(0, clusters, (RESAMPLES, clusters), dtype=np.int32)
    return np.array([np.bincount(row, minlength=clusters) for row in draws], np.float64)


def resampled_means(sums: NDArray[np.float64], counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """(resamples, scores) means, from each cluster's (clusters, scores) sums and counts. NaN where none was drawn."""
    weights = resample_weights(len(sums))
    with np.errstate(invalid="ignore"):
        return (weights @ sums) / (weights @ counts)


def estimates(sums: NDArray[np.float64], counts: NDArray[np.float64], names: Sequence[str]) -> dict[str, Estimate]:
    """The estimate of each score that some item has."""
    present = np.flatnonzero(counts.sum(axis=0))
    if not len(present):
        return {}
    sums, counts = sums[:, present], counts[:, present]
    ends = np.nanpercentile(resampled_means(sums, counts), [2.5, 97.5], axis=0).T.tolist()
    result = {}
    for at, (score, (low, high)) in enumerate(zip(present.tolist(), ends, strict=True)):
        if np.count_nonzero(counts[:, at]) < 2:
            low = high = None
        total = counts[:, at].sum()
        result[names[score]] = {"mean": float(sums[:, at].sum() / total), "count": int(total), "low": low, "high": high}
    return result


def clustered(items: pl.LazyFrame, cluster: str) -> tuple[pl.LazyFrame, int]:
    """The items with their cluster's number, and how many numbers there are.

    Past `MOST_CLUSTERS`, clusters are dealt by hash into that many groups, which are resampled in their place. The
    groups are independent too, so the interval means the same, and its cost no longer grows with the items.
    """
    name = pl.coalesce(pl.col(cluster).cast(pl.String), pl.col("item_id"))
    if items.select(name.approx_n_unique()).collect(engine="streaming").item() > MOST_CLUSTERS:
        return items.with_columns((name.hash() % MOST_CLUSTERS).cast(pl.Int64).alias(CLUSTER)), MOST_CLUSTERS
    names = items.select(name.unique()).collect(engine="streaming").to_series().sort()
    return items.with_columns(name.cast(pl.Enum(names)).to_physical().cast(pl.Int64).alias(CLUSTER)), len(names)


def cluster_totals(
    items: pl.LazyFrame, clusters: int, scores: Sequence[str], group: pl.Expr
) -> dict[Any, tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """For each value of `group`, the (clusters, scores) sums and counts of items from `clustered`."""
    values = [pl.col(score).cast(pl.Float64).fill_nan(None) for score in scores]
    sums = [value.sum().alias(f"sum{at}") for at, value in enumerate(values)]
    counts = [value.count().alias(f"count{at}") for at, value in enumerate(values)]
    table = items.group_by(group.alias("group"), CLUSTER).agg(*sums, *counts).collect(engine="streaming")
    totals = {}
    for (value,), part in table.sort("group").partition_by("group", as_dict=True).items():
        dense = np.zeros((clusters, 2 * len(scores)))
        dense[part[CLUSTER].to_numpy()] = part.drop("group", CLUSTER).to_numpy()
        totals[value] = dense[:, : len(scores)], dense[:, len(scores) :]
    return totals


def summarise(
    items: pl.LazyFrame,
    scores: Sequence[str],
    breakdowns: Sequence[str],
    cluster: str = "item_id",
    pooled: Sequence[str] = (),
) -> tuple[dict[str, Estimate], dict[str, dict[str, dict[str, Estimate]]]]:
    """Each score's estimate over all items, and by each value of each breakdown column.

    A null or NaN score does not count. Past the 200 commonest, a column's values are pooled as "(other)". A
    right-or-wrong score of independent items gets Wilson's interval, which holds at 0% and 100% too. Those of the
    scores that are `pooled` are no columns, and come from the items' detections.
    """
    schema = items.collect_schema()
    shares = [name for name in scores if schema.get(name) == pl.Boolean and cluster == "item_id"]
    others = [name for name in scores if name not in shares and name not in pooled]
    items, clusters = clustered(items, cluster) if others or pooled else (items, 0)

    def by_group(group: pl.Expr) -> dict[Any, dict[str, Estimate]]:
        found = _shares(items, shares, group) if shares else {}
        for value, totals in cluster_totals(items, clusters, others, group).items() if others else ():
            found[value] = found.get(value, {}) | estimates(*totals, others)
        if pooled:
            table = items.select(group.alias("group"), CLUSTER, *COLUMNS).collect().sort("group")
            for (value,), part in table.partition_by("group", as_dict=True).items():
                drawn = resampled_pools(part, clusters, pooled)
                found[value] = found.get(value, {}) | {name: pooled_estimate(drawn[name], part) for name in drawn}
        return {value: {name: one[name] for name in scores if name in one} for value, one in found.items()}

    overall = by_group(pl.col("item_id").is_not_null())
    by_column = {}
    for column in breakdowns:
        value = pl.col(column).cast(pl.String).fill_null("(none)")
        sizes = items.group_by(value).len("__size").collect(engine="streaming")
        if len(sizes) > MOST_SUBGROUPS:
            kept = sizes.sort("__size", column, descending=[True, False])[column].head(MOST_SUBGROUPS)
            value = pl.when(value.is_in(kept.to_list())).then(value).otherwise(pl.lit(_POOLED))
        by_column[column] = by_group(value)
    return overall.get(True, {}), by_column


def resampled_pools(items: pl.DataFrame, clusters: int, scores: Sequence[str]) -> dict[str, NDArray[np.float64]]:
    """Each pooled score that these items from `clustered` have: its value, and then its value in each resample."""
    weights = np.vstack([np.ones(clusters), resample_weights(clusters)])
    values = PooledDetections(items).scores(scores, weights, items[CLUSTER].to_numpy())
    return {name: one for name, one in values.items() if not np.isnan(one[0])}


def pooled_estimate(drawn: NDArray[np.float64], items: pl.DataFrame) -> Estimate:
    ends = np.nanpercentile(drawn[1:], [2.5, 97.5]).tolist() if items[CLUSTER].n_unique() > 1 else [None, None]
    return {"mean": float(drawn[0]), "count": len(items), "low": ends[0], "high": ends[1]}


def bootstrap_p(differences: NDArray[np.float64]) -> float:
    """Two-sided, from a difference's value in each resample that has one."""
    tail = min(np.count_nonzero(differences <= 0), np.count_nonzero(differences >= 0))
    return min(1.0, 2 * (tail + 1) / (np.count_nonzero(~np.isnan(differences)) + 1))


def _shares(items: pl.LazyFrame, scores: Sequence[str], group: pl.Expr) -> dict[Any, dict[str, Estimate]]:
    totals = (
        pl.struct(right=pl.col(name).sum(), count=pl.col(name).count()).alias(f"share{at}")
        for at, name in enumerate(scores)
    )
    return {
        value: {name: share(**one) for name, one in zip(scores, shares, strict=True) if one["count"]}
        for value, *shares in items.group_by(group.alias("group")).agg(*totals).sort("group").collect().iter_rows()
    }


def share(right: int, count: int) -> Estimate:
    low, high = wilson(right, count)
    return {"mean": right / count, "count": count, "low": low, "high": high}
