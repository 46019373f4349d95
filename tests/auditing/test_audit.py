import json
from unittest import mock

import numpy as np
import pandas as pd
import peft
import pytest
import sklearn.metrics
import torch
import transformers
from rapidfuzz.distance import Levenshtein
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import arpo
from arpo.errors import ArpoError, ArpoWarning, ConfigError, DataError, InputError
from arpo.evaluation import fit_temperature
from arpo.types import Example
from tests.cli.test_commands import arpo as command

LABELS = ["Bad", "Good"]


@pytest.fixture(scope="module")
def table(toy_files):
    parts = [
        pd.read_csv(p, sep="\t", names=["text", "label"]).assign(domain=p.stem) for p in toy_files
    ]
    return pd.concat([part[:24] for part in parts[:2]])


@pytest.fixture(scope="module")
def file(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("audit") / "rows.csv"
    table.to_csv(path, index=False)
    return path


def keyword(texts):
    """Misses "lovely", so a quarter of the rows are wrong."""
    return [[0.2, 0.8] if "great" in text.split() else [0.7, 0.3] for text in texts]


def stock(make_model, family, names=LABELS):
    torch.manual_seed(0)
    return transformers.AutoModelForSequenceClassification.from_pretrained(
        make_model(family), id2label=dict(enumerate(names))
    )


def answers(network, folder, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    logits = [network(**tokenizer(text, return_tensors="pt")).logits for text in texts]
    return torch.cat(logits).argmax(-1).tolist()


def confusion(truth, said):
    counts = pd.Series(list(zip(truth, said, strict=True))).value_counts().sort_index()
    return [[*pair, rows] for pair, rows in counts.items()]


def test_a_functions_figures_are_scikit_learns_and_no_text_is_asked_twice(table, file, tmp_path):
    asked = []

    def noted(texts):
        asked.append(texts)
        return keyword(texts)

    scores = arpo.audit(
        noted, file, ["data.domain=domain"], labels=LABELS, report=tmp_path / "a.html"
    )
    said = [LABELS[np.argmax(probabilities)] for probabilities in keyword(table.text)]
    want = sklearn.metrics.classification_report(table.label, said, output_dict=True)
    assert scores["accuracy"] == want["accuracy"] > scores["robust_accuracy"]
    assert list(scores["classes"]) == LABELS
    for label, figures in scores["classes"].items():
        assert [figures[key] for key in ("precision", "recall", "rows")] == pytest.approx(
            [want[label][key] for key in ("precision", "recall", "support")]
        )
    assert scores["confusion"] == confusion(table.label, said)
    is_right = table.label == said
    assert scores["domains"]["films"]["accuracy"] == is_right[table.domain == "films"].mean()
    assert {mistake["text"].split()[-1] for mistake in scores["mistakes"]} == {"lovely"}
    gaps = []
    for label, confidence in zip(LABELS, (0.7, 0.8), strict=True):
        predicted = table[np.equal(said, label)]
        gaps.append(abs((predicted.label == label).sum() - confidence * len(predicted)))
    assert scores["calibration"]["error"] == pytest.approx(sum(gaps) / len(table), abs=1e-3)
    every = [text for batch in asked[1:] for text in batch]
    assert len(set(every)) == len(every) > 10 * len(asked)
    assert (scores["embedding_pgd"], scores["probes"]) == (None, None)
    assert "The weakest label is Good" in (tmp_path / "a.html").read_text()


def test_the_typo_search_turns_just_the_rows_that_can_be_turned(table, file):
    search = arpo.audit(keyword, file, labels=LABELS)["typo_search"]
    assert search["accuracy"] == (table.label == "Bad").mean()
    distances = [Levenshtein.distance(flip["text"], flip["attacked"]) for flip in search["flipped"]]
    assert distances == [1] * 5


@pytest.mark.parametrize("head", [LogisticRegression(), LinearSVC()])
def test_a_scikit_learn_pipeline(table, head):
    pipeline = make_pipeline(CountVectorizer(), head).fit(table.text[::3], table.label[::3])
    scores = arpo.audit(pipeline, table, sample=0)
    assert scores["accuracy"] == pipeline.score(table.text, table.label)
    assert bool(scores["calibration"]) == hasattr(head, "predict_proba")


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_hugging_face_object_is_scored_as_it_is_and_left_as_it_was(
    make_model, table, file, family
):
    network = stock(make_model, family).train()
    scores = arpo.audit(network, file, ["data.domain=domain"], sample=4, suite="text-v1")
    assert network.training
    assert all(weight.grad is None for weight in network.parameters())
    said = [LABELS[index] for index in answers(network.eval(), make_model(family), table.text)]
    assert scores["confusion"] == confusion(table.label, said)
    assert scores["embedding_pgd"]["rows"] == 4
    assert "domain" in scores["probes"]


def test_an_adapters_folder_with_three_labels_merged_into_two(make_model, table, file, tmp_path):
    config = peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)
    adapted = peft.get_peft_model(stock(make_model, "bert", "abc"), config).eval()
    adapted.save_pretrained(tmp_path)
    with pytest.raises(DataError, match="--label LABEL_0=Bad --label LABEL_1=Good"):
        arpo.audit(tmp_path, file)
    scores = arpo.audit(tmp_path, file, labels=["Bad", "Good", "Good"], sample=0, suite="text-v1")
    tokenizer = transformers.AutoTokenizer.from_pretrained(make_model("bert"))
    inputs = tokenizer(list(table.text), padding=True, return_tensors="pt")
    chances = adapted(**inputs).logits.softmax(-1)
    assert scores["confusion"] == confusion(table.label, np.where(chances[:, 0] > 0.5, *LABELS))


def test_an_adapter_with_no_head_loads_its_base_at_its_revision(make_model, tmp_path, monkeypatch):
    auto_class = transformers.AutoModelForSequenceClassification
    stock(make_model, "bert").save_pretrained(tmp_path / "base")
    transformers.AutoTokenizer.from_pretrained(make_model("bert")).save_pretrained(
        tmp_path / "base"
    )
    base = auto_class.from_pretrained(tmp_path / "base")
    peft.get_peft_model(base, peft.LoraConfig(), revision="v1").save_pretrained(tmp_path / "lora")
    load = mock.Mock(wraps=auto_class.from_pretrained)
    monkeypatch.setattr(auto_class, "from_pretrained", load)
    with pytest.warns(ArpoWarning, match="holds no head"):
        arpo.audit(tmp_path / "lora", [("great", "Good"), ("dull", "Bad")], sample=0)
    assert load.call_args.kwargs["revision"] == "v1"


def test_a_run_has_the_keys_and_scores_of_evaluate(toy_run, file):
    audited = arpo.audit(toy_run, file, sample=4, suite="text-v1")
    evaluated = arpo.load(toy_run).evaluate(file, sample=4)
    assert audited.pop("calibration").items() >= evaluated.pop("calibration").items()
    assert audited.items() >= evaluated.items()


def test_the_command_maps_labels_and_sets_its_status(make_model, file, tmp_path):
    stock(make_model, "bert", ["no", "yes"]).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(make_model("bert")).save_pretrained(tmp_path)
    arguments = ["audit", tmp_path, file, "--sample=0", "--rows=8"]
    assert "--label no=Bad --label yes=Good" in command(*arguments).stderr
    arguments += ["--label=no=Bad", "--label=yes=Good"]
    passed = command(*arguments, "--json", "--fail-under=0")
    failed = command(*arguments, "--json", "--fail-under=accuracy=1")
    assert (passed.exit_code, failed.exit_code, json.loads(failed.stdout)["rows"]) == (0, 1, 8)
    assert "failed: accuracy is" in failed.stderr
    assert command(*arguments, "--fail-under=80").exit_code == 2
    assert "By label" in command(*arguments).stdout


def test_an_export_is_scored_at_its_thresholds_and_says_what_it_lacks(make_model, table, tmp_path):
    network = stock(make_model, "bert")
    network.config.problem_type = "multi_label_classification"
    network.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(make_model("bert")).save_pretrained(tmp_path)
    usage = {"base_model": "bert", "thresholds": [0.001, 0.999], "respelling": "It has one."}
    (tmp_path / "usage.json").write_text(json.dumps(usage))
    rows = [{"text": text, "label": LABELS} for text in table.text[:4]]
    with pytest.warns(ArpoWarning, match="without the respelling of its run"):
        classes = arpo.audit(tmp_path, rows, sample=0, suite="text-v1")["classes"]
    assert [classes[label]["recall"] for label in LABELS] == [1, 0]
    (tmp_path / "usage.json").write_text(json.dumps(usage | {"format": "onnx"}))
    with pytest.raises(ConfigError, match=r"is an ONNX graph.*Audit its run"):
        arpo.audit(tmp_path, rows)


def test_a_multi_label_estimator_is_scored_at_its_thresholds(tiny_model, table):
    lists = [[label, domain] for label, domain in zip(table.label, table.domain, strict=True)]
    classifier = arpo.TextClassifier(tiny_model, method="head").fit(table.text, lists)
    task = classifier.model_.predictor.task
    task.thresholds = [1e-9 if label == "Good" else 1 - 1e-9 for label in task.labels]
    rows = [{"text": text, "label": labels} for text, labels in zip(table.text, lists, strict=True)]
    classes = arpo.audit(classifier, rows, sample=0, suite="text-v1")["classes"]
    predicted = {label: figures["predicted"] for label, figures in classes.items()}
    assert predicted == {"Good": 48, "Bad": 0, "films": 0, "gadgets": 0}


def test_a_bound_method_of_a_run_is_audited_as_the_run(toy_run, file):
    model = arpo.load(toy_run)
    options = {"sample": 2, "rows": 6, "suite": "text-v1"}
    assert arpo.audit(model.predict_proba, file, **options) == arpo.audit(model, file, **options)


def test_a_folder_as_the_report_is_refused_before_any_query(file, tmp_path):
    with pytest.raises(ArpoError, match="is a folder"):
        arpo.audit(pytest.fail, file, report=tmp_path)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (lambda texts: [[2.0, -1.0]] * len(texts), InputError, "apply a softmax"),
        (lambda texts: [[0.5, 0.5]], InputError, "must give 48 x 2|must give 4. x 2"),
        (lambda texts: ["Good"] * len(texts), InputError, "must give numbers"),
        (lambda texts: [[float("nan"), 0.5]] * len(texts), InputError, "probabilities"),
        ("model.joblib", InputError, "is a pickle"),
        (3, InputError, "no classifier"),
    ],
)
def test_what_is_no_classifier_is_named(file, model, error, message):
    with pytest.raises(error, match=message):
        arpo.audit(model, file, labels=LABELS)


