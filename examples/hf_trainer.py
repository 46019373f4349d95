"""ARPO's parts inside a `transformers.Trainer`.

Run it with: python examples/hf_trainer.py [MODEL]
"""

import itertools
import sys
import tempfile

import transformers

from arpo.estimators import HSIC
from arpo.gate import policies
from arpo.perturb import Strategy, operators
from arpo.training import RobustTrainerMixin

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
NOUNS_BY_DOMAIN = [("battery", "screen", "cable", "charger"), ("plot", "cast", "script", "ending")]
ADJECTIVES_BY_LABEL = [("terrible", "dull"), ("great", "lovely")]


class RobustTrainer(RobustTrainerMixin, transformers.Trainer):
    pass


def toy_reviews(tokenizer):
    """Returns tokenised rows. Each has the number of its domain beside its label."""
    rows = []
    for domain, nouns in enumerate(NOUNS_BY_DOMAIN):
        for label, adjectives in enumerate(ADJECTIVES_BY_LABEL):
            for noun, adjective in itertools.product(nouns, adjectives):
                tokens = tokenizer(f"the {noun} was {adjective}")
                rows.append({**tokens, "labels": label, "domain": domain})
    return rows


def compute_metrics(output):
    return {"accuracy": (output.predictions.argmax(-1) == output.label_ids).mean()}


def train(name, lr=1e-4):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    data = toy_reviews(tokenizer)
    transformers.set_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        trainer = RobustTrainer(
            transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=2),
            transformers.TrainingArguments(
                folder,
                max_steps=40,
                learning_rate=lr,
                per_device_train_batch_size=16,
                remove_unused_columns=False,  # or the domain would be dropped
                save_strategy="no",
                report_to="none",
            ),
            train_dataset=data,
            processing_class=tokenizer,
            compute_metrics=compute_metrics,
            strategy=Strategy([operators.create("fgsm", strength=0.05, norm="l2")]),
            gate=policies.create("dynamic", window=5, threshold=0.1),
            domain_penalty=HSIC(unbiased=True, normalize=True),
        )
        trainer.train()
        print(trainer.evaluate(data))
    return trainer


if __name__ == "__main__":
    model_name = sys.argv[1] if len(sys.argv) > 1 else DEFAULT_MODEL
    print(train(model_name).gate.events)
