from xml.etree import ElementTree

from benchmarks.workloads import chart, ratios


def run(autoscaler, workload="empty", **figures):
    return {"workload": workload, "autoscaler": autoscaler} | dict.fromkeys(ratios.TITLES, 0) | figures


def test_the_chart_shows_the_ratio_of_medians_of_the_workloads_that_both_ran():
    runs = [run("ebbtide", shrink_s=seconds, peak_mb=300) for seconds in (4, 5, 90)]
    runs += [run("peer", shrink_s=10, peak_mb=100), run("ebbtide", "drain")]

    comparisons = ratios.compare(runs)

    assert {row.figure: row.ratio for row in comparisons} == {
        "shrink_s": 0.5,
        "cloud_calls": None,
        "api_requests": None,
        "peak_mb": 3,
    }
    texts = set(ElementTree.fromstring(chart.draw(comparisons, "<peer>")).itertext())
    assert {"0.50", "5 / 10", "3.00", "300 / 100", "0 / 0"} <= texts
    assert "drain" not in texts
