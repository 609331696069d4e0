from tests.agreement.comparison import compare
from tests.agreement.generator import ALL_THEMES, generate

CASES = 60
# Rare corners: an honoured taint on the drained node, a negated namespace selector, an ephemeral volume of an earlier
# pod, a released volume, and a request for all devices that can't match an earlier request.
RARE_SEEDS = (1025, 4776, 884, 1424, 2742, 7294)
# For the themes that the first cases don't show with both answers.
MORE_SEEDS = (136, 159)


def test_the_planner_accepts_exactly_the_nodes_that_the_real_scheduler_does():
    tally = compare([generate(seed) for seed in (*range(CASES), *MORE_SEEDS, *RARE_SEEDS)])

    assert tally.disagreements == []
    assert min(tally.counts["fit"], tally.counts["did not fit"]) > CASES / 4
    assert set(tally.themes) == {(theme, fits) for theme in ALL_THEMES for fits in (True, False)}
