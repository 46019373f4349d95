"""ARPO's parts inside a `transformers.Trainer`.

python examples/hf_trainer.py [MODEL]
"""

import sys
import tempfile

import transformers

from arpo.estimators import HSIC
from arpo.gate import policies
from arpo.perturb import operators


class RobustTrainer(transformers.Trainer):
    """Hides the domain from the first token's state, and attacks the embeddings once it learns."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.penalty = HSIC(unbiased=True, normalize=True)
        self.gate = policies.create("dynamic", window=5, threshold=0.1)
        self.attack = operators.create("fgsm", strength=0.05, norm="l2")

    def compute_loss(self, model, inputs, return_outputs=False, **_):
        mask, labels = inputs["attention_mask"], inputs["labels"]

        def run(embeddings):
            return model(
                inputs_embeds=embeddings,
                attention_mask=mask,
                labels=labels,
                output_hidden_states=True,
            )

        embeddings = model.get_input_embeddings()(inputs["input_ids"])
        out = run(embeddings)
        loss = out.loss + 0.1 * self.penalty(out.hidden_states[-1][:, 0], inputs["domain"], labels)
        if model.training and (weight := self.gate.update(out.loss)):
            attacked = self.attack(embeddings, lambda moved: run(moved).loss, mask=mask)
            loss = loss + weight * run(attacked).loss
        return (loss, out) if return_outputs else loss


def train(name, lr=1e-4):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    data = [
        {**tokenizer(f"the {thing} was {word}"), "labels": label, "domain": domain}
        for domain, things in enumerate(
            [("battery", "screen", "cable", "charger"), ("plot", "cast", "script", "ending")]
        )
        for label, words in enumerate([("terrible", "dull"), ("great", "lovely")])
        for thing in things
        for word in words
    ]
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
        )
        trainer.train()
    return trainer


if __name__ == "__main__":
    print(train(*sys.argv[1:] or ["sentence-transformers/all-MiniLM-L6-v2"]).gate.events)
