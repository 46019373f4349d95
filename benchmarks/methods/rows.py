"""What is compared: each method's keys of `arpo fit`, and the rates that it chooses from."""

from typing import NamedTuple

SETTINGS = ("products_to_films", "questions", "emotions")
RATE_SETTING = "questions"  # its training rows choose the rates
SEEDS = (0, 1, 2)
STEPS = 80
PROMPT_RATES = (0.01, 0.03, 0.1)

# Every method gets these.
COMMON = {
    "model.name": "sentence-transformers/all-MiniLM-L6-v2",
    "data.max_length": 40,
    "train.batch_size": 16,
    "train.steps": STEPS,
}


class Method(NamedTuple):
    keys: dict
    rates: tuple[float, ...] = ()  # with none, it keeps its default
    needs_unlabelled: bool = False


def _rival(name, first_phase=0.0):
    """The keys of a method that keeps its last step, as in its paper.

    `first_phase` is a share of the steps. Most go to the phase that fits the model to the labels.
    """
    keys = {"method": name, "train.keep_best": False}
    if first_phase:
        first_steps = round(first_phase * STEPS)
        keys["rival.steps"] = first_steps
        keys["train.steps"] = STEPS - first_steps
    return keys


_PROMPT = {"model.prefix_length": 8}
_PAPER = _rival("paper") | _PROMPT
# It starts and ends as the rivals do.
_PAPER |= {
    "head.closed_form": True,
    "head.calibrate": True,
    "train.head_lr_factor": None,
    "data.both_ends": True,
}
# The sum is the paper's main text. Its appendix's PCGrad takes a backward pass for each term.
_PAPER |= {"train.balance": "sum"}
_SHORT_SEARCH = {
    "search.trials": 5,
    "search.initial": 4,
    "search.fidelity": 0.15,
    "search.finalists": 1,
    "search.prefer": {"accuracy": 1, "robustness": 1},
}

PAPER = "ARPO, as in the paper"
METHODS = {
    "Head alone": Method({"method": "head", "train.steps": 0}),
    "Prompt tuning": Method(_rival("prompt") | _PROMPT, PROMPT_RATES),
    "DePT": Method(_rival("dept") | _PROMPT, PROMPT_RATES),
    "ATTEMPT": Method(_rival("attempt", 0.3) | _PROMPT, PROMPT_RATES),
    "XPrompt": Method(_rival("xprompt", 0.5) | _PROMPT, PROMPT_RATES),
    "InfoPrompt": Method(_rival("infoprompt") | _PROMPT, PROMPT_RATES),
    "UDApter": Method(_rival("udapter", 0.3), (1e-3, 3e-3, 1e-2), needs_unlabelled=True),
    "DAdEE": Method(_rival("dadee", 0.7), (5e-5, 1.5e-4, 5e-4), needs_unlabelled=True),
    PAPER: Method(_PAPER | _SHORT_SEARCH, PROMPT_RATES),
    "Our default": Method({}),
}

# The paper's Table 4. It needs a setting with two source domains.
ABLATED_SETTING = "products_to_films"
_TERMS = {
    "No information bottleneck": {"loss.invariant": 0.0, "loss.specific": 0.0},
    "No orthogonality": {"loss.orthogonality": 0.0},
    "No contrastive term": {"loss.contrastive": 0.0, "loss.spectral": 0.0},
    "No conditional term": {"loss.conditional": 0.0},
    "No attack": {"strategy.operators.fgsm": 0.0, "loss.pair": 0.0},
}
WHOLE = "Every term"
ABLATIONS = {
    WHOLE: {},
    **_TERMS,
    "None of them": {key: value for keys in _TERMS.values() for key, value in keys.items()},
}
# Without a search to set it, the dynamic gate might never open, and leave no attack to take away.
UNSEARCHED = {"search.trials": 0, "gate.name": "warmup", "gate.options": {"warmup": STEPS // 2}}
