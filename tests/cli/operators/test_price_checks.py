import msgspec
import pytest

from cli.operators.price_checks import check_prices
from ebbtide.cluster import keys
from ebbtide.cluster.objects import Node
from ebbtide.prices.lookup import PriceList, PriceRow
from ebbtide.prices.machines import Machine
from ebbtide.settings import Settings
from models import loops
from models.loop_setup import LoopSetup
from sandbox.installation import connection_flags, spell_flags

LISTED = PriceList((PriceRow(Machine(node_group="priced"), 1.0),))


@pytest.mark.parametrize(
    ("group", "label", "needed_by", "was_asked", "status"),
    [
        ("priced", None, "--flag", True, "ok"),
        ("other", None, "--flag", True, "problem"),
        ("other", None, "", True, "note"),
        ("other", None, "--flag", False, "note"),
        ("other", "free", "--flag", False, "problem"),
        ("", None, "--flag", True, "note"),
    ],
)
def test_an_unknown_price_is_a_problem_only_if_a_flag_would_use_it(group, label, needed_by, was_asked, status):
    node = Node(name="n", labels={keys.INSTANCE_PRICE: label} if label else {})

    [finding] = check_prices(LISTED, [node], {"n": group}, {}, needed_by, was_provider_asked=was_asked)

    assert finding.status == status


def test_empty_groups_are_named_too_and_a_long_list_is_cut_short():
    templates = {f"g{number:02}": Node(name="template") for number in range(25)}

    first, *others, last = check_prices(LISTED, [], {}, templates, "--flag", was_provider_asked=True)

    assert first.detail.startswith("the price of a new node of g00 is unknown, and --flag needs it: none is given")
    assert (len(others), last.status, last.detail) == (9, "problem", "there is no price for 15 more machines")


def test_doctor_checks_the_file_and_the_nodes_with_the_loops_prices(world, database, ebbtide, tmp_path):
    world.group("a", 1)
    [bare] = world.group("b", 1)
    (path := tmp_path / "prices.csv").write_text("node_group,hourly_price\na,0.1\n")
    cluster = world.api.get("/api/v1/namespaces/kube-system")["metadata"]["uid"]
    # A loop's own --redis-url is never stored, so that check is skipped and only the prices decide the exit status.
    settings = Settings(price_file=str(path), redis_url="redis://127.0.0.1:1")

    def loop_has(**setup):
        with database.write() as tx:
            loops.hold_lease(tx, "our-loop", cluster, settings, 600)
            loops.store(tx, loops.leased(tx).mode, loops.SETUP, msgspec.json.encode(LoopSetup(**setup)).decode())

    def found(*flags, status):
        checks = ebbtide.json("doctor", *spell_flags(connection_flags(world)), *flags, status=status)["checks"]
        return [(each["status"], each["detail"]) for each in checks if each["check"] == "prices"]

    loop_has()
    file, (status, detail) = found("--replace-expensive-nodes", status=1)
    assert file == ("ok", f"{path} gives 1 price")
    assert status == "problem"
    assert detail.startswith(f"the price of {bare} is unknown, and --replace-expensive-nodes needs it")

    path.write_text("node_group,hourly_price\na,-1\n")
    assert found(status=1) == [("problem", f"{path}: line 2: the price '-1' is negative")]

    path.unlink()
    assert found(status=0) == [("skipped", f"the loop's price file {path} can't be read here")]
    loop_has(prices=PriceList(*((PriceRow(Machine(node_group=group), 1.0),) for group in "ab")))
    assert found("--replace-expensive-nodes", status=0) == [("ok", "every node has a price")]
