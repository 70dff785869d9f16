"""Whether the stack's transformers knows each model family that is declared."""

import re
from collections.abc import Iterator

from rlbake.base.errors import did_you_mean
from rlbake.check.report import Finding
from rlbake.check.stack import Stack
from rlbake.model.family import Families, same_type
from rlbake.packages.reader.distribution import Distribution

# Later releases of transformers 5 keep the table in the second file.
_TABLES = ("transformers/models/auto/configuration_auto.py", "transformers/models/auto/auto_mappings.py")
_ROW = re.compile(rb'\(\s*"([\w.-]+)",\s*"\w+Config",?\s*\)')


def model_types(transformers: Distribution) -> set[str]:
    """The keys of the table from which AutoConfig picks a class."""
    sources = (transformers.source(path) for path in _TABLES if path in transformers.sizes)
    return {name.decode() for source in sources for name in _ROW.findall(source)}


def unknown(stack: Stack, families: Families) -> Iterator[Finding]:
    """An error for each declared family that is misspelt, or newer than the stack's transformers."""
    transformers = stack.distributions.get("transformers")
    known = model_types(transformers) if transformers and stack.models else set()
    if not known:
        return
    for spelling in stack.models:
        family = families.get(spelling)
        if any(same_type(family.model_type, name) for name in known):
            continue
        advice = "Move to a release of transformers that has it, or remove it from the model families."
        if not family.described:
            names = sorted({*known, *(other.model_type for other in families.all)})
            guess = did_you_mean(family.model_type, names)
            advice = (
                f"{guess} A model family is the `model_type` in a model's config.json. "
                "If it is spelt so there, move to a later transformers."
            ).lstrip()
        yield Finding(
            severity="error",
            kind="model",
            consumer=spelling,
            provider="transformers",
            symbol=f"transformers.models.{family.model_type}",
            message=f"{stack.label('transformers')} has no model type '{family.model_type}'",
            advice=advice,
            raises=f"ValueError: The checkpoint you are trying to load has model type `{family.model_type}` "
            "but Transformers does not recognize this architecture.",
            symptom=rf"model type .{re.escape(family.model_type)}. but Transformers does not recognize",
        )
