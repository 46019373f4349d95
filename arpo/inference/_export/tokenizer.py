"""The tokenizer of an export, which adds the run's template by itself where it can."""

import copy
from collections.abc import Sequence
from typing import Any

from arpo.inference._export.subject import SECOND_TEXT, Subject
from arpo.types import Example


def padding_token_id(subject: Subject) -> int:
    """Returns the id of the backbone's padding token, or else of another special token.

    A causal classifier reads the last token that is not its config's padding. So the config's comes
    first, and one that ends the run's sequences will not do.
    """
    backbone = subject.model.backbone
    tokenizer = backbone.tokenizer
    if backbone.family != "causal" and tokenizer.pad_token_id is not None:
        return tokenizer.pad_token_id
    special = [token for token in tokenizer.all_special_ids if token != tokenizer.unk_token_id]
    preferred = [getattr(backbone.config, "pad_token_id", None), tokenizer.pad_token_id]
    # GPT-2 has one token for the end and for the unknown.
    candidates = [token for token in preferred if token in special]
    candidates += [tokenizer.eos_token_id, *special]
    endings = {int(sample.ids[0, -1]) for sample in subject.probes.one_by_one()}
    usable = (token for token in candidates if token is not None and token not in endings)
    return next(usable, 0)


def plain_tokenizer(subject: Subject, padding_side: str = "right") -> Any:
    """Returns a copy of the backbone's tokenizer, set to cut and to pad as the export needs."""
    tokenizer = copy.deepcopy(subject.model.backbone.tokenizer)
    settings = _settings(subject, padding_side, prompt_length=0)
    for name, value in settings.items():
        setattr(tokenizer, name, value)
    tokenizer.init_kwargs.update(settings)  # only these are saved
    return tokenizer


def templated_tokenizer(
    subject: Subject, padding_side: str = "right", prompt_tokens: Sequence[str] = ()
) -> Any:
    """Returns a tokenizer that adds the prompt's tokens and the template.

    It returns None if that tokenizer would not give exactly the run's tokens.
    """
    import transformers

    stock = with_tokens(subject.model.backbone.tokenizer, prompt_tokens)
    prompt_ids = stock.convert_tokens_to_ids(list(prompt_tokens))
    stock.backend_tokenizer.post_processor = _post_processor(subject, stock, prompt_ids)
    options = {
        role: token for role, token in stock.special_tokens_map.items() if isinstance(token, str)
    }
    options.update(_settings(subject, padding_side, len(prompt_ids)))
    # A model's own class may write its own template over this one as it loads.
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=stock.backend_tokenizer, **options
    )
    return tokenizer if _gives_the_runs_tokens(subject, tokenizer, prompt_ids) else None


def _gives_the_runs_tokens(subject: Subject, tokenizer: Any, prompt_ids: list[int]) -> bool:
    task = subject.task
    rows = [*subject.probe_rows, *subject.demo_rows]
    for row, sequences in zip(rows, task.sequences(rows), strict=True):
        # The recipe takes the middle out of a long text before the tokenizer sees it.
        loses_middle = task.tokeniser.both_ends and task.reading_faults([row])["cut"]
        if loses_middle or len(sequences) != 1:
            continue
        if task.layout == "multiple_choice":
            question = f"{row.text} {row.pair}" if row.pair else row.text  # with any context
            encoding = tokenizer(question, SECOND_TEXT, truncation=True)
        else:
            encoding = tokenizer(row.text, row.pair, truncation=True)
        if encoding["input_ids"] != prompt_ids + sequences[0]["id"].tolist():
            return False
    return True


def with_tokens(tokenizer: Any, tokens: Sequence[str]) -> Any:
    """Returns a copy of the tokenizer that has these special tokens too."""
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.add_tokens(list(tokens), special_tokens=True)
    return tokenizer


def _settings(subject: Subject, padding_side: str, prompt_length: int) -> dict[str, Any]:
    tokenizer = subject.model.backbone.tokenizer
    return {
        "model_input_names": list(subject.probes.inputs()),
        "model_max_length": subject.task.tokeniser.max_length + prompt_length,
        "pad_token": tokenizer.convert_ids_to_tokens(padding_token_id(subject)),
        "padding_side": padding_side,
        "truncation_side": "right",
    }


def _post_processor(subject: Subject, tokenizer: Any, prompt_ids: Sequence[int]) -> Any:
    """Returns a post-processor that adds the prompt, the template and the special tokens.

    It learns them from what the run puts around the texts "a" and "b". In its templates, "$A" and
    "$B" are the texts, "t7" is the token of id 7, and the number after a colon is the token type.
    """
    from tokenizers.processors import TemplateProcessing

    task = subject.task
    rows = [Example("a")]
    if task.head.kind != "words" or subject.reader.pairs:
        rows.append(Example("a", pair="b"))
    templates = []
    fixed_ids = set(prompt_ids)
    for row in subject.reader.templated(rows):
        if task.head.kind == "words":
            (tokens,) = task.sequences([row])[0]
        else:
            (tokens,) = task.tokeniser.whole([row])
        pieces = [f"t{token_id}:0" for token_id in prompt_ids]
        for part, token_type, token_id in tokens[["part", "type", "id"]].tolist():
            if part < 0:  # not from either text
                pieces.append(f"t{token_id}:{token_type}")
                fixed_ids.add(token_id)
                continue
            text = f"${'AB'[part]}:{token_type}"
            if text not in pieces:
                pieces.append(text)
        templates.append(pieces)
    special = [
        {"id": f"t{token}", "ids": [token], "tokens": tokenizer.convert_ids_to_tokens([token])}
        for token in sorted(fixed_ids)
    ]
    return TemplateProcessing(*templates, special_tokens=special)
