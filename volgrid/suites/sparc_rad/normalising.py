"""Short anatomical answers in one spelling. No rule here removes or merges a side or a direction."""

import polars as pl

from volgrid.answers.closed import NUMBER_WORDS

_SAME = {
    "left": ["l", "lt", "left sided", "left side"],
    "right": ["r", "rt", "right sided", "right side"],
    "bilateral": ["bilat", "bilaterally", "both sides"],
    "medial": ["medially"],
    "lateral": ["laterally"],
    "superior": ["superiorly"],
    "inferior": ["inferiorly"],
    "anterior": ["anteriorly"],
    "posterior": ["posteriorly"],
    "right upper lobe": ["rul"],
    "right middle lobe": ["rml"],
    "right lower lobe": ["rll"],
    "left upper lobe": ["lul"],
    "left lower lobe": ["lll"],
    "right upper quadrant": ["ruq"],
    "left upper quadrant": ["luq"],
    "right lower quadrant": ["rlq"],
    "left lower quadrant": ["llq"],
    "left ventricle": ["lv"],
    "right ventricle": ["rv"],
    "inferior vena cava": ["ivc"],
    "superior vena cava": ["svc"],
    "internal carotid artery": ["ica"],
    "middle cerebral artery": ["mca"],
    "common bile duct": ["cbd"],
    "anterior cruciate ligament": ["acl"],
    "posterior cruciate ligament": ["pcl"],
    "medial collateral ligament": ["mcl"],
    "lateral collateral ligament": ["lcl"],
    "cerebrospinal fluid": ["csf"],
    "endotracheal tube": ["ett", "et tube"],
    "nasogastric tube": ["ngt", "ng tube"],
    "central venous catheter": ["cvc", "central line"],
    "gallbladder": ["gall bladder"],
    "esophagus": ["oesophagus"],
    "cecum": ["caecum"],
    "clavicle": ["collarbone", "collar bone"],
    "patella": ["kneecap", "knee cap"],
    "scapula": ["shoulder blade"],
    "sternum": ["breastbone"],
    "trachea": ["windpipe"],
    "adrenal gland": ["suprarenal gland"],
    "ct": ["computed tomography", "ct scan"],
    "mri": ["mr", "magnetic resonance imaging"],
    "xray": ["x ray", "radiograph"],
    **{str(number): [word] for number, word in enumerate(NUMBER_WORDS)},
}
_REPLACED = {f" {other.replace(' ', '  ')} ": f" {word} " for word, others in _SAME.items() for other in others}
_OPENING = r"^(?:(?:(?:final )?answer(?: is)?|it is|it s|this is) )?(?:(?:on|in) )?"

CONTRASTS = (
    ("left", "right"), ("medial", "lateral"), ("superior", "inferior"), ("anterior", "posterior"),
    ("proximal", "distal"), ("upper", "lower"),
)  # fmt: skip


def normalised(text: pl.Expr) -> pl.Expr:
    """Lower case, without punctuation or articles, and with abbreviations and synonyms mapped."""
    words = (
        text.str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace_all(r"(\d)\.(\d)", "${1}\x01${2}")  # 1.5 is not 1 5
        .str.replace_all(r"\bl[ -](\d)\b", "l$1")  # a lumbar level is not "left"
        .str.replace_all(r"(^\W*|: |\b(?:is|s|in|on|of|with|to) )an? (\pL\pL)|\bthe\b", "$1$2")  # "type A" keeps its A
        .str.replace_all(r"[^\pL\pN\x01<>+]+", " ")
        .str.replace_all("\x01", ".", literal=True)
        .str.strip_chars()
        .str.replace(_OPENING, "")
    )
    # Each word gets spaces of its own, so that neighbours can both be replaced; longer phrases go first.
    spaced = " " + words.str.replace_all(" ", "  ", literal=True) + " "
    phrases = sorted(_REPLACED, key=len, reverse=True)
    mapped = spaced.str.replace_many(phrases, [_REPLACED[phrase] for phrase in phrases], leftmost=True)
    return mapped.str.replace_all(" +", " ").str.strip_chars()


def opposed(first: pl.Expr, second: pl.Expr) -> pl.Expr:
    """The first word of the contrast on which two normalised texts take opposite ends, or null."""

    def end(text: pl.Expr, words: tuple[str, str]) -> pl.Expr:
        one, other = (text.str.contains(rf"\b{word}\b").cast(pl.Int8) for word in words)
        return one - other

    return pl.coalesce(pl.when(end(first, pair) * end(second, pair) < 0).then(pl.lit(pair[0])) for pair in CONTRASTS)