def test_a_checkpoint_with_no_head_is_refused_and_a_guess_at_the_columns_is_told(tiny_model, file):
    with pytest.raises(ConfigError, match="no trained classification head"):
        arpo.audit(tiny_model, file)
    with pytest.warns(ArpoWarning, match=r"columns to be \['Bad', 'Good'\]"):
        arpo.audit(keyword, file, sample=0)


def test_the_guess_at_the_columns_does_not_follow_the_order_of_the_files():
    data = {"first": [("great", "Good")] * 2, "second": [("dull", "Bad"), ("great", "Good")]}
    with pytest.warns(ArpoWarning, match=r"columns to be \['Bad', 'Good'\]"):
        assert arpo.audit(keyword, data, sample=0)["accuracy"] == 1


def test_the_temperature_undoes_overconfidence():
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(5000, 3, generator=generator)
    targets = torch.multinomial(logits.softmax(-1), 1, generator=generator)[:, 0]
    assert fit_temperature(3 * logits, targets) == pytest.approx(3, rel=0.08)


@pytest.mark.filterwarnings("ignore:Took the model's columns")
@pytest.mark.parametrize(
    "names",
    [("ham", "Spam", "eggs"), (10, 2, 7), (0.5, 10.0, 2.0), ("10", "2", "other"), ("b", "_", "C")],
)
def test_unnamed_columns_are_in_scikit_learns_order(names):
    texts = ["great plot", "dull cast", "cold pool"] * 4
    labels = list(names) * 4
    # scikit-learn refuses fractions as classes, but sorts them all the same.
    targets = np.unique(labels, return_inverse=True)[1]
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, targets)
    rows = pd.DataFrame({"text": texts, "label": labels})
    scores = arpo.audit(
        lambda texts: pipeline.predict_proba(texts), rows, sample=0, suite="text-v1"
    )
    assert scores["accuracy"] == 1


