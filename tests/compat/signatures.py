#!/usr/bin/env python3
"""Fail if a crate has lost or changed a public signature.

    signatures.py RELEASED.json TODAY.json

The files are rustdoc's JSON. This covers what cargo-semver-checks does not look at: the types of
parameters, results, fields and constants, implementations of any trait, and re-exports from other
crates. A type is known by a public path, so it may move between private modules.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = Any

# Stands for a type or trait that no user can name. A signature that has one promises nothing.
PRIVATE = "(private)"
# The rest of what zerocopy derives is hidden, and changes with its version.
ZEROCOPY_TRAITS = {"FromBytes", "Immutable", "IntoBytes", "KnownLayout", "Unaligned"}


def is_hidden(item: Json) -> bool:
    return "doc(hidden)" in json.dumps(item["attrs"])


def unpack(tagged: Json) -> tuple[str, Json]:
    """Splits a Rust enum, as serde writes it, into its variant and contents."""
    return (tagged, None) if isinstance(tagged, str) else next(iter(tagged.items()))


class Crate:
    def __init__(self, file: str, released: "Crate | None" = None) -> None:
        document = json.loads(Path(file).read_text())
        self.index = {int(key): item for key, item in document["index"].items()}
        self.paths = {int(key): entry for key, entry in document["paths"].items()}
        root = self.index[document["root"]]
        self.exports = dict(self.walk(root, root["name"]))
        # An item may have gained a path since the release, so it goes by one that it had then.
        known = (released or self).exports
        self.names = {
            item["id"]: path
            for path in sorted(known)
            if (item := self.exports.get(path)) is not None
        }

    def walk(self, module: Json, prefix: str) -> Iterator[tuple[str, Json]]:
        """Yields each public path, with its item, or with None if that is in another crate."""
        for item in self.items(module["inner"]["module"]["items"]):
            if item["visibility"] != "public":
                continue
            name, use = item["name"], item["inner"].get("use")
            if use:
                name, item = use["name"], self.index.get(use["id"])
            if item and is_hidden(item):
                continue
            if item and "module" in item["inner"]:
                yield from self.walk(
                    item, prefix if use and use["is_glob"] else f"{prefix}::{name}"
                )
            else:
                yield f"{prefix}::{name}", item

    def items(self, ids: list[int | None]) -> list[Json]:
        found = (self.index[id] for id in ids if id is not None)
        return [item for item in found if not is_hidden(item)]

    def signatures(self) -> set[str]:
        lines = set(self.exports)
        for path, item in self.exports.items():
            if item:
                lines.update(self.describe(path, item, None))
        return {line for line in lines if PRIVATE not in line}

    def describe(self, path: str, item: Json, owner: Json) -> Iterator[str]:
        """Yields the lines for an item and its members. `owner` is the type that `Self` means."""
        kind, inner = unpack(item["inner"])
        if kind == "function":
            inputs = [type for _name, type in inner["sig"]["inputs"]]
            output = self.show(inner["sig"]["output"], owner) or "()"
            prefix = "async " if inner["header"]["is_async"] else ""
            yield f"{prefix}fn {path}({self.show(inputs, owner)}) -> {output}"
        elif kind == "struct_field":
            yield f"{path}: {self.show(inner, owner)}"
        elif kind in ("constant", "assoc_const", "static", "type_alias", "assoc_type"):
            yield f"{path}: {self.show(inner['type'], owner)}"
        elif kind in ("struct", "variant"):
            _shape, fields = unpack(inner["kind"])
            for field in self.items(fields["fields"] if isinstance(fields, dict) else fields or []):
                if kind == "variant" or field["visibility"] == "public":
                    yield from self.describe(f"{path}.{field['name']}", field, owner)
        elif kind in ("enum", "trait"):
            for member in self.items(inner["variants" if kind == "enum" else "items"]):
                yield from self.describe(f"{path}::{member['name']}", member, owner)
        if kind in ("struct", "enum", "trait"):
            for block in self.items(inner["implementations" if kind == "trait" else "impls"]):
                yield from self.describe_impl(path, block["inner"]["impl"])

    def describe_impl(self, path: str, block: Json) -> Iterator[str]:
        # These follow from other crates' code, or are auto traits, which the other tool checks.
        if block["blanket_impl"] or block["is_synthetic"]:
            return
        members = self.items(block["items"])
        if block["trait"]:
            trait = self.show(block["trait"], block["for"])
            path = f"impl {trait} for {self.show(block['for'], None)}"
            crate, _, name = trait.partition("::")
            if crate != "zerocopy" or name in ZEROCOPY_TRAITS:
                yield path
            if crate == "zerocopy":
                return
            # The trait fixes the signatures of its functions.
            members = [member for member in members if "assoc_type" in member["inner"]]
        else:
            members = [member for member in members if member["visibility"] == "public"]
        for member in members:
            yield from self.describe(f"{path}::{member['name']}", member, block["for"])

    def show(self, node: Json, owner: Json) -> str:
        """Writes a type without what may change freely: its module, and its lifetimes' names."""
        if isinstance(node, list):
            return ", ".join(filter(None, (self.show(part, owner) for part in node)))
        if node == {"generic": "Self"} and owner:
            return self.show(owner, None)
        if isinstance(node, dict):
            if "id" in node:
                arguments = self.show(node["args"], owner)
                return self.name(node["id"]) + (f"<{arguments}>" if arguments else "")
            if "borrowed_ref" in node:
                reference = node["borrowed_ref"]
                words = [self.show(reference["lifetime"], owner)]
                words += ["mut" * reference["is_mutable"], self.show(reference["type"], owner)]
                return "&" + " ".join(filter(None, words))
            for wrapper in ("slice", "array", "tuple", "raw_pointer", "impl_trait", "dyn_trait"):
                if wrapper in node:
                    return f"{wrapper}({self.show(node[wrapper], owner)})"
            return self.show(list(node.values()), owner)
        is_lifetime = str(node).startswith("'") and node != "'static"
        return "" if not node or node == "none" or is_lifetime else str(node)

    def name(self, id: int) -> str:
        entry = self.paths.get(id)
        if not entry or entry["crate_id"] == 0:
            return self.names.get(id, PRIVATE)
        return f"{entry['path'][0]}::{entry['path'][-1]}"


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    title = Path(sys.argv[1]).stem
    baseline = Crate(sys.argv[1])
    released, today = baseline.signatures(), Crate(sys.argv[2], baseline).signatures()
    if not released:
        sys.exit(f"{title}: the release has no public item, so nothing was compared")
    if released - today:
        lines = [f"- {line}" for line in sorted(released - today)]
        sys.exit("\n".join([f"{title}: these signatures have changed or gone:", *lines]))
    print(f"{title}: all {len(released)} signatures are kept")


if __name__ == "__main__":
    main()
