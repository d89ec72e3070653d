"""Every sentence of a report, of the summary after a run and of `memefield costs`.

Each is tied to a case whose data make it true, and to cases whose data would make it false. The
sections of the built-in studies are in test_study_sentences.py.
"""

import ast
import html
import re
from collections import defaultdict
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from inspect import getfile
from io import StringIO
from pathlib import Path

import pytest

import memefield
from memefield.analysis.result_set import ResultSet
from memefield.commands.costs import costs as print_costs
from memefield.console.run_summary import print_run_summary
from memefield.console.traffic_tables import build_traffic_table
from memefield.replays.export.cost_report import build_cost_report
from memefield.reports.charts.chart import Chart, ChartImages
from memefield.reports.claims import VERDICT_RULE
from memefield.reports.common_sections.log_analysis import build_log_section
from memefield.reports.glossary import Glossary
from memefield.reports.html_page import render_page
from memefield.reports.log_totals import LogTotals
from memefield.reports.report import Report, compose_content, print_report
from memefield.reports.study_sections.etl_p_readings import summarize_verdicts
from memefield.studies.definition import load_study
from tests.memefield.reports.synthetic import Outcome, build_route, write_run, write_study
from world.storage.run_directory import RunDirectory


@dataclass
class Case:
    conditions: str  # the inline tables of a study file
    outcomes: dict = field(default_factory=dict)
    overrides: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)  # of `write_study`
    is_run: bool = False


def build_case(settings="", options=None, base="conv", is_run=False, **outcome):
    """Return a case with the one condition "a"."""
    table = f'label = "a", base = "{base}"' + (f", {settings}" if settings else "")
    return Case(f"{{{table}}}", {"a": Outcome(**outcome)}, options=options or {}, is_run=is_run)


def build_chain(use):
    """Return a case in which "b" takes the minds of "a"."""
    method = ', transfer.method = "early"' if use == "teacher" else ""
    second = f'label = "b", base = "conv", minds_from = "a", minds.use = "{use}"{method}'
    return Case(f'{{label = "a", base = "conv"}}, {{{second}}}')


