"""Every method on the same rows and steps, from product and film sentences to restaurant ones.

    python -m benchmarks.methods FOLDER [NAME ...]

It prints a Markdown table, and a whole one is saved as methods.json among its runs. Each method's
rate is chosen on the source's validation rows. Both scores are of other rows, which choose nothing.
"""

import json

import arpo
from arpo.data import read_corpus
from arpo.evaluation import Predictor, clean_scores, fixed_sample
from benchmarks._measuring import NO_EXTRAS, arguments, print_row, stored
from benchmarks.logistic import logistic_regression
from tests.support import SHARED

SOURCES = ("amazon_cells", "imdb")
TARGET = "yelp"
STEPS = 80
USUAL = NO_EXTRAS | {
    "model.name": "sentence-transformers/all-MiniLM-L6-v2",
    "data.max_length": 48,
    "model.respell": False,  # only clean rows are scored
    "head.calibrate": False,  # which changes no answer
}
PROMPT = {"model.prefix_length": 8}
PROMPT_RATES = (0.01, 0.03)
# By `method`: its title, its settings, and the rates that it chooses from.
METHODS = {
    "head": ("Logistic regression", {}, (0,)),
    "arpo": ("Our default", {}, (1.5e-3, 4.5e-3)),
    "prompt": ("Prompt tuning", PROMPT, PROMPT_RATES),
    "full": ("Full tuning", {}, (5e-5, 1.5e-4)),
    "attempt": ("ATTEMPT", PROMPT, PROMPT_RATES),
    "xprompt": ("XPrompt", PROMPT, PROMPT_RATES),
    "infoprompt": ("InfoPrompt", PROMPT, PROMPT_RATES),
    "udapter": ("UDApter", {}, (1e-3, 3e-3)),
    "dadee": ("DAdEE", {}, (5e-5, 1.5e-4)),
    "adapter": ("Adapters", {}, (1e-3, 3e-3)),
    "bitfit": ("BitFit", {}, (3e-3, 9e-3)),
    "deep_prompt": ("Deep prompt", PROMPT, PROMPT_RATES),
    "spot": ("SPoT", PROMPT, PROMPT_RATES),
}
# The first phase's share of the steps. Most go to the phase that fits the final model to labels.
FIRST_PHASE = {"spot": 0.3, "attempt": 0.3, "xprompt": 0.5, "udapter": 0.3, "dadee": 0.7}


def _file(domain):
    return SHARED / f"uci_sentences/{domain}_labelled.txt"


def read_data():
    """The `data` keys of every run, and the test rows of the source and of the new domain."""
    source = read_corpus([_file(name) for name in SOURCES], validation=0.2)
    target = read_corpus([_file(TARGET)], validation=0.5)
    by_domain = {
        domain: [{"text": r.text, "label": r.label} for r in source.train if r.domain == domain]
        for domain in source.domains
    }
    keys = {"data.source": by_domain, "data.unlabelled": [{"text": r.text} for r in target.train]}
    return keys, {"source": source.validation, "new_domain": target.validation}


def fitted(args, data, method, rate):
    def fit(name, settings):
        out = args.folder / f"{name} at {rate:g}"
        return arpo.compose(usual | settings | {"out": out})

    usual = USUAL | data | METHODS[method][1] | {"method": method, "seed": args.seed}
    if method == "head":
        return fit(method, {})
    steps = max(4, round(args.scale * STEPS))
    first = round(steps * FIRST_PHASE.get(method, 0))
    usual |= {"train.lr": rate, "train.steps": steps - first}
    if method == "spot":  # its source task is the first domain, so it gets no more data
        one = {"data.source": next(iter(data["data.source"].values())), "train.steps": first}
        return fit(method, {"transfer.run": fit("spot source", one).fit().path})
    return fit(method, {"rival.steps": first} if first else {})


def trained_weights(model):
    """Those of an earlier phase count if the model keeps them, and pruned ones do not."""
    count = sum(weight.numel() for weight in model.trained_parameters().values())
    for name, buffer in model.tuning.named_buffers():
        if name == "mask":
            count -= int((buffer == 0).sum())
        elif name in ("sources", "domain_down", "domain_up"):
            count += buffer.numel()
    return count


def measured(args, data, tests, method):
    def trial(rate):
        job = fitted(args, data, method, rate)
        run = job.fit()
        corpus = job.corpus
        predictor = Predictor.of(arpo.load(run).model, "main")
        if method == "head":
            logistic_regression(predictor, corpus.train, by_domain=True)
        return clean_scores(predictor, corpus.validation)["accuracy"], run, predictor

    def measure():
        trials = {rate: trial(rate) for rate in METHODS[method][2]}
        rate = max(trials, key=lambda tried: trials[tried][0])
        _, run, predictor = trials[rate]
        features = predictor.model.backbone.config.hidden_size
        return {
            **{k: clean_scores(predictor, fixed_sample(v, args.rows)) for k, v in tests.items()},
            "weights": features + 1 if method == "head" else trained_weights(predictor.model),
            "rate": rate,
            "validation": {f"{tried:g}": score for tried, (score, *_) in trials.items()},
            "kept": run.metrics["kept"],
            "stages": run.metrics["stages"]["main"],
        }

    return stored(args.folder / f"{method}.json", measure)


def _cell(scores):
    low, high = scores["interval"]
    return f"{100 * scores['accuracy']:.1f} ({100 * low:.0f} to {100 * high:.0f})"


def main():
    args = arguments(__doc__, METHODS)
    data, tests = read_data()
    results = {}
    print_row("Method", "Source", "New domain", "Trained weights", "Rate", header=True)
    for method in args.names:
        result = measured(args, data, tests, method)
        results[method] = result
        scores = [_cell(result[name]) for name in tests]
        print_row(METHODS[method][0], *scores, f"{result['weights']:,}", result["rate"] or "")
    if results.keys() == METHODS.keys():
        (args.folder / "methods.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
