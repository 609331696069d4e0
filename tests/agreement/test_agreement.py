from tests.agreement.comparison import Tally
from tests.agreement.generator import THEMES, generate
from tests.agreement.oracle import ask_scheduler

CASES = 120
# Rare corners: an honoured taint on the drained node, and a negated namespace selector.
RARE_SEEDS = (1025, 4776)


def test_the_planner_accepts_exactly_the_nodes_that_the_real_scheduler_does():
    tally = Tally()
    for answer in ask_scheduler([generate(seed) for seed in (*range(CASES), *RARE_SEEDS)]):
        tally.add(answer)

    assert tally.disagreements == []
    assert min(tally.counts["fit"], tally.counts["did not fit"]) > CASES / 4
    assert set(tally.themes) == {(theme, fits) for theme in THEMES for fits in (True, False)}