WORD = re.compile(r"(?<!\S)[A-Za-z']+[.,;:]?(?!\S)")
EVALUATED, DEADLINE = "evaluation.every = 10", "clock.deadline_ms = 5.0"
CURRICULUM = "curriculum.stages = [{predators = 0, episodes = 10}]"
ACTS = build_route("act", 500, "navigator-0", "world", row_bytes=4, evaluation_rows=100)
ROUND_TRIP = {"count": 9, "p50_ms": 711.0, "p90_ms": 712.0, "p99_ms": 713.0}
TIMED = {"actors": [{"name": "navigator-0", "observe_act": ROUND_TRIP}]}
PAIR = '{label = "a", base = "conv"}, {label = "b", base = "etl"}'
SWEEP = '{label = "a", base = "etl", grid.link.loss = [0.1, 0.2]}'
WORLDS = '{label = "a", base = "lake", group = "g"}, {label = "b", base = "taxi", group = "g"}'
RETURNS = Outcome(has_success=False)
CASES = {
    "plain": build_case(),
    "one seed": build_case('seeds = "7"'),
    "own description": Case('{label = "a", game = "minefield", about = "Mine"}'),
    "no description": Case('{label = "a", game = "minefield"}'),
    "named for its base": Case('{base = "conv"}'),
    "unchanged": Case('{base = "conv", episodes = 5000}'),
    "changed setting": build_case("world.mines = 2"),
    "overridden": Case(PAIR, overrides={"world.mines": 2}),
    "pair": Case(PAIR, {"b": Outcome(60)}),
    "pair without a shared seed": Case(PAIR.replace('"etl"', '"etl", seeds = "5-9"')),
    "pair of two lengths": Case(PAIR.replace('"etl"', '"etl", episodes = 40')),
    "unfinished": Case(PAIR, options={"unplayed": ["b"]}),
    "interrupted": build_case(options={"status": "interrupted"}, is_run=True),
    "log limit": build_case(options={"logged_ticks": 50}, is_run=True),
    "single run": build_case(is_run=True),
    "returns": build_case("evaluation.every = 0", base="lake", has_success=False),
    "success and returns": Case(WORLDS, {"b": RETURNS}),
    "returns of two worlds": Case(WORLDS, {"a": RETURNS, "b": RETURNS}),
    "returns of one world": Case(WORLDS.replace("taxi", "lake"), {"a": RETURNS, "b": RETURNS}),
    "curriculum": build_case(CURRICULUM),
    "evaluated curriculum": build_case(f"{EVALUATED}, {CURRICULUM}"),
    "one seat": build_case("world.navigators = 1"),
    "continued": build_chain("start"),
    "taught": build_chain("teacher"),
    "frozen": build_chain("evaluate"),
    "no game ended": build_case(gameless_seeds=range(5)),
    "no game ended in one seed": build_case(gameless_seeds=[2]),
    "method off": build_case("transfer.first_episode = 20", base="etl"),
    "method on at the end": build_case("transfer.first_episode = 19", base="etl"),
    "custom": build_case(options={"actors": [{"name": "navigator-0", "custom": True}]}),
    "custom seat unused": build_case(options={"actors": [{"name": "navigator-7", "custom": True}]}),
    "unread": build_case("params.raet = 1", {"unread_params": ["params.raet"]}),
    "untrained": build_case(counts={"untrained_stages": 1}),
    "seats apart": build_case(score=(40, 50, 60)),
    "seats close": build_case(score=(46, 50, 54)),
    "sweep": Case(SWEEP),
    "sweep and baseline": Case(f'{SWEEP}, {{base = "conv"}}'),
    "two settings differ": Case(PAIR.replace('"etl"', '"etl", link.loss = 0.5')),
    "logged": build_case(measures={"loss": 3}),
    "predicted": build_case(measures={"prediction_accuracy": 0.75}),
    "captures": build_case(captures=0.5),
    "13 logged": build_case(measures={f"m{index}": 3 for index in range(13)}),
    "evaluated": build_case(EVALUATED, TIMED, traffic=[ACTS]),
    "evaluated pair": Case(PAIR.replace('"}', f'", {EVALUATED}}}'), {"b": Outcome(evaluation=30)}),
    "old": build_case("", TIMED | {"format": 2, "release": "0.2.0"}),
    "old evaluated": build_case(EVALUATED, TIMED | {"format": 2}, traffic=[ACTS]),
    "old paced": build_case(DEADLINE, {"format": 2}),
    "paced": build_case(DEADLINE, counts={"moves": 40, "missed_moves": (0, 30, 0)}),
    "paced in time": build_case(DEADLINE, counts={"moves": 40, "missed_moves": 0}),
    "advised": build_case(
        traffic=[build_route("advice", 30), build_route("advice", 10, "navigator-2")],
        measures={"advice_received": 0.4},
        counts={"advice_used": 0.4},
    ),
    "13 advised": Case(
        f'{{label = "{{link.delay}}", base = "etl", grid.link.delay = {[*range(13)]}}}',
        {str(delay): Outcome(traffic=[build_route("tuples", 1)]) for delay in range(13)},
    ),
    "lessons": build_case(traffic=[build_route("lesson", 5)]),
    "advice lost": build_case(traffic=[build_route("advice", 5, lost=5)]),
    "advice delayed": build_case("link.delay = 1", traffic=[build_route("advice", 5, late=5)]),
    "advice late": build_case(traffic=[build_route("advice", 5, late=5)]),
    "advice reused": build_case(
        "link.delay = 1",
        traffic=[build_route("advice", 5, late=5), build_route("stale-ask", 5, "world")],
    ),
    "last fitness late": build_case(traffic=[build_route("fitness", 5, late=1)]),
    "own kind": build_case(traffic=[build_route("gossip", 5)]),
    "every fate": build_case(
        traffic=[
            build_route("ask", 200, lost=20, late=10, over_budget=50),
            build_route("demonstrations", 100, "predator-0"),
        ]
    ),
}

