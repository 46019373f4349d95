import json
import shutil
import time
import warnings

import pytest
from typer.testing import CliRunner

from arpo.cli import _console, _tables
from arpo.cli._app import app
from arpo.cli._arguments import parsed_shares


def arpo(*arguments):
    return CliRunner().invoke(
        app, list(map(str, arguments)), env={"COLUMNS": "120"}, catch_exceptions=False
    )


def test_the_demo_searches_and_prints_its_table(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short.yaml").write_text("train: {steps: 25, lr: 1e-2}")
    result = arpo(
        "fit", "--demo", "--model", tiny_model, "--config", "short.yaml", "search.trials=2"
    )
    scores = json.loads((tmp_path / "runs/demo/metrics.json").read_text())["target"]["hotels"]
    (row,) = (line for line in result.stdout.splitlines() if line.startswith("hotels"))
    assert result.exit_code == 0
    assert all(f"{scores[key]:.3f}" in row for key in ("accuracy", "robust_accuracy"))
    assert row.split()[-1] == str(scores.get("suite_rows", scores["rows"]))
    assert "Strategy (trial" in result.stdout
    assert "Trial 2 of 2" in result.stderr


def test_evaluate_prints_json_alone_or_a_table(toy_run, toy_files):
    scores = json.loads(
        arpo("evaluate", toy_run.path, toy_files[2], "--json", "--sample", 20).stdout
    )
    assert (scores["rows"], scores["embedding_pgd"]["rows"]) == (160, 20)
    assert scores["accuracy"] == toy_run.metrics["target"]["hotels"]["accuracy"]
    by_radius = [result["accuracy"] for result in scores["embedding_pgd"]["radii"].values()]
    assert by_radius == sorted(by_radius, reverse=True)
    table = arpo("evaluate", toy_run.path, toy_files[2], "--sample", 20).stdout
    assert all(
        name in table
        for name in (*scores["attacks"], "radius 0.05", f"{scores['robust_accuracy']:.3f}")
    )


def test_a_table_is_printed_only_once_the_bar_has_gone(toy_run, toy_files, monkeypatch):
    order = []
    close = _console._Progress.close

    def close_and_record(progress):
        close(progress)
        order.append("bar")

    monkeypatch.setattr(_console._Progress, "close", close_and_record)
    for name in ("print_scores", "print_audit"):
        monkeypatch.setattr(_tables, name, lambda *_: order.append("table"))
    for command in ("evaluate", "audit"):
        order.clear()
        arpo(command, toy_run.path, toy_files[2], "--sample=0", "--rows=2")
        assert order[:2] == ["bar", "table"]


def test_piped_progress_goes_on_between_calls(monkeypatch, capsys):
    monkeypatch.setattr(_console, "_SECONDS_BETWEEN_LINES", 0.01)
    said = ""

    def wait_for(text):
        nonlocal said
        deadline = time.monotonic() + 10
        while text not in said:
            assert time.monotonic() < deadline, said
            time.sleep(0.02)
            said += capsys.readouterr().err

    with _console.session(doing="Exporting") as progress:
        wait_for("Exporting: 0:0")
        progress("Training", 0, 50)
        progress("Training", 10, 50)
        wait_for(" left")
        warnings.warn("A library will drop something.", FutureWarning, stacklevel=1)
    assert "Training: 10 of 50, 0:0" in said
    assert "library" not in said + capsys.readouterr().err


def test_the_table_of_labels_starts_with_the_weakest_and_says_what_it_leaves_out(capsys):
    def label(recall):
        rates = {"precision": None, "robust_recall": None}
        return rates | {"rows": 5, "recall": recall, "recall_interval": [0, 1]}

    classes = {"unseen": label(None)} | {f"label{n}": label(n / 20) for n in range(1, 20)}
    nothing = {"attacks": {}, "textattack": {}, "embedding_pgd": None, "probes": None}
    _tables.print_scores(nothing | {"rows": 1, "metric": "f1", "suite": "", "classes": classes})
    printed = capsys.readouterr().out
    assert "(12 of 20)" in printed
    assert "unseen" not in printed


def test_predict_gives_a_line_for_each_row_in_order(toy_run, toy_files, tmp_path):
    texts = [
        "plot cast script was great",
        "cable screen router is dull",
        "plot ending cast is lovely",
    ]
    (tmp_path / "new.txt").write_text("\n".join(texts))
    lines = [
        json.loads(line)
        for line in arpo("predict", toy_run.path, tmp_path / "new.txt").stdout.splitlines()
    ]
    assert [(line["text"], line["label"]) for line in lines] == list(
        zip(texts, ["Good", "Bad", "Good"], strict=True)
    )
    assert len(arpo("predict", toy_run.path, toy_files[0]).stdout.splitlines()) == 160


def test_inspect_shows_how_a_file_was_read_and_its_text_stays_text(tmp_path):
    (tmp_path / "a.csv").write_text("note;stars\n[bold]x[/nope] \x1b[2J;5\nfine;1\nso so;\n")
    result = arpo("inspect", tmp_path / "a.csv", "data.label=stars", "--json")
    summary = json.loads(result.stdout)
    assert (summary["rows"], summary["labels"], summary["delimiter"]) == (2, {"1": 1, "5": 1}, ";")
    assert "note: " in result.stderr
    assert r"[bold]x[/nope] \x1b[2J" in arpo("inspect", tmp_path / "a.csv").stdout


def test_list_names_the_components():
    assert "qlognehvi" in json.loads(arpo("list", "--json").stdout)["acquisitions"]
    assert "split_prefix" in arpo("list").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "--source", "absent.tsv", "--out", "run"], "Cannot read absent.tsv"),
        (["fit", "--demo", "serch.trials=2"], "Did you mean 'search.trials'"),
        (["fit", "--demo", "--model", ".", "search.trials=0"], "did not load"),
        (["evaluate", "nowhere", "a.tsv"], "not a run folder"),
        (["inspect", ".", "data.lable=x"], "Did you mean 'data.label'"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = arpo(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.splitlines()[-1].startswith("error: ")
    assert message in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("command", [command.name for command in app.registered_commands])
def test_each_commands_help_has_an_example(command):
    assert f"Example: arpo {command} " in arpo(command, "--help").stdout


def test_report_select_and_export(toy_run, tmp_path):
    run = shutil.copytree(toy_run, tmp_path / "run")
    page = (run / "report.html").read_text()
    (run / "report.html").unlink()
    assert arpo("report", run).stdout.strip() == str(run / "report.html")
    assert (run / "report.html").read_text().partition("</h1>")[2] == page.partition("</h1>")[2]
    assert "(trial 2 of 5): no perturbation" in arpo("select", run, 2).stdout
    assert arpo("export", run, "--format", "peft", "--out", tmp_path / "adapter").exit_code == 0
    assert {"adapter_config.json", "adapter_model.safetensors"} < {
        path.name for path in (tmp_path / "adapter").iterdir()
    }
    assert (
        "Did you mean 'peft'"
        in arpo("export", run, "--format", "pef", "--out", tmp_path / "b").stderr
    )


def test_a_share_may_be_of_a_label_with_an_equals_sign():
    assert parsed_shares(["a=b=0.25", ">=50K=.75"]) == {"a=b": 0.25, ">=50K": 0.75}


@pytest.mark.parametrize("name", ["predict", "evaluate"])
@pytest.mark.parametrize("shares", [["a"], ["a=5%"], ["a=nan"], ["a=2"], ["=1"], ["a=0", "a=1"]])
def test_a_bad_share_is_named_before_the_run_is_loaded(name, shares):
    result = arpo(name, "nowhere", "a.tsv", *(f"--share={share}" for share in shares))
    assert (result.exit_code, result.stderr[:14]) == (2, "error: --share")
