"""Building the metric families of a scrape."""

from collections.abc import Mapping

from prometheus_client.core import GaugeMetricFamily, Metric

gauge = GaugeMetricFamily


def gauges(name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, description, labels=[label])
    for key, value in values.items():
        family.add_metric([str(key)], value)
    return family