# A sentence, the case in which it is true, and the cases that must not print it with any values in
# its braces. After a "{}" come the figures that it describes, worked out by hand. A sentence with
# no false case defines a table that is always there.
FIRST_SCREEN = [
    ("a starts from conv: {}", "plain", "named for its base", "no description"),
    ("Based on conv: ", "named for its base", "unchanged", "plain"),
    ("What was run conv: ", "unchanged", "named for its base"),
    ("a starts from Mine.", "own description", "plain"),
    ("a starts from The game's defaults.", "no description", "own description"),
    ("It has episodes = 20; world.mines = 2.", "changed setting", "plain"),
    ("minds from {a}", "continued", "pair"),
    ("{13} conditions, each described under Settings.", "13 advised", "pair"),
    ("Seeds 0-4, with 20 missions each.", "plain", "one seed", "curriculum", "returns"),
    ("Seeds 0-4, with 20 missions each.", "taught", "continued"),
    ("Seeds 0-4, with 20 missions each.", "frozen", "pair of two lengths"),
    ("Seeds 0-4, with 30 missions each.", "curriculum", "plain"),
    ("Seeds 0-4 or 5-9, with", "pair without a shared seed", "pair"),
    (
        "{20 to 40} missions each, counting those that trained their loaded minds.",
        "continued",
        "taught",
    ),
    ("{1,200} moves in all, played by Memefield {0.3.0}.", "plain", "evaluated"),
    ("{1,200} moves outside evaluations, played by Memefield", "evaluated", "plain"),
    ("played by Memefield 0.2.0.", "old", "plain"),
    ("Played with these overrides of the study's file: {world.mines = 2}.", "overridden", "pair"),
    ("No code read {params.raet}. Check the spelling, as nothing came of it.", "unread", "plain"),
    ("A stage ended before the network was trained, in {a}.", "untrained", "plain"),
    ("This has not finished. What follows is the part that has.", "unfinished", "pair"),
    ("This has not finished.", "interrupted", "single run"),
    (
        "A run stopped early, so its scores are of the last stage that it reached.",
        "interrupted",
        "unfinished",
    ),
    ("The run ended before a method came on, in {a}.", "method off", "method on at the end"),
    ("Custom agents played in {a}.", "custom", "plain", "custom seat unused"),
    ("custom agents in {navigator-0}", "custom", "custom seat unused"),
    (
        "Scores include default moves, which replaced those that came late: "
        "{a missed 150 of 200 by navigator-1}.",
        "paced",
        "paced in time",
        "plain",
    ),
    (
        "An earlier release did not count missed moves in {a}, so scores may include default "
        "moves.",
        "old paced",
        "old",
        "paced in time",
    ),
    ("first fifth, % missed moves, %", "paced in time", "plain", "old paced"),
    (
        "Success. The last tenth is missions 19-20, and the first fifth missions 1-4.",
        "plain",
        "returns",
    ),
    ("Return. The last tenth is episodes 19-20, and", "returns", "plain"),
    ("The last tenth is {missions 19-20} of the last stage, and", "curriculum", "plain", "taught"),
    (
        "Each condition's last tenth and first fifth are parts of its own run.",
        "pair of two lengths",
        "pair",
    ),
    ("Success, or return in a world that has none.", "success and returns", "returns", "pair"),
    ("{Success}. The last tenth leaves out evaluations.", "evaluated", "seats apart"),
    ("Seats are named where they end far apart.", "seats apart", "seats close"),
    (
        "best and worst seat {a 50.0 (49.8 to 50.2) navigator-2: 60.0, navigator-0: 40.0}",
        "seats apart",
        "plain",
    ),
    ("Scores are those of the last stage.", "evaluated curriculum", "evaluated"),
]
SECTIONS = [
    ("Success through the run.", "plain", "returns"),
    ("Return through the run.", "returns", "plain"),
    ("missions in the last stage", "continued", "taught", "frozen"),
    ("A bar on a curve ends a stage.", "curriculum", "plain", "taught"),
    (
        "Conditions are compared seed by seed, over the seeds that both have.",
        "pair",
        "plain",
        "pair without a shared seed",
        "success and returns",
    ),
    (
        "To the right of the line, the first of the two does better.",
        "pair",
        "returns of two worlds",
    ),
    ("Differences in success, paired by seed. {}b a 10.0 8.2", "pair", "one seed"),
    ("Differences in return, paired by seed.", "returns of one world", "returns of two worlds"),
    ("The score against a setting.", "sweep", "pair", "two settings differ"),
    ("A level line is a condition outside the sweep.", "sweep and baseline", "sweep"),
    ("Each evaluation.", "evaluated", "plain"),
    ("Success in evaluations.", "evaluated", "plain", "returns of one world"),
    ("Return in evaluations.", "returns of one world", "evaluated"),
    ("gain in the last, points {}b 30.0 30.0 a 5.0 5.0", "evaluated pair", "evaluated"),
    (
        "The score against the advice used. Where no more is used, a curve is vertical.",
        "advised",
        "advice lost",
    ),
    ("advice used so far", "advised", "plain"),
    ("Per student, over all episodes played. {}a 0 0.4 0", "advised", "plain"),
    ("Seats end far apart in {a}.", "seats apart", "seats close"),
    ("Each seat through the run.", "seats apart", "seats close"),
    ("Success by seat.", "plain", "one seat"),
    (
        "Moves that came after the deadline, in training and evaluations, over all seeds. "
        "{}a navigator-1 200 150 75",
        "paced",
        "plain",
    ),
    (
        "The share of a navigator's checked predictions, its teachers' included, that named the "
        "predator's move: the mean over seats and missions.",
        "predicted",
        "logged",
    ),
    ("Each predator's score, over the whole run.{}predator-0 {0.5}", "captures", "predicted"),
    ("What your code logged.", "logged", "advised", "evaluated"),
    ("The mean of the logged values, over all seats. {}loss a - 3.0", "logged", "plain"),
    ("The CSV file has {1} more panels.", "13 logged", "logged"),
    ("How games ended: missions 19-20. {}share of games, %", "plain", "curriculum"),
    ("How games ended: {missions 19-20} of the last stage.", "curriculum", "plain"),
    ("Each condition, and what it changes in its scenario. {}a 0-4 conv: ", "plain"),
    ("Every setting.", "plain", "pair"),
]
MESSAGES = [
    ("No advice was sent in {a}.", "plain", "advised", "lessons", "advice lost", "own kind"),
    ("No advice was sent in {a}.", "last fitness late", "advice late", "advice reused"),
    ("No advice arrived in {a}, where the link dropped messages.", "advice lost", "advice late"),
    ("No advice arrived in {a}", "advice delayed", "advice reused", "last fitness late", "advised"),
    ("Advice was sent in {a}, but none arrived in time.", "advice late", "advised", "plain"),
    (
        "Advice that came too late for its move was still passed on in {a}, and is not drawn.",
        "advice reused",
        "advice delayed",
    ),
    (
        "Your own kinds of message, in {a}, are counted only under Message costs if they were "
        "not declared with teaches.",
        "own kind",
        "lessons",
        "every fate",
    ),
    (
        "Each pair's share, in per cent, of the advice, values and steps that were delivered. "
        "{}rows, mean of seeds{}navigator-1 navigator-0 30.0 75.0",
        "advised",
        "advice lost",
    ),
    ("The first {12} conditions are drawn; the CSV file has them all.", "13 advised", "advised"),
    # Of 200 questions of 10 bytes, 150 are paid for. The predator's 1,000 bytes are no talk.
    (
        "Figures are means over seeds, of all that a seed played. Bytes are payload. What was lost "
        "or came too late was paid for; what a budget held back was not. {}a 2.5 1.5 75.0 10 5 25",
        "every fate",
    ),
    (
        "Totals. Lost, too late and held back are shares of the rows of talk. {}"
        "talk, bytes per episode{} 10 5 25",
        "every fate",
    ),
    ("Talk, by kind of message. {}kB, mean of seeds a ask 1.5", "every fate", "plain"),
    ("Every kind of message.", "plain", "evaluated"),
    (
        "Every kind of message, evaluations included. {}of that in evaluations, kB {}500 2 0.4",
        "evaluated",
        "plain",
    ),
    (
        "Totals leave out the messages of evaluations, unless a column says so. {}a 1.6 2.0 0",
        "evaluated",
        "plain",
    ),
    (
        "An earlier release counted training and evaluations together in {a}, so only their sum "
        "is known. {}a - 2.0 0",
        "old evaluated",
        "old",
        "evaluated",
    ),
]
TERMINAL = [
    ("a: 50.0% success over the last tenth, 5 seeds", "plain", "curriculum", "one seed", "returns"),
    ("a: 50.0% success over the last tenth, 1 seed ", "one seed", "plain"),
    ("a: {50} return over the last tenth", "returns", "plain"),
    ("success over the last tenth of the last stage", "curriculum", "plain"),
    ("a: no game ended in the last tenth", "no game ended", "no game ended in one seed"),
    ("in the {4} of 5 seeds that ended a game there", "no game ended in one seed", "plain"),
    ("evaluation: area {25.0%}, last {25.0%}", "evaluated", "plain"),
    ("advice used: {0.4} per student", "advised", "plain"),
    ("navigator-0 40.0% navigator-1 50.0% navigator-2 60.0%", "seats apart", "seats close"),
    (
        "a missed moves, and its score includes default moves: {150 of 200 by navigator-1}",
        "paced",
        "paced in time",
    ),
    (
        "An earlier release did not count missed moves, so scores may include default moves.",
        "old paced",
        "old",
        "paced",
    ),
    ("These counts include the messages of evaluations.", "old evaluated", "plain", "old"),
    ("rows in evaluations {}act 5 2,500 10,000 500", "evaluated", "plain", "old evaluated"),
    ("70 ticks and 1,200 agent-steps in 2.0 s (600 a second)", "plain", "evaluated"),
    ("The log reached its size limit, and has {50} ticks.", "log limit", "single run"),
    ("agent-steps of training", "evaluated", "plain"),
    ("warning: No code read {params.raet}.", "unread", "plain"),
    ("Incomplete ({interrupted}): these are the costs and scores so far.", "interrupted", "plain"),
    ("Messages sent, and their encoded bytes {}all 10 1,500 15,000", "every fate"),
    ("Rows between agents, and what became of them", "every fate", "plain"),
    ("The price of success: payload bytes between agents", "plain", "returns"),
    ("The price of return: {}final return", "returns", "plain"),
    ("final success final return {}a 5 50.0% 50 0 0.0 b 5 - 50", "success and returns", "pair"),
    ("a 5 50.0% 2,500 125.0 What a budget held back is not charged.", "every fate", "advised"),
    ("final success missed moves {}a 5 50.0% 150", "paced", "plain"),
    ("Round trips, in milliseconds {}observe to act 9 711.0", "old", "plain"),
    ("observe to act 9 711.0", "evaluated", "old evaluated"),
    (
        "Observe to act is left out: release 0.2.0 mistimed it in evaluations.",
        "old evaluated",
        "old",
        "evaluated",
    ),
]
SENTENCES = FIRST_SCREEN + SECTIONS + MESSAGES + TERMINAL
# test_study_sentences.py and test_claims.py cover these.
STUDY_SENTENCES = [
    VERDICT_RULE,
    "How a verdict is reached",
    "it was not measured",
    ", with its interval",
    "from start to end",
    "% of the way",
    "Not as the study has it",
    "Claims and descriptions are about the study's own settings, which other settings do not test.",
]


