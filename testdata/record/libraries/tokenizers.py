"""TensorFlow Text."""

import io
import tempfile
from typing import Any

import numpy as np
import sentencepiece
import tensorflow as tf
import tensorflow_text as text
from tensorflow_text.python.ops import whitespace_tokenizer

from recorder import Family, fixed

SENTENCES = [
    "The quick brown fox, unaffable; jumped!",
    "",
    "  Café  naïve Straße İSTANBUL ΟΔΟΣ\t\n",
    "ﬁne ＦＵＬＬ① x² cafe\u0301 soft\u00adhyphen a\u0323\u0307 a\u0307\u0323",
    "你好，世界 한글 \u1112\u1161\u11ab ｶﾞ 😀😀 Москва",
    "wide\u3000space\u00a0here\u2028 ## ##s #the $5 don't",
    "foxes" * 30 + " zzz the",
    " ",
    "\u01fd\u0301\u05a6 \u00e9\u0323",
]
BROKEN = [b"the \xff fox\xe2\x82", b"nul\0the fox", b"\xc3", b"E\xed\xa0\x80\xcc\x81"]
TEXTS = [sentence.encode() for sentence in SENTENCES] + BROKEN
WORDS = [word for sentence in TEXTS for word in sentence.lower().split()] + [b""]
PIECES = (
    "[UNK] the quick brown fox ##es ##fox un ##aff ##able jump ##ed , ; ! cafe caf ##é naive 你 好 # ##s ' don t ##e"
)
VOCABULARY = PIECES.split() + list("abcfn")
CORPUS = [
    *SENTENCES[:3],
    "the lazy dog jumped over the brown foxes",
    "a fine quick cafe here",
    "space for the soft fox",
]


def with_table(function: Any) -> Any:
    """`function`, once it has a table of the vocabulary."""

    def run(x: Any) -> Any:
        ids = tf.range(len(VOCABULARY), dtype=tf.int64)
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(VOCABULARY, ids), -1)
        with tf.control_dependencies([table._init_op]):
            return function(table, tf.identity(x))

    return run


def train(**options: Any) -> bytes:
    """The default normaliser's table is large, so most models have none."""
    model = io.BytesIO()
    if "normalization_rule_tsv" not in options:
        options.setdefault("normalization_rule_name", "identity")
    options = {"vocab_size": 80, "hard_vocab_limit": False, **options}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS * 3), model_writer=model, minloglevel=2, **options
    )
    return model.getvalue()


def normalisation(family: Family) -> None:
    family.case("case_fold", text.case_fold_utf8, TEXTS)
    family.case("case_fold_matrix", text.case_fold_utf8, [["Aß", "ǅ"], ["ẞ\u200d", "ᾈ\u0345"]])
    for form in ["NFC", "NFD", "NFKC", "nfkd"]:
        family.case(f"normalize_{form}", lambda x, form=form: text.normalize_utf8(x, form), TEXTS)

    def sources(x: Any, offsets: Any, form: str) -> Any:
        normalised, offsets_map = text.normalize_utf8_with_offsets_map(x, form)
        return normalised, text.find_source_offsets(offsets_map, offsets)

    every_offset = np.tile(np.arange(-1, 70), (len(TEXTS), 1))
    for form in ["NFC", "NFKC"]:
        family.case(f"offsets_{form}", lambda x, at, form=form: sources(x, at, form), TEXTS, every_offset)
    family.case("offsets_of_too_few", lambda x, at: sources(x, at, "NFC"), TEXTS, [[0]], error="one row of offsets")


def splitting(family: Family) -> None:
    family.case("whitespace", text.WhitespaceTokenizer().tokenize_with_offsets, TEXTS)
    family.case("whitespace_matrix", text.WhitespaceTokenizer().tokenize, fixed([["a b", "c"], ["", "d e f"]]))

    def code_points(x: Any) -> Any:
        points = tf.strings.unicode_decode(x, "UTF-8")
        ops = whitespace_tokenizer.gen_whitespace_tokenizer
        return list(ops.whitespace_tokenize_with_offsets(points.values, points.row_splits))

    family.case("whitespace_code_points", code_points, TEXTS)
    family.case("script", text.UnicodeScriptTokenizer().tokenize_with_offsets, TEXTS)
    family.case("script_with_spaces", text.UnicodeScriptTokenizer(keep_whitespace=True).tokenize, TEXTS)
    family.case("characters", text.UnicodeCharTokenizer().tokenize_with_offsets, SENTENCES[:5])
    family.case("regex", lambda x: text.regex_split_with_offsets(x, r"\s+|\p{P}", r"\p{P}"), TEXTS)
    family.case("regex_anchored", lambda x: text.regex_split_with_offsets(x, r"^.|(o)x"), TEXTS[:3])
    family.case("regex_unbalanced", lambda x: text.regex_split_with_offsets(x, r"o)(w|x"), TEXTS[:3])


