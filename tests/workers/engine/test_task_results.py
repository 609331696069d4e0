import pytest

from models import journal
from models.journal import Entry, Kind
from workers.engine.task_results import NOTHING_TO_DO, StepFailed, StepRetried, report, summary

PODS = [Entry(Kind.EVICTION, "evicted", f"shop/web-{number}") for number in range(4)]
TAINTS = [Entry(Kind.ACTION, "tainted", f"a-{number}") for number in range(5)]
PART_OF = Entry(Kind.PART_OF, name="7")


def waits(name, what):
    return Entry(Kind.WAIT, name=name, detail=what)


def error(name, text, kind=Kind.ERROR):
    return Entry(kind, name=name, detail=text)


@pytest.mark.parametrize(
    ("entries", "line"),
    [
        ([], NOTHING_TO_DO),
        ([waits("a-0", "the budget shop/db"), *PODS], "evicted 4 pods; waiting for the budget shop/db"),
        ([PART_OF, *PODS, PART_OF], "evicted 4 pods [replacement 7]"),
        ([PART_OF, PART_OF._replace(name="8"), *PODS], "evicted 4 pods [replacements 7, 8]"),
        ([PART_OF], NOTHING_TO_DO),
        (PODS[:1] * 2, "evicted 1 pod"),
        (TAINTS, "tainted a-0, a-1, a-2 and 2 more"),
        ([waits("a-0", "x"), waits("a-1", "x")], "waiting for x"),
        (
            [waits(f"a-{number}", what) for number, what in enumerate("xxyzuv")],
            "waiting for x (a-0, a-1); waiting for y (a-2); waiting for z (a-3); and 2 more",
        ),
        ([TAINTS[0], error("a-1", "denied"), error("a-2", "denied")], "a-1, a-2: denied; tainted a-0"),
        ([error("a-0", "denied"), waits("a-0", "a retry after: denied")], "a-0: denied"),
        ([error("a-0", "denied"), error("a-0", "gave up: denied", Kind.FAILURE)], "a-0: gave up: denied"),
        ([error("a-0", "denied"), error("a-0", "out of time", Kind.FAILURE)], "a-0: out of time; a-0: denied"),
        ([error("", "two\nlines \x1b[31m")], r"two\nlines \x1b[31m"),
        ([error("", "x" * 5000)], "x" * 1000),
    ],
)
def test_a_journal_is_summed_up_in_one_line(entries, line):
    assert summary(entries) == line


@pytest.mark.parametrize("before", ["cannot reach ", "x" * 985], ids=["whole", "cut within the password"])
def test_a_password_in_an_error_is_not_shown(before):
    assert "hunt" not in summary([error("", f"{before}redis://:hunter2@redis:6379/0")])


@pytest.mark.parametrize(
    ("kinds", "raised"), [([Kind.ERROR], StepRetried), ([Kind.FAILURE], StepFailed), (list(Kind), StepFailed)]
)
def test_the_worst_entry_decides_the_state(kinds, raised):
    with pytest.raises(raised, match="a-0: denied"):
        report(lambda: [journal.add(kind, name="a-0", detail="denied") for kind in kinds])


def test_what_was_not_committed_is_not_reported(database):
    def work():
        with database.write() as tx:
            journal.add(Kind.ACTION, "tainted", "a-0", tx=tx)
        with pytest.raises(ZeroDivisionError), database.write() as tx:
            journal.add(Kind.ACTION, "tainted", "a-1", tx=tx)
            raise ZeroDivisionError

    assert repr(report(work)) == "tainted a-0"