def render_text(paths):
    """Return the words of the report's page, of its charts' data and of its terminal output."""
    results = ResultSet(*paths)
    contents = compose_content(results)
    for item in (item for section in contents.sections for item in section.items):
        if isinstance(item, Chart):  # rendering is slow, so the chart's data replace its image
            item.caption += f" {item.to_dataframe().write_csv(separator=' ', quote_style='never')}"
    images = defaultdict(lambda: ChartImages(b"", b"<svg/>", b""))
    markup = render_page(contents, defaultdict(bytes), images).partition("</style>")[2]
    with redirect_stdout(StringIO()) as output:
        print_report(Report(Path("index.html"), contents, results))
    return html.unescape(re.sub(r"<[^>]*>", " ", markup)) + output.getvalue()


@pytest.fixture(scope="module")
def get_text(tmp_path_factory):
    @cache
    def get_text(name):
        case, directory = CASES[name], tmp_path_factory.mktemp("case")
        header = 'seeds = "0-4"\nsettings.episodes = 20\n'
        (directory / "case.toml").write_text(f"{header}conditions = [{case.conditions}]")
        study = load_study(directory / "case.toml", case.overrides, load_environments=False)
        path = directory / "results"
        if case.is_run:
            runs = [RunDirectory(path)]
            write_run(runs[0], [study.conditions["a"].scenario], case.outcomes, **case.options)
        else:
            runs = write_study(path, study, case.outcomes, **case.options).list_finished_runs()
        with redirect_stdout(StringIO()) as output, redirect_stderr(output):
            for run in runs:
                print_costs(run.path)
                if run.is_complete():
                    print_run_summary(run)
        return " ".join(f"{render_text([path])} {output.getvalue()}".split())

    return get_text


