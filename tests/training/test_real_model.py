"""The default backbone, downloaded from Hugging Face."""

import json

import arpo
from tests.support import DEMO


def test_the_real_model_learns_and_transfers(tmp_path):
    config = {
        "data.source": [DEMO / "hearsay/gadgets.tsv", DEMO / "hearsay/films.tsv"],
        "data.target": [DEMO / "hearsay/hotels.tsv"],
        "evaluation": {"suite_rows": 12, "attack_sources": False, "probes": False},
        "out": tmp_path / "run",
    }
    run = arpo.compose(config).fit()
    scores = run.metrics["target"]["hotels"]
    assert scores["interval"][0] > run.metrics["baseline"]["target"]["hotels"]["accuracy"] > 0.7
    assert scores["robust_accuracy"] > 0.3
    model = arpo.load(run)
    assert model.predict(["A wonderful, friendly place.", "Broke after a week. Awful."]) == [
        "positive",
        "negative",
    ]
    assert len(json.loads((run.path / "manifest.json").read_text())["backbone"]["revision"]) == 40
