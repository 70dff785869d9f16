"""The advice for a missing name once its range of releases is known: which package to move, and where."""

from dataclasses import replace

from packaging.version import Version

from rlbake.doctor import calls, fixes, names, symbols
from rlbake.doctor.case import Case, Cause, error
from rlbake.doctor.causes.uses import OF_AN_IMPORT, Use
from rlbake.doctor.evidence import Failure, Frame
from rlbake.doctor.releases import History, Release, Span

_FAR_MORE = 10


def current_for(case: Case, caller: str, provider: str) -> Version | None:
    """The provider's newest release on the day when the caller's came out."""
    version = case.release_of(caller) if caller != provider and not case.is_fork(caller) else None
    day = case.history(caller).day(version) if version else None
    return case.history(provider).current_on(day) if day else None


def for_a_modified_copy(failure: Failure, use: Use, lacking: str) -> Cause:
    provider = use.provider
    message = (
        f"No release of {provider} that was read {lacking}. The code expects a modified copy of "
        f"{provider}, a commit between releases, or a directory of its own with the same name"
    )
    advice = (
        f"Install the {provider} that your project's instructions name. If the project has its own copy, "
        "often a git submodule, run this in it. A directory of its own needs an __init__.py, and its parent "
        "in PYTHONPATH. If you wrote that line, check its spelling."
    )
    command = "pip install --no-deps -e ."
    return Cause("message", error(use.kind, message, advice, "", provider), failure, commands=(command,))


def from_another_package(case: Case, failure: Failure, use: Use) -> Cause | None:
    """A well-known name is imported from the top of a package that never had it."""
    for home in names.homes_of(use.name) if use.name and "." not in use.module else ():
        module, release = home.replace("-", "_"), case.history(home).nearest(case.release_of(home))
        if home != use.provider and release and symbols.binds(release, module, use.name):
            message = f"{use.name} belongs to {home}. No release of {use.provider} that was read has it"
            if own := _new_home(case, use, case.release_of(use.provider)):
                message, module = f"{use.provider} has {use.name} in {own}, and not at its top", own
            advice = f"Write `from {module} import {use.name}`."
            return Cause("message", error(use.kind, message, advice, "", use.provider), failure)
    return None


def before_the_change(case: Case, failure: Failure, use: Use, span: Span) -> Cause | None:
    if span.to_the_newest:
        return None
    provider = use.provider
    first = next(version for version in case.history(provider).versions if version > span.versions[-1])
    message = f"From {first}, {provider} calls {use.words}, and a subclass overrides it in the older form"
    advice = f"Go back to {provider} {span.versions[-1]}, or give the subclass's method the new parameter."
    finding = error(use.kind, message, advice, "", provider, use.symbol)
    return fixes.within(case, Cause("message", finding, failure), provider, span)


def only_in_old_releases(case: Case, failure: Failure, use: Use, span: Span) -> Cause:
    """An exact pin would take anybody who has a recent release back by years."""
    provider, needed = use.provider, use.provider + span.specifier
    message = f"The installed {provider} lacks {use.words}, so it is probably older than {span.versions[0]}"
    advice = "Upgrade it. If pip finds nothing to do, send the output of `pip freeze`."
    cause = Cause(
        "message", error(use.kind, message, advice, "", provider, use.symbol), failure, needs=(needed,)
    )
    return fixes.offered(case, cause, [[needed]], resolve=bool(fixes.main_packages(case)), read=False)


def in_a_projects_copy(case: Case, failure: Failure, use: Use, span: Span) -> Cause:
    """Projects carry their own copy of a trainer. A pin would replace it with a release that is years old."""
    provider, top = use.provider, use.module.partition(".")[0]
    message = (
        f"Python's {top} lacks {use.words}, which is in {provider} {span}. So it is probably a project's "
        "own incomplete copy, or else an old release"
    )
    advice = (
        "The first command shows which one is found. If it is in a project, update that checkout, or copy "
        "the module into it. If it is in site-packages, run the second command."
    )
    where = f"python -c 'import importlib.util as u; print(u.find_spec(\"{top}\"))'"
    commands = (where, fixes.pip_install([provider + span.specifier]))
    return Cause("message", error(use.kind, message, advice, "", provider, use.symbol), failure, (), commands)


