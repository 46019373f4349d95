"""A few model-written entries in the file formats of NLTK's stop words and WordNet."""

SYNONYMS = [["great", "superb", "grand", "fine", "dull"], ["terrible", "awful", "dire"]]


def write_miniature(folder):
    files = {"stopwords/english": "the\nis\nwas\na\nand\n"}
    data, senses = "", {}
    for words in SYNONYMS:
        offset = f"{len(data):08d}"
        data += (
            f"{offset} 00 a {len(words):02x} {' '.join(f'{w} 0' for w in words)} 000 | a quality\n"
        )
        senses |= dict.fromkeys(words, offset)
    for part in ("adj", "adv", "noun", "verb"):
        files |= dict.fromkeys(
            (f"wordnet/data.{part}", f"wordnet/index.{part}", f"wordnet/{part}.exc"), ""
        )
    files |= {
        "wordnet/data.adj": data,
        "wordnet/index.adj": "".join(
            f"{w} a 1 0 1 0 {offset}\n" for w, offset in sorted(senses.items())
        ),
        "wordnet/index.sense": "",
        "wordnet/lexnames": "00\tadj.all\t3\n",
        "omw-1.4/README": "",
    }
    for name, content in files.items():
        path = folder / "corpora" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    return folder
