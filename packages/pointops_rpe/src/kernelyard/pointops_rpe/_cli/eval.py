"""`kernelyard-points eval`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .options import MORE_ROOM, add_common, add_model, add_rules, common_arguments, rules

SUMMARY = "score a model on classified tiles"
LESS_MEMORY = MORE_ROOM


def add_options(parser: ArgumentParser) -> None:
    add_model(parser)
    add_common(parser)
    add_rules(parser)
    add = parser.add_argument
    add("-o", "--picture", type=Path, metavar="PNG", help="maps, and the confusion matrix")
    add("--json", action="store_true", help="print the figures as one JSON object")


def run(options: Namespace) -> None:
    from .._survey.scoring import evaluate

    with common_arguments(options) as (ranks, arguments):
        scores = evaluate(options.model, picture=options.picture, **rules(options), **arguments)
    if ranks.rank == 0:
        print(json.dumps(scores.as_dict()) if options.json else scores)