def with_its_own_constructor(case: Case, failure: Failure, use: Use, span: Span) -> Cause | None:
    """A subclass that copies an old constructor lacks what later ones set. So either side may be too new."""
    provider, frame = use.provider, case.failing_frame(failure)
    older = case.history(provider).before(span)
    is_the_providers_use = frame is not None and case.package_of(frame.module) == provider
    if older is None or (failure.frames and not is_the_providers_use):
        return with_range(case, failure, use, span)
    message = f"From {span.versions[0]}, {provider} sets and reads {use.words}, which this subclass lacks"
    advice = f"If it has a constructor of its own, go back to {provider} {older.versions[-1]}."
    if not is_the_providers_use:
        (upward,) = fixes.into(case, provider, span)
        advice += f" If the subclass itself reads the attribute, yours is too old instead: move to {upward}."
    finding = error(use.kind, message, advice, "", provider, use.symbol)
    return fixes.within(case, Cause("message", finding, failure), provider, older)


def with_range(case: Case, failure: Failure, use: Use, span: Span) -> Cause:
    provider, stated = use.provider, case.release_of(use.provider)
    caller = _caller(case, failure, use)
    consumer = case.package_of(caller.module) if caller else ""
    installed = case.named(provider) if stated else f"the installed {provider}"
    user = case.named(consumer) if consumer else "The failing code"
    message = f"{user} uses {use.words}, which {installed} does not have"
    span = _for_the_whole_import(case, failure, use, span)
    first, advice = [], f"It is in {provider} {span}. Move {provider} into that range."
    too_new = not span.to_the_newest and (stated is None or stated > span.versions[-1])
    if too_new and caller and not caller.checkout and (newer := _without_the_use(case, caller, use)):
        first.append(fixes.into(case, consumer, newer))
        advice = f"Move to {consumer} {newer.versions[0]} or later. Or go back: it is in {provider} {span}."
    elif too_new and not caller:
        advice += " If a package and not your own code makes this use, a newer release of it may do instead."
    elif not too_new and caller and (older := _before_the_use(case, caller, use)):
        first.append(fixes.into(case, consumer, older))
        advice = f"Go back to {consumer} {older.versions[-1]}. Or move {provider}: it is in {span}."
    if too_new and use.name and (home := _new_home(case, use, stated)):
        advice += f" Or change the import: `from {home} import {use.name}`."
    if stated is None and use.kind == "missing-module":
        top = use.symbol.partition(".")[0]
        advice += (
            f" The input gives no version. If yours is in that range, another {top} hides it, and "
            f'`python -c "import {top}; print({top}.__file__)"` shows which.'
        )
    elif stated is None:
        advice += (
            f" The input gives no version of {provider}. If yours is in that range, this is not the cause."
        )
    finding = error(use.kind, message, advice, consumer, provider, use.symbol)
    remarks: tuple[str, ...] = (
        ("The class in the error is a model's own, and was taken to be like this one.",)
        if use.guessed
        else ()
    )
    if stated is None and not (span.from_the_start or span.to_the_newest or len(span.versions) == 1):
        (upward,) = fixes.into(case, provider, span, case.history(provider).versions[0])
        if _is_likelier_too_old(case.history(provider), span):
            first.insert(0, [upward])
            remarks += ("The first command is for a release that is older than that range, as most are.",)
        else:
            remarks += (f"If yours is older than that range, the smaller move is to {upward}.",)
    cause = Cause("message", finding, failure, remarks, needs=(provider + span.specifier,))
    # With no frame to name the caller, the trainer or the inference engine still dates the environment.
    then = current_for(case, consumer or next(iter(fixes.main_packages(case)), ""), provider)
    if then and stated is None and not (span.from_the_start or span.to_the_newest):
        last = max(then, span.versions[0])
        span = (
            case.history(provider).those(lambda version: version in span.versions and version <= last) or span
        )
    return fixes.within(case, cause, provider, span, first)


