"""What goes into a paper: the table, the figures and the protocol, compiled by a real LaTeX."""

import itertools
import re
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.text import Text
from scipy import stats

from hrleval.analysis.canvas import Chart, Palette, styled
from hrleval.analysis.report import latex
from hrleval.analysis.report.building import build_report
from hrleval.analysis.report.panels.results import ResultsPanel
from hrleval.analysis.report.protocol import protocol
from hrleval.analysis.statistics.comparisons import compare
from hrleval.analysis.study.selection import with_display_names, with_outside_data
from hrleval.analysis.study.settings import ReportSettings
from hrleval.analysis.study.wording import Wording
from hrleval.analysis.tables import Table
from hrleval.errors import UserError
from hrleval.evaluation.intervals import Estimate
from tests.analysis.synthetic import drawn_by, run, save, study_of, with_manifest

SPREAD = np.array([-2.0, -1, 0, 1, 2])
LEADS = {"Ant": 30, "Hopper": 3, "Swimmer": 1}
"""By how much `sac` leads `ppo`, whose runs score 50 and `SPREAD` more."""
ODD = r"[a]_b \input{x} 5% #1 R&D ~^ <|> --x λ é *"


def trained(steps=(1000,)):
    return [
        run(
            [(50 + SPREAD[seed] + lead * (method == "sac")) * step / 1000] * 4
            + SPREAD[[0, 1, 3, 4]],
            env=env,
            method=method,
            train_seed=seed,
            train_step=step,
            checkpoint=f"{method}/{env}/{seed}/{step}.zip",
        )
        for method, (env, lead) in itertools.product(["ppo", "sac"], LEADS.items())
        for seed, step in itertools.product(range(5), steps)
    ]


def results_table(runs, **settings):
    study = with_display_names(with_outside_data(study_of(runs, **settings)))
    return drawn_by(ResultsPanel(), study)["results"]


def bold_names(table):
    return [sorted(name for i, name in table.bold if i == row) for row in range(len(table.rows))]