def compile_sentence(sentence, keep_values):
    """Return a pattern in which "{}" is any text, as is "{value}" unless `keep_values`."""
    parts = re.split(r"\{(.*?)\}", sentence)
    return "".join(
        re.escape(part) if index % 2 == 0 or (keep_values and part) else ".*?"
        for index, part in enumerate(parts)
    )


@pytest.mark.parametrize("row", SENTENCES, ids=lambda row: f"{row[0][:50]} | {row[1]}")
def test_sentence_is_printed_only_where_it_is_true(row, get_text):
    sentence, true_case, *false_cases = row
    assert re.search(compile_sentence(sentence, keep_values=True), get_text(true_case))
    pattern = compile_sentence(sentence.partition("{}")[0].strip(), keep_values=False)
    assert [case for case in false_cases if re.search(pattern, get_text(case))] == []


def get_source_path(definition):
    return Path(getfile(definition))


def list_phrases(path):
    """Yield each string of four or more words in a module, but docstrings and error messages."""
    tree, skipped = ast.parse(path.read_text("utf-8")), set()
    for node in ast.walk(tree):
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        builds_error = isinstance(node, ast.FunctionDef) and node.name == "describe_conflicts"
        if is_docstring or builds_error or isinstance(node, ast.Raise):
            skipped.update(ast.walk(node))
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
        if is_text and node not in skipped and len(WORD.findall(node.value)) >= 4:
            yield from node.value.strip().split("{}")