@pytest.mark.filterwarnings("error:Took the model's columns")
def test_a_bound_method_has_its_objects_classes():
    texts = ["great plot", "dull cast", "cold pool"] * 4
    labels = ["ham", "Spam", "eggs"] * 4
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, labels)
    rows = [row for row in zip(texts, labels, strict=True) if row[1] != "eggs"]
    assert arpo.audit(pipeline.predict_proba, rows, sample=0, suite="text-v1")["accuracy"] == 1


@pytest.mark.parametrize("kind", ["run", "run with labels", "hugging face"])
def test_cut_and_unreadable_rows_are_counted_once(kind, toy_run, make_model, tmp_path):
    model = stock(make_model, "bert") if kind == "hugging face" else toy_run
    labels = LABELS if kind == "run with labels" else None
    rows = [Example(text, "Bad") for text in ("the plot " * 100, "😀", "the cast", "the bed")]
    page = tmp_path / "audit.html"
    with pytest.warns(ArpoWarning) as caught:
        scores = arpo.audit(model, rows, labels=labels, sample=0, suite="text-v1", report=page)
    notices = [
        str(warning.message)[:19] for warning in caught if " rows are " in str(warning.message)
    ]
    assert notices == ["1 of 4 rows are cut", "1 of 4 rows are unr"]
    assert scores["cut_rows"] == scores["unreadable_rows"] == 1
    assert scores["unreadable_texts"] == ["😀"]
    assert "1 of the 4 rows were cut" in page.read_text()
    assert "😀&#39;. Their" in page.read_text()