def compiled(folder, source):
    """The text of the PDF that pdfLaTeX makes of a file, which must fit within its margins."""
    if not all(map(shutil.which, ["pdflatex", "pdftotext"])):
        pytest.skip("pdflatex or pdftotext is not on PATH")
    flags = ["-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "-jobname=paper"]
    tex = subprocess.run(["pdflatex", *flags, source], cwd=folder, capture_output=True, timeout=120)
    log = tex.stdout.decode(errors="replace")
    assert tex.returncode == 0, log[-2000:]
    assert not re.findall(r"Overfull.*|Float too large.*", log)
    reader = ["pdftotext", "-raw", "paper.pdf", "-"]
    return subprocess.run(reader, cwd=folder, capture_output=True, check=True).stdout.decode()


def test_one_command_gives_a_table_and_figures_that_compile_in_two_columns(cli, tmp_path):
    save(trained(steps=(500, 1000)), tmp_path / "runs")
    names = "report.names.sac=SAC report.names.ppo=PPO report.names.Ant=Ant-v5"
    code, out, _ = cli(f"command=report runs=runs output=. report.style=paper {names}")
    assert code == 0
    assert re.search(r"Verdicts.*\nSAC is better than PPO across 3 tasks", out)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "across 3 tasks" in re.findall(r'class="claim">([^<]*)', page)[0]

    text = compiled(tmp_path, "report/paper/preview")
    half = stats.t.ppf(0.975, 4) * (2.5 / 5 + 10 / 3 / 4) ** 0.5  # The runs, and their episodes.
    assert re.search(r"Environment SAC PPO\s+Ant-v5 80.0 \[(\S+), \S+\] 50.0", text)
    assert 80 - half < float(re.search(r"Ant-v5 80.0 \[(\S+),", text)[1]) < 78
    captions = re.findall(r"Figure \d: (\w+ \w+)", text)
    assert {"Scores across", "Performance profiles", "Probability of", "IQM across"} < {*captions}
    assert "training steps" in text
    assert "train_step" not in text
    for figure in (tmp_path / "report" / "figures").glob("*.pdf"):
        content = figure.read_bytes()
        assert b"/FontFile2" in content
        assert b"/Type3" not in content
        assert re.search(rb"/MediaBox \[ 0 0 (234|486) ", content)  # 3.25 or 6.75 inches.

    assert cli("command=report runs=runs output=. report.filter.env=Ant")[0] == 0
    assert not list((tmp_path / "report" / "paper").iterdir())


@pytest.mark.parametrize("baseline", [None, "ppo"])
def test_bold_is_for_the_best_and_for_those_not_told_apart_from_it(baseline):
    table = results_table(trained(), baseline=baseline)
    assert [row["Environment"] for row in table.rows] == [*LEADS, "IQM (normalised)"]
    assert bold_names(table) == [["sac"], ["ppo", "sac"], ["ppo", "sac"], ["sac"]]
    assert table.note.count("two-way t over 5 training runs") == 1
    lowest = results_table(trained(), baseline=baseline, higher_is_better=False)
    assert bold_names(lowest) == [["ppo"], ["ppo", "sac"], ["ppo", "sac"], ["ppo"]]


def test_a_baseline_does_not_keep_the_best_from_being_told_apart_from_the_others():
    noise = np.random.default_rng(0).normal(size=(3, 20))
    runs = [run(10 * i + noise[i], agent=name) for i, name in enumerate("abc")]
    assert bold_names(results_table(runs, baseline="a", style="paper", fail_if="worse")) == [["c"]]


def test_a_published_figure_is_never_bold(tmp_path):
    (tmp_path / "old.csv").write_text("env,TD3\nAnt,900\nHopper,1\nSwimmer,50\n")
    table = results_table(trained(), scores=tmp_path / "old.csv")
    assert table.rows[0]["TD3 (old)"].value == 900
    assert {name for _, name in table.bold} == {"ppo", "sac"}


@pytest.mark.parametrize("width", ["auto", "column", 5.5])
def test_a_large_table_with_odd_names_fits_and_its_text_stays_text(tmp_path, width):
    methods = [ODD, *(f"method {i}" for i in range(8))]
    cell = Estimate(-1234.5, -1300.0, -1169.0, 5, "Student t")
    rows = [{"Environment": f"[game {i}]"} | dict.fromkeys(methods, cell) for i in range(57)]
    table = Table(ODD, rows, ["Environment"], ODD, bold={(56, "method 7")}, totals=1)
    source = latex.table_float(table, "results", width)
    (tmp_path / "table.tex").write_text(source + latex.paragraph(ODD), "utf-8")
    (tmp_path / "main.tex").write_text(latex.preview("Title", ["table"], width), "utf-8")
    text = compiled(tmp_path, "main").replace("\N{MINUS SIGN}", "-")
    assert text.count("-1234 [-1300, -1169]") == 57 * 9
    assert all(part in text for part in ("\\input{x}", "5% #1 R&D", "<|>", "--x λ", "[game 56]"))
    assert source.count(r"\textbf") == 1


@pytest.mark.parametrize(("width", "inches"), [("column", 3.25), ("page", 6.75), (5.5, 5.5)])
def test_figures_have_their_printed_width_and_legible_text_in_words(width, inches):
    runs = [
        with_manifest(
            run(skill - 9 * std + SPREAD, agent=agent, noise=std),
            names={"agent": agent, "env": "Hopper", "perturbation": "action_noise"},
        )
        for (agent, skill), std in itertools.product({"a": 9, "b": 7}.items(), [0, 0.1, 0.3])
    ]
    settings = ReportSettings(style="paper", width=width, names={"return": "episode return"})
    exhibits = build_report(runs, settings).exhibits
    figures = [one.exhibit.figure for one in exhibits.values() if isinstance(one.exhibit, Chart)]
    assert {figure.get_figwidth() for figure in figures} == {inches}
    assert min(text.get_fontsize() for f in figures for text in f.findobj(Text)) >= 7
    [axes] = exhibits["robustness_chart"].exhibit.figure.axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("action noise (std)", "episode return")
    assert exhibits["results"].exhibit.rows[1]["Condition"] == "action noise 0.1"


def test_long_names_push_nothing_out_of_a_figure():
    names = {"ppo": "learning_rate=0.001 clip=0.2", "sac": "learning_rate=0.004 clip=0.2"}
    report = build_report(trained(steps=(500, 1000)), ReportSettings(style="paper", names=names))
    for one in report.exhibits.values():
        if isinstance(one.exhibit, Chart):
            drawn, page = one.exhibit.figure.get_tightbbox(), one.exhibit.figure.bbox_inches
            assert page.padded(0.02).count_contains(drawn.corners()) == 4, one.name


def test_lines_differ_without_their_colour():
    with styled("column"):
        looks = list(map(Palette("abcdefgh").line, "abcdefgh"))
    greys = sorted(np.dot(to_rgb(look["color"]), [0.299, 0.587, 0.114]) for look in looks[:4])
    assert np.diff(greys).min() > 0.18
    assert (
        len({look["linestyle"] for look in looks}) == len({look["marker"] for look in looks}) == 8
    )


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("perturbation.p", "observation dropout (probability)"),
        ("also.a.scale.mass.torso", "torso mass (multiple of nominal)"),
        ("also.a.set.force_mag", "force mag"),
        ("env.hurdle_height", "hurdle height"),
    ],
)
def test_settings_are_said_in_words(key, words):
    assert Wording().setting(key, {"perturbation": "obs_dropout", "also.a": "dynamics"}) == words


