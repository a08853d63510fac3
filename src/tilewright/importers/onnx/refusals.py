"""The ops of ONNX that we know we lack. The manual's page of ops is written from this table."""

from __future__ import annotations

_TABLE = {
    "text and encoded images are not supported": """ImageDecoder RegexFullMatch StringConcat
        StringNormalizer StringSplit TfIdfVectorizer""",
    "it is not supported": "DequantizePacked Det MaxRoiPool MelWeightMatrix Multinomial",
}

REFUSED = {name: reason for reason, names in _TABLE.items() for name in names.split()}
"""The reason for each."""
