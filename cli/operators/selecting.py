"""How `remove` and `cancel` are told which nodes are meant: by name, by a selector or by their group."""

import argparse
from collections import Counter

from cli.command_line import UsageError
from cli.operators import options
from ebbtide.cluster.selector_syntax import BadSelector, parse_selector
from models.node_requests import Selection


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("nodes", nargs="*", type=options.name_of("node"), metavar="NODE", help="nodes by name")
    by_label = "the nodes that match now, written as for kubectl: pool=web,zone!=a"
    parser.add_argument("-l", "--selector", action="append", type=_selector, metavar="LABELS", help=by_label)
    parser.add_argument("--group", action="append", type=options.words, metavar="ID", help="a node group's nodes")


def selection(arguments: argparse.Namespace) -> Selection:
    nodes, selectors, groups = tuple(arguments.nodes), arguments.selector or [], arguments.group or []
    ways = bool(nodes) + len(selectors) + len(groups)
    if not ways:
        raise UsageError("say which nodes: give their names, a --selector or a --group")
    if ways > 1:
        raise UsageError("give either node names, or one --selector, or one --group, since a mix could mean two things")
    if twice := next((name for name, count in Counter(nodes).items() if count > 1), None):
        raise UsageError(f"node {twice} is named twice")
    return Selection(nodes, "".join(selectors), "".join(groups))


def _selector(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("an empty selector would mean every node, so it is refused")
    try:
        parse_selector(text := options.words(text))
    except BadSelector as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text