def test_names_replace_values_once_and_leave_the_baseline_its_own_name():
    runs = [run(SPREAD + i, checkpoint=f"runs/{name}.zip") for i, name in enumerate("ab")]
    names = {"a": {"zip": "b.zip"}, "b.zip": "Ours", "Hopper": "Hop", "typo": 3}
    report = build_report(runs, ReportSettings(names=names, baseline="runs/b.zip"))
    assert report.verdicts.every[0].names == ("b.zip", "Hop", "Ours")
    assert "report.names has names for nothing in this report: typo." in report.notes
    with pytest.raises(UserError, match="would both be called 'x'"):
        build_report(runs, ReportSettings(names={"a.zip": "x", "b.zip": "x"}))


@pytest.mark.parametrize(
    "given", [{"width": "page"}, {"style": "paper", "width": 0}, {"names": {"a": " "}}]
)
def test_settings_that_cannot_be_meant_are_refused(given):
    with pytest.raises(ValueError, match=r"width|empty"):
        ReportSettings(**given)


def test_the_protocol_states_what_the_runs_record():
    def recorded(result):
        config = result.manifest.config
        agent = config["agent"] | {"deterministic": config["method"] == "ppo"}
        config = config | {"agent": agent, "seed": 7, "max_steps": 200}
        return with_manifest(result, config=config, versions={"gymnasium": "1.2.3"})

    runs = list(map(recorded, trained(steps=(500, 1000))))
    study = with_display_names(study_of(runs, names={"ppo": "PPO", "sac": "SAC"}))
    said = protocol(study, compare(study))
    for fact in [
        "SAC and PPO on Ant, Hopper and Swimmer",
        "5 training runs (training seeds 0, 1, 2, 3 and 4)",
        "last checkpoint, after 1,000 training steps",
        "4 episodes, drawn from evaluation seed 7",
        "all played the same episodes",
        "at most 200 steps",
        "sampled for SAC; deterministic for PPO",
        "two-way t over 5 training runs",
        "2,000 stratified bootstrap resamples",
        "Gymnasium 1.2.3",
    ]:
        assert fact in said


def test_the_protocol_admits_what_is_unknown_or_uneven():
    runs = [
        run([1, 2, np.nan], agent="a", noise=0.1),
        run([1, 3], agent="b", seeds=[8, 9], noise=0.1),
    ]
    study = study_of(runs)
    said = protocol(study, compare(study))
    for fact in [
        "not recorded",
        "not all played",
        "1 episode ended in an error",
        "noise (std) 0.1",
    ]:
        assert fact in said
