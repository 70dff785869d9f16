"""An engine registers its own copy of a new model with transformers, which later gains that model itself."""

import re

from rlbake.check.python.faults import Fault
from rlbake.check.python.signatures import Arguments
from rlbake.check.python.values import Const, Function, Place, force


def clash(function: Function, arguments: Arguments) -> Fault | None:
    if function.qualname != "AutoConfig.register" or function.module.package != "transformers":
        return None
    name = force(arguments.positional[0]) if arguments.positional else None
    may_exist = len(arguments.positional) > 2 or "exist_ok" in arguments.keywords or arguments.more_keywords
    if may_exist or not isinstance(name, Const):
        return None
    entry = re.compile(rf'\(\s*"{re.escape(str(name.value))}",\s*"\w+Config"')
    folder = function.module.name.rpartition(".")[0]
    for module in (function.module, function.module.program.module(f"{folder}.auto_mappings")):
        if module and (found := entry.search(module.text)):
            return Fault(
                kind="behaviour",
                exception="ValueError",
                text=f"'{name.value}' is already used by a Transformers config, pick another name.",
                provider="transformers",
                symbol="transformers.AutoConfig.register",
                message=f"The model type '{name.value}' is registered again, though {module.owner} has it",
                there=Place(module, module.text.count("\n", 0, found.start()) + 1),
            )
    return None
