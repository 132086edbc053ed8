"""`/metrics`: this process's statistics and the store's counts, in Prometheus format."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from aiohttp import web
from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector, CollectorRegistry

from ipc.futures import Future
from pool.core.roles import ROLES
from pool.core.statuses import STATUSES, RunStatus, StopOutcome
from pool.errors import DrainpoolError, NotFound
from pool.integrations.http import limits
from pool.integrations.http.pool_proxy import PoolProxy
from pool.integrations.http.statistics import DurationHistogram, PoolStatistics
from pool.integrations.readiness import READY_STATES, get_readiness


class MetricsCollector(Collector):
    """Gathers the metrics on each scrape, from the pool behind `proxy`, `statistics` and the store."""

    def __init__(self, proxy: PoolProxy, statistics: PoolStatistics) -> None:
        self._proxy = proxy
        self._statistics = statistics
        self._store_read_task: asyncio.Task[list[Metric]] | None = None
        self._latest_metrics: list[Metric] = []
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def collect(self) -> Iterable[Metric]:
        return self._latest_metrics

    async def handle_scrape(self, request: web.Request) -> web.Response:
        """Respond with the metrics, omitting the store's if reading them takes longer than `SCRAPE_TIMEOUT`."""
        # The route needs no token, so concurrent scrapes share one read to limit the load on the store.
        if self._store_read_task is None or self._store_read_task.done():
            self._store_read_task = asyncio.create_task(self._read_store_metrics())
        done, _ = await asyncio.wait([self._store_read_task], timeout=limits.SCRAPE_TIMEOUT)
        process_metrics = await self._proxy.call_on_pool_loop(
            lambda: Future.from_result(list(self._collect_process_metrics()))
        )
        self._latest_metrics = process_metrics + (done.pop().result() if done else [])
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._registry), headers={"Content-Type": content_type})

    def _collect_process_metrics(self) -> Iterator[Metric]:
        """Yield the metrics of this process. It must run on the pool's event loop."""
        pool, statistics = self._proxy.pool, self._statistics
        runs = pool.list_runs()
        kind_counts = Counter(run.kind for run in runs)
        leftover_count = sum(run.is_leftover for run in runs)
        is_ready = get_readiness(pool, pool.take_snapshot()) in READY_STATES
        yield GaugeMetricFamily("drainpool_ready", "1 while /readyz answers 200.", int(is_ready))
        yield _build_gauges("drainpool_processes", "Live children of this pool.", "kind", ROLES, kind_counts)
        yield GaugeMetricFamily("drainpool_leftovers", "Children that have outlasted their wait.", leftover_count)
        yield CounterMetricFamily("drainpool_overruns", "Budgets that ran out.", statistics.overrun_count)
        yield CounterMetricFamily("drainpool_writes", "Writes committed to the store.", statistics.write_count)
        yield _build_histogram(
            "drainpool_commit_seconds", "The longest wait for the disk in each batch.", statistics.commit_durations
        )
        yield _build_histogram(
            "drainpool_drain_seconds", "Drains of one child or of the pool.", statistics.drain_durations
        )

        restarts = CounterMetricFamily("drainpool_restarts", "Exits that led to a retry.", labels=["kind"])
        for kind in ROLES:
            restarts.add_metric([kind], statistics.exit_counts[kind, RunStatus.BACKOFF])
        yield restarts
        exits = CounterMetricFamily("drainpool_exits", "Exits, by the status they left.", labels=["kind", "status"])
        for labels, count in sorted(statistics.exit_counts.items()):
            exits.add_metric(labels, count)
        yield exits

    async def _read_store_metrics(self) -> list[Metric]:
        metrics: list[Metric] = []
        with suppress(DrainpoolError):
            client = self._proxy.get_read_client()
            counts = (await client.status())["counts"]
            metrics.append(
                _build_gauges("drainpool_children", "Streams and runs in the store.", "status", STATUSES, counts)
            )
            with suppress(NotFound):
                metrics += _build_stop_metrics(await client.report())
        return metrics


def _build_stop_metrics(report: Mapping[str, Any]) -> list[Metric]:
    """Return the metrics of the `StopReport` `report`. A pool exits before its own stop can be scraped."""
    outcome_counts = Counter(child["outcome"] for child in report["children"])
    return [
        GaugeMetricFamily("drainpool_last_stop_seconds", "How long the last stop took.", report["seconds"]),
        _build_gauges(
            "drainpool_last_stop_children", "Children in the last stop.", "outcome", StopOutcome, outcome_counts
        ),
    ]


def _build_gauges(
    name: str, help_text: str, label: str, label_values: Iterable[str], counts: Mapping[str, int]
) -> Metric:
    metric = GaugeMetricFamily(name, help_text, labels=[label])
    for value in label_values:
        metric.add_metric([value], counts.get(value, 0))
    return metric


def _build_histogram(name: str, help_text: str, durations: DurationHistogram) -> Metric:
    return HistogramMetricFamily(name, help_text, buckets=durations.list_buckets(), sum_value=durations.total_seconds)
