"""Prometheus metrics. No label holds a value that a client chooses."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class ServerMetrics:
    """The metrics of one server, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "gpu_lpd_requests",
            "Image requests. Status 499 is a client that disconnected.",
            ["endpoint", "status"],
            registry=registry,
        )
        self.request_duration = Histogram(
            "gpu_lpd_request_duration_seconds",
            "Time from the headers to the response, for successful requests.",
            ["endpoint"],
            buckets=(0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
            registry=registry,
        )
        self.batch_size = Histogram(
            "gpu_lpd_batch_size",
            "Images in each GPU batch.",
            buckets=(1, 2, 4, 8, 16, 32, 64, 128),
            registry=registry,
        )
        self.queue_size = Gauge(
            "gpu_lpd_queue_size", "Requests that wait for a worker.", registry=registry
        )
        self.buffered_bytes = Gauge(
            "gpu_lpd_buffered_bytes", "Total size of request bodies in memory.", registry=registry
        )
