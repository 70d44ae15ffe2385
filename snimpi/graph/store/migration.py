"""Brings the manifest of an older partition up to date as it is loaded. No file is changed."""

from typing import Any

OF_A_SPLIT = ("train_nodes", "valid_nodes", "test_nodes", "fingerprint")


def migrate_manifest(fields: dict[str, Any]) -> dict[str, Any]:
    if "stored_splits" in fields:
        return fields
    # The first release stored one split, and no dataset `labelled` beside multi-label rows.
    # Its fingerprint covers all that the digests would.
    return fields | {
        "stored_splits": [{name: fields.get(name) for name in OF_A_SPLIT}],
        "digests": [fields.get("fingerprint")],
        "lacks_labelled": fields.get("multilabel"),
    }