def test_every_phrase_in_the_source_has_a_row_in_the_table():
    paths = {*get_source_path(compose_content).parent.rglob("*.py")}
    paths |= {*get_source_path(ResultSet).parent.glob("*.py")}
    paths |= {*map(get_source_path, (print_run_summary, build_cost_report, build_traffic_table))}
    # Study sections have their own tests; the glossary and compare's errors describe no results.
    paths -= {*get_source_path(summarize_verdicts).parent.glob("*.py")}
    paths -= {*map(get_source_path, (Glossary, memefield.compare))}
    paths -= {*map(get_source_path, (build_log_section, LogTotals))}  # see test_log_analysis.py
    covered = " ".join([*(row[0] for row in SENTENCES), *STUDY_SENTENCES])
    covered = covered.replace("{", "").replace("}", "")
    phrases = [phrase for path in sorted(paths) for phrase in list_phrases(path)]
    assert len(phrases) > 50
    assert [phrase for phrase in phrases if phrase not in covered] == []


def test_first_episode_without_a_method_is_no_method_that_stayed_off(tmp_path):
    conditions = '{base = "conv"}, {base = "mod-p"}'
    (tmp_path / "case.toml").write_text(f"settings.episodes = 20\nconditions = [{conditions}]")
    results = ResultSet(write_study(tmp_path, load_study(tmp_path / "case.toml"), {}).path)
    for condition in results.conditions.values():  # as an earlier release accepted
        condition.settings.update({"transfer.first_episode": 99, "prediction.first_episode": 99})
    assert compose_content(results).notices == ["The run ended before a method came on, in mod-p."]


def test_compare_names_the_seats_that_have_a_count_which_others_lack(tmp_path):
    (tmp_path / "case.toml").write_text('conditions = [{base = "conv", episodes = 20}]')
    scenario = load_study(tmp_path / "case.toml").conditions["conv"].scenario
    write_run(RunDirectory(tmp_path), [scenario], {"conv": Outcome(counts={"loss": (1, None, 2)})})
    with pytest.raises(memefield.BadInput, match=r"give seat= one of navigator-0, navigator-2$"):
        memefield.compare(memefield.Results(tmp_path), measure="loss")
