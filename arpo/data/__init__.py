"""Readers, splits and samplers. They import no torch, so that `arpo inspect` starts at once."""

from arpo.data._copies import folded_content as folded_content
from arpo.data._corpus import DEMO_FOLDER as DEMO_FOLDER
from arpo.data._corpus import Corpus, read_corpus
from arpo.data._exact_labels import ExactLabels as ExactLabels
from arpo.data._label_map import LabelSpace as LabelSpace
from arpo.data._label_names import as_names as as_names
from arpo.data._label_names import name_sentences as name_sentences
from arpo.data._labels import label_key as label_key
from arpo.data._reader import read_file as read_file
from arpo.data._reader import read_table as read_table
from arpo.data._records import InMemory as InMemory
from arpo.data._records import as_sources as as_sources
from arpo.data._row_reader import RowReader as RowReader
from arpo.data._sampler import batches as batches
from arpo.data._sampler import independent_batches as independent_batches
from arpo.data._sampler import independent_draws as independent_draws
from arpo.data._table import LAYOUTS as LAYOUTS
from arpo.data._table import READING_KEYS as READING_KEYS
from arpo.data._table import ReadOptions as ReadOptions
from arpo.data._table import Table as Table
from arpo.data._weights import effective_rows as effective_rows
from arpo.data._weights import weighted_counts as weighted_counts
from arpo.data._writer import check_table_format as check_table_format
from arpo.data._writer import table_writer as table_writer

__all__ = ["Corpus", "read_corpus"]