def _is_likelier_too_old(history: History, span: Span) -> bool:
    """Whether only the very latest releases have lost what a great many earlier ones never had."""
    older, newer = history.before(span), history.after(span)
    return bool(older and newer and len(older.versions) >= _FAR_MORE * len(newer.versions))


def _for_the_whole_import(case: Case, failure: Failure, use: Use, span: Span) -> Span:
    """Python names only the first thing that an import lacks. A fix must bring the rest of the line too."""
    code = failure.code or failure.message.partition(":")[0]  # A title may have both on one line.
    wanted = symbols.imported_by(code) if use.kind in OF_AN_IMPORT else []
    wanted = [(module, name) for module, name in wanted if f"{module}.".startswith(f"{use.module}.")]
    if wanted in ([], [(use.module, use.name)]):
        return span

    def works(release: Release) -> bool:
        return use.question(release) and all(symbols.can_import(release, *each) for each in wanted)

    history, stated = case.history(use.provider), case.release_of(use.provider)
    nearest = history.nearest_first(span, stated)[0]
    if history.holds(nearest, [use.subject, wanted], works):
        return span
    return history.span([use.subject, wanted], works, nearest) or span


def _caller(case: Case, failure: Failure, use: Use) -> Frame | None:
    """The innermost frame outside the provider, if it is in a package that can be named."""
    provider, words = (
        use.provider,
        (use.module.partition(".")[0], "import_", "__import__", use.name or use.module),
    )
    code = failure.frames[-1].text if failure.frames else ""
    # A line that does not make this import shows that the frames below it were left out.
    if use.kind in OF_AN_IMPORT and code and not any(word in code for word in words):
        return None
    for frame in reversed(failure.frames):
        package = case.package_of(frame.module) if frame.path else ""
        only_passes_on = frame.function in ("__getattr__", "__getattribute__") or calls.FORWARDS.search(
            frame.text
        )
        if package != provider and not only_passes_on:
            return (
                frame
                if package and (names.requirement_for(frame.module) or case.inventory.has(package))
                else None
            )
    return None


def _before_the_use(case: Case, caller: Frame, use: Use) -> Span | None:
    """A small package can go back instead of torch going forward. One that is built for a torch cannot."""
    package = case.package_of(caller.module)
    is_small = package not in (*names.TRAINERS, *names.ENGINES, *names.SOURCE_ONLY, "transformers")
    if use.provider != "torch" or caller.checkout or not (is_small and case.release_of("torch")):
        return None
    # A line that looks a name up with getattr takes it from a list, which may be in another file.
    release, word = case.history(package).nearest(case.release_of(package)), use.symbol.rpartition(".")[2]
    if release and word not in release.text(caller.path):
        caller = replace(caller, path=next(iter(release.whole.mentioning(word)), caller.path))
    return _without_the_use(case, caller, use, back=True)


def _without_the_use(case: Case, caller: Frame, use: Use, *, back: bool = False) -> Span | None:
    word = use.symbol.rpartition(".")[2]
    # The other names of an import come and go.
    start = caller.text.partition(" import ")[0] if word in caller.text else ""
    free = fixes.past_the_line(case, caller, start, word, back=back)
    history = case.history(case.package_of(caller.module))
    release = history.open(free.versions[-1 if back else 0]) if free else None
    # To drop one use does not make it fit a release that it still rules out.
    if release and (stated := case.release_of(use.provider)) and release.refuses(use.provider, stated):
        return None
    # The release may drop the use in this file and keep it in another, which would fail next.
    if release and use.name and start:
        texts = map(release.text, release.whole.mentioning(word))
        if any(
            symbols.origin(text, word) == use.module and symbols.has_unguarded(text, [start])
            for text in texts
        ):
            return None
    return free


def _new_home(case: Case, use: Use, stated: Version | None) -> str | None:
    release = case.history(use.provider).nearest(stated)
    modules = symbols.modules_defining(release, use.name) if release and use.provider != "torch" else []
    return modules[0] if len(modules) == 1 else None
