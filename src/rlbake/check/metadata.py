"""Requirements that a package declares, and that another of the pins does not meet."""

from collections.abc import Collection, Iterator

from packaging.utils import canonicalize_name

from rlbake.check import tables
from rlbake.check.report import Finding
from rlbake.check.stack import Stack


def unmet(stack: Stack, imported: Collection[str] | None) -> Iterator[Finding]:
    """Extras are left out: their ranges are advice, and are often narrower than what works.

    `imported` are the modules on a lock's path.
    """
    for consumer, requirement in stack.unmet:
        if requirement.marker and not requirement.marker.evaluate(stack.marker_environment):
            continue
        name = canonicalize_name(requirement.name)
        provider = stack.distributions.get(name)
        # A lock holds such a pair only by an override, which has a reason. But it never saw a checkout.
        overridden = stack.closed and (consumer.name != stack.checkout or name in stack.overridden)
        enforced = tables.table("modules")["enforced-ranges"].get(consumer.name, {})
        raises = name in enforced.get("of", ()) and (imported is None or consumer.import_name in imported)
        yield Finding(
            severity="warning" if overridden and not raises else "error",
            kind="metadata",
            consumer=consumer.name,
            provider=name,
            symbol=f"{provider.import_name if provider else name.replace('-', '_')}.__version__",
            message=f"{consumer} declares that it needs {name}{requirement.specifier}, "
            f"not {stack.versions[name]}",
            advice=f"Use a {name} in that range, or a {consumer.name} that allows this one. "
            "Installing both takes an override.",
            where=f"{consumer.name.replace('-', '_')}-{consumer.version}.dist-info/METADATA",
            code=f"Requires-Dist: {requirement}",
            symptom=enforced["symptom"] if raises else "",
        )