def word_pieces(family: Family) -> None:
    variants: dict[str, dict[str, Any]] = {
        "ids": {},
        "short": {"max_bytes_per_word": 6, "max_chars_per_token": 3, "token_out_type": tf.string},
        "no_unknown": {"unknown_token": None, "token_out_type": tf.string},
        "split_unknown": {"split_unknown_characters": True, "token_out_type": tf.string},
    }
    for name, options in variants.items():

        def cut(table: Any, x: Any, options: Any = options) -> Any:
            return text.WordpieceTokenizer(table, **options).tokenize_with_offsets(x)

        family.case(f"wordpiece_{name}", with_table(cut), WORDS)
    bert = with_table(lambda table, x: text.BertTokenizer(table, lower_case=True).tokenize_with_offsets(x))
    family.case("bert", bert, TEXTS)
    for name, words in {"text": False, "words": True}.items():

        def fast(x: Any, words: bool = words) -> Any:
            tokenizer = text.FastWordpieceTokenizer(VOCABULARY, token_out_type=tf.string, no_pretokenization=words)
            return tokenizer.tokenize_with_offsets(x)

        family.case(f"fast_wordpiece_{name}", fast, WORDS if words else TEXTS)

    def fast_bert(x: Any) -> Any:
        tokenizer = text.FastBertTokenizer(VOCABULARY, lower_case_nfd_strip_accents=True)
        normalizer = tokenizer._fast_bert_normalizer
        return tokenizer.tokenize_with_offsets(x), normalizer.normalize(x), normalizer.normalize_with_offsets(x)

    family.case("fast_bert", fast_bert, TEXTS)


def sentence_pieces(family: Family) -> None:
    # The fast tokenizer cannot be made from a model with no replacements at all.
    with tempfile.NamedTemporaryFile("w") as rules:
        rules.write("54\t74\nFB01\t66 69\n65 301\tE9\n3000\t20\nAD\t\n")
        rules.flush()
        unigram = train(normalization_rule_tsv=rules.name)
    models = {
        "unigram": train(normalization_rule_name="nmt_nfkc_cf", user_defined_symbols=["FULL", "##"]),
        "bpe": train(model_type="bpe", user_defined_symbols=["##"]),
        "bytes": train(model_type="bpe", byte_fallback=True, vocab_size=330),
        "suffix": train(treat_whitespace_as_suffix=True),
        "spaces": train(add_dummy_prefix=False, remove_extra_whitespaces=False),
        "words": train(model_type="word"),
        "characters": train(model_type="char"),
    }
    for name, model in models.items():

        def cut(x: Any, model: bytes = model) -> Any:
            tokenizer = text.SentencepieceTokenizer(model)
            ids = tokenizer.tokenize(x)
            tokenizer.out_type = tf.string
            return ids, tokenizer.tokenize_with_offsets(x)

        family.case(f"sentencepiece_{name}", cut, TEXTS)
    framing = {"add_bos": True, "add_eos": True, "reverse": True}
    family.case(
        "sentencepiece_framed",
        lambda x: text.SentencepieceTokenizer(unigram, **framing).tokenize_with_offsets(x),
        TEXTS,
    )

    def vocabulary(pieces: Any, ids: Any) -> Any:
        tokenizer = text.SentencepieceTokenizer(unigram)
        return tokenizer.string_to_id(pieces), tokenizer.id_to_string(tf.cast(ids, tf.int32)), tokenizer.vocab_size()

    family.case("sentencepiece_vocabulary", vocabulary, ["</s>", "▁the", "unseen"], [0, 2, 9])
    family.case("fast_sentencepiece", lambda x: text.FastSentencepieceTokenizer(unigram).tokenize(x), TEXTS)
    family.case(
        "fast_sentencepiece_framed", lambda x: text.FastSentencepieceTokenizer(unigram, **framing).tokenize(x), TEXTS
    )


def trimming(family: Family) -> None:
    lengths = np.array([[5, 1, 4], [0, 0, 0], [2, 9, 0], [3, 3, 3], [1, 1, 1]])

    def segments(lengths: Any) -> list[Any]:
        return [tf.ragged.range(lengths[:, column]) + 10 * column for column in range(3)]

    for name, trimmer in {"round_robin": text.RoundRobinTrimmer, "waterfall": text.WaterfallTrimmer}.items():
        family.case(f"{name}_trim", lambda x, trimmer=trimmer: trimmer(7).trim(segments(x)), lengths)
    family.case("round_robin_mask", lambda x: text.RoundRobinTrimmer(5).generate_mask(segments(x)), lengths)

    def packed(x: Any) -> Any:
        ids, kinds = text.combine_segments(text.RoundRobinTrimmer(6).trim(segments(x)), 101, 102)
        return text.pad_model_inputs(ids, 9), text.pad_model_inputs(kinds, 12)

    family.case("combined_and_padded", packed, lengths)


def record(family: Family) -> None:
    for part in [normalisation, splitting, word_pieces, sentence_pieces, trimming]:
        part(family)
