"""A module, name, parameter or attribute that a package lacks, and the range of releases that have it.

This needs nothing of the caller, so it also serves when that is the user's own script or a fork.
"""

import ast
import difflib
import fnmatch
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from packaging.version import Version

from rlbake.doctor import calls, errors, fixes, names, symbols
from rlbake.doctor.calls import Call
from rlbake.doctor.case import Case, Cause, error
from rlbake.doctor.causes import copies, imports
from rlbake.doctor.evidence import Failure, Frame
from rlbake.doctor.releases import History, Question, Release, Span

_CLASS_BY_NAME = re.compile(r"(?:tokenizer|processor) class (\w{3,80}) does not exist or is not", re.I)
_REMOVED_FROM_NUMPY = re.compile(r"\bnp\.(\w{1,40})`? was removed in")
_UNPICKLED = re.compile(r"can't get attribute '(\w{1,100})' on <module '([a-z][\w.]{0,200})'", re.I)
_MODEL_CLASS = re.compile(r"\w+For[A-Z]\w+")
_NO_NAME_ALONE = re.compile(r"can ?not import name [`'\"]?(\w{1,100})", re.I)
_OF_A_MODEL = re.compile(r"pretrained|_token_id|transformers(?!\W{1,3}\d)", re.I)
_A_PATH = re.compile(r"\((?:unknown location|[^()\s]*[/\\])")
_WORD = re.compile(r"[A-Z][a-z]|[A-Z]{2,}")
_MOST_HOMES = 3
_OF_AN_IMPORT = ("missing-name", "missing-module")

_Definer = tuple[str, str, symbols.Definitions, Release]
"""A package, the name of a definition in it, and the release in which that was found."""


@dataclass(frozen=True)
class _Use:
    kind: str
    provider: str
    symbol: str
    words: str
    question: Question
    name: str = ""
    """For a name in a module, that name. It may have moved to another module."""
    overridden: bool = False
    """The provider makes the call, and a subclass's method refuses it."""
    defined: Question | None = None
    """Whether a release has the class or function at all. If `overridden`, whether it takes the call."""
    guessed: bool = False
    """The class only resembles the one in the error. That explains only something that was removed."""
    module: str = ""
    """The module that is missing, or that lacks the name."""
    inherited: bool = False
    """The object is of a subclass, and the attribute is one that its base's constructor sets."""

    @property
    def subject(self) -> object:
        return [self.kind, self.symbol, self.words, self.overridden]


def explain(case: Case, failure: Failure) -> Cause | None:
    if re.search(r"partially initialized|circular import|'\w+' is not a package", failure.text, re.I):
        return None
    if _UNPICKLED.search(failure.headline):
        # The saved file names the class. The code that loads it does not.
        failure = replace(failure, frames=())
    for use in _of_a_module(case, failure) or _of_a_definition(case, failure):
        # A module whose own import broke off lacks names in every release.
        if case.is_fork(use.provider) or f"partially initialized module '{use.module}'" in case.text:
            continue
        history, stated = case.history(use.provider), case.release_of(use.provider)
        within = use.kind in _OF_AN_IMPORT and copies.is_from_within(case, failure, use.provider)
        if within and (cause := copies.incomplete(case, failure, use.provider)):
            return cause
        if stated is None and use.kind == "missing-name" and _is_its_own_import(case, failure, use):
            return None
        claims = case.inventory.conflicts.get(use.provider, ())
        possible = [stated] if stated else [Version(claim.version) for claim in claims if claim.version]
        if possible and all(
            v in history.files and history.holds(v, use.subject, use.question) for v in possible
        ):
            # Two packages may each have a function of one name.
            if use.kind == "keyword" and use.symbol[0].islower() and use.symbol.count(".") < 2:
                continue
            return None if use.overridden else _though_it_is_there(case, failure, use)
        if stated is None and _is_a_submodule_that_needs_an_import(case, use):
            case.notes.append(f"`import {use.symbol}` either mends this, or shows why it cannot be imported.")
            return None
        span = _range(case, failure, use)
        if span and span.to_the_newest and use.guessed:
            continue
        is_everywhere = span is not None and stated is None and history.is_nearly_all(span)
        if is_everywhere and copies.has_a_namesake(case, use.module):
            return copies.hidden(
                case, failure, use.provider, use.symbol, f"Every recent {use.provider}", True
            )
        if span and is_everywhere and not span.is_all:
            if copies.is_installed(failure):
                return _only_in_old_releases(case, failure, use, span)
            case.notes.append(f"{use.provider} {span} has {use.words}. Check that yours is not older.")
            continue
        # The user's release may be older than any that is searched.
        if span and span.is_all and not (stated and stated < span.versions[0]):
            if use.kind == "missing-module" and (cause := copies.incomplete(case, failure, use.provider)):
                return cause
            if _is_hidden(failure, use, history.nearest(None)):
                return copies.hidden(
                    case, failure, use.provider, use.symbol, f"Every release of {use.provider}"
                )
        elif span is not None and ((stated and not use.overridden) or _could_have_raised(history, use, span)):
            if use.inherited and span.to_the_newest and stated is None:
                return _with_its_own_constructor(case, failure, use, span)
            answer = _before_the_change if use.overridden else _with_range
            return answer(case, failure, use, span)
        if span is None and history.versions and use.kind in _OF_AN_IMPORT:
            return _in_no_release(case, failure, use)
    return None


def _is_its_own_import(case: Case, failure: Failure, use: _Use) -> bool:
    """Then every release that has the failing line has the name too, and the range says nothing."""
    return case.raised_in(failure) == use.provider and not failure.frames[-1].checkout


def _range(case: Case, failure: Failure, use: _Use) -> Span | None:
    history, stated = case.history(use.provider), case.release_of(use.provider)
    span = history.span(use.subject, use.question, stated)
    if span is None and use.kind in _OF_AN_IMPORT:
        span = history.rare(use.subject, use.question)
    elif span is None and use.defined:
        span = _when_it_was_new(history, use, use.defined)
    if span and stated is None:
        earlier = history.earlier(span, use.subject, use.question)
        span = earlier or history.since_a_gap(span, use.subject, use.question, whole=True)
    elif span and stated and stated < span.versions[0]:
        earlier = _in_the_callers_day(case, failure, use, stated)
        span = earlier or history.since_a_gap(span, use.subject, use.question, whole=False)
    all_alike = span is None or span.is_all
    if all_alike and use.module and not copies.is_outside(failure) and history.widen():
        return history.span(use.subject, use.question, history.versions[0] if span is None else None)
    return span


def _when_it_was_new(history: History, use: _Use, defined: Question) -> Span | None:
    """Much code is written for a model's first releases. They are few, so samples may miss them."""
    whole = history.span(["defined", use.subject], defined)
    if whole and history.holds(whole.versions[0], use.subject, use.question):
        return history.span(use.subject, use.question, whole.versions[0])
    return None


def _current_for(case: Case, caller: str, provider: str) -> Version | None:
    """The provider's newest release on the day when the caller's came out."""
    version = case.release_of(caller) if caller != provider and not case.is_fork(caller) else None
    day = case.history(caller).day(version) if version else None
    return case.history(provider).current_on(day) if day else None


def _in_the_callers_day(case: Case, failure: Failure, use: _Use, stated: Version) -> Span | None:
    """For what the user's release lost and a later one got back: the range that the caller was made for."""
    history, then = case.history(use.provider), _current_for(case, case.raised_in(failure), use.provider)
    if then is None or then >= stated or not history.holds(then, use.subject, use.question):
        return None
    return history.span(use.subject, use.question, then, among=sum(v < stated for v in history.versions))


def _is_hidden(failure: Failure, use: _Use, release: Release | None) -> bool:
    """The release has the name, and the error shows another path, or a top level without its own names."""
    if use.name and copies.is_outside(failure):
        return True
    at_the_top = use.kind == "attribute" and use.module and "." not in use.module
    return bool(at_the_top and release and symbols.always_binds(release, use.module, use.name))


def _though_it_is_there(case: Case, failure: Failure, use: _Use) -> Cause | None:
    provider, stated = use.provider, case.release_of(use.provider)
    if stated and _is_hidden(failure, use, case.history(provider).open(stated)):
        return copies.hidden(case, failure, provider, use.symbol, case.named(provider))
    case.notes.append(
        f"{case.named(provider)} has {use.words}. So Python found another copy, such as a "
        "checkout or a Ray worker's environment, or the installed files are damaged."
    )
    return None


def _in_no_release(case: Case, failure: Failure, use: _Use) -> Cause | None:
    """The name is not repeated, since it may be private."""
    provider, caller = use.provider, case.failing_frame(failure)
    # What a published package imports did exist: it is generated, compiled, or in a release that was missed.
    package = case.package_of(caller.module) if caller and not caller.checkout else ""
    if package == provider or case.is_on_the_index(package):
        return None
    if copies.is_outside(failure):
        return None
    # Python ends this error with a path. With no path and no code, it was retyped, and the name may be wrong.
    if use.name and not (failure.frames or _A_PATH.search(failure.text) or symbols.imported_by(failure.code)):
        return None
    # The names in a compiled module cannot be read.
    newest, path = case.history(provider).nearest(None), use.symbol.rpartition(".")[0].replace(".", "/")
    if newest and fnmatch.filter(newest.files.sizes, f"{path}.*so"):
        return None
    return _for_a_modified_copy(failure, use, "has what is imported")


def taken_by_no_release(case: Case, failure: Failure) -> Cause | None:
    """A constructor refuses a keyword that its package never mentions, and that no other package passed."""
    call = calls.refused(failure)
    # With no traceback, the keyword may have come from another package or from a config file.
    if not (failure.frames and call and call.keyword and call.function == "__init__"):
        return None
    uses = list(_of_a_call(case, failure, call))
    use = next((use for use in uses if use.symbol == call.symbol), None)
    if use is None or use.provider in names.PASSED_THROUGH or case.is_fork(use.provider):
        return None
    if any(package != use.provider for package in case.running if case.is_on_the_index(package)):
        return None
    history = case.history(use.provider)
    newest = history.nearest(None)
    # A keyword that belongs to another of its classes is a mistake in the call.
    if newest is None or any(newest.whole.mentioning(call.keyword)):
        return None
    # So is a misspelt one.
    found = symbols.Definitions(preferred=[]).find(newest, call.owner)
    taken = [node.arg for node in ast.walk(found[0]) if isinstance(node, ast.arg)] if found else []
    if difflib.get_close_matches(call.keyword, taken, cutoff=0.8):
        return None
    if any(_range(case, failure, each) for each in uses) or history.rare(use.subject, use.question):
        return None
    return _for_a_modified_copy(failure, use, f"gives {call.owner} that keyword")


def _for_a_modified_copy(failure: Failure, use: _Use, lacking: str) -> Cause:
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


def _could_have_raised(history: History, use: _Use, span: Span) -> bool:
    """The error names a class or function. A release that lacks it altogether did not raise that error."""
    first, last = (history.versions.index(span.versions[end]) for end in (0, -1))
    beside = [*history.versions[:first][-1:], *history.versions[last + 1 :][:1]]
    return use.defined is None or any(map(use.defined, filter(None, map(history.open, beside))))


def _is_a_submodule_that_needs_an_import(case: Case, use: _Use) -> bool:
    """Then the error is raised by releases that have the submodule too."""
    release = case.history(use.provider).nearest(None) if use.kind == "attribute" and use.name else None
    if release is None or not symbols.has_module(release, use.symbol):
        return False
    return not symbols.binds(release, use.symbol.rpartition(".")[0], use.name)


def _of_a_module(case: Case, failure: Failure) -> list[_Use]:
    if found := errors.NO_NAME.search(failure.headline):
        kind, module, name = "missing-name", found[2], found[1]
    elif found := _NO_NAME_ALONE.search(failure.headline):
        kind, module, name = "missing-name", _imported_as(case, failure, found[1]), found[1]
    elif found := errors.NO_ATTRIBUTE.search(failure.headline):
        kind, module, name = "attribute", found[1], found[2]
    elif (found := errors.NO_MODULE.search(failure.headline)) and "." in found[1]:
        kind, module, name = "missing-module", found[1], ""
    elif found := _REMOVED_FROM_NUMPY.search(failure.headline):
        kind, module, name = "attribute", "numpy", found[1]
    elif found := _UNPICKLED.search(failure.headline):
        kind, module, name = "attribute", found[2], found[1]
    elif found := _CLASS_BY_NAME.search(failure.headline):
        kind, module, name = "attribute", "transformers", found[1]
    else:
        return []
    provider = _provider(case, failure, module) if module else None
    if provider is None:
        return []
    if not name:
        question = partial(symbols.has_module, module=module)
        return [_Use(kind, provider, module, f"the module {module}", question, module=module)]
    question = partial(symbols.has_name, module=module, name=name)
    return [_Use(kind, provider, f"{module}.{name}", f"{module}.{name}", question, name, module=module)]


def _imported_as(case: Case, failure: Failure, name: str) -> str:
    """For an error that is quoted without its module: the one that the input imports the name from."""
    return symbols.origin(f"{failure.code}\n{case.text}".replace("`", "\n"), name) or ""


def _provider(case: Case, failure: Failure, module: str) -> str | None:
    """The package of a module, if a list, the input or the requirements of its caller show it."""
    if names.requirement_for(module) or case.inventory.has(case.package_of(module)):
        return case.package_of(module)
    caller = case.raised_in(failure) if failure.frames else "".join(case.running[-1:])
    declared = imports.declared_for(case, caller, module.partition(".")[0], None)
    return names.canonical(declared.name) if declared else None


def _of_a_definition(case: Case, failure: Failure) -> Iterator[_Use]:
    if call := calls.refused(failure):
        if not (call.keyword and calls.decoder_file(failure)):
            yield from _of_a_call(case, failure, call)
    elif found := errors.missing_attribute(failure):
        yield from _of_an_attribute(case, failure, *found)


def _of_a_call(case: Case, failure: Failure, call: Call) -> Iterator[_Use]:
    caller = case.raised_in(failure)
    caller = "transformers" if caller in ("", *names.PASSED_THROUGH) else caller
    for package, owner, definitions, release in _definers(case, failure, call.owner or call.function):
        own = call.on(owner)
        if call.function == "__init__" and owner != call.owner and owner == names.stand_in_for(call.owner):
            continue
        # The message names the class that defines the method. Only a dataclass inherits its parameters.
        if owner == call.owner or not call.owner or call.function == "__init__":
            question, defined = partial(definitions.accepts, call=own), partial(definitions.has, name=owner)
            yield _Use("keyword", package, own.symbol, own.words, question, defined=defined)
            # If the parameter was always required, a new one before it has taken the caller's last argument.
            if own.omitted and (given := definitions.position(release, own)) > bool(own.owner):
                short = replace(own, given=given)
                question = partial(definitions.accepts, call=short)
                yield _Use("keyword", package, own.symbol, short.words, question, defined=defined)
        elif package == caller:
            question, takes = partial(definitions.refuses, call=own), partial(definitions.accepts, call=own)
            yield _Use("keyword", package, own.symbol, own.words, question, overridden=True, defined=takes)
    if call.keyword and call.function == "__init__" and _is_from_the_loader(failure, call):
        symbol, words = f"from_pretrained.{call.keyword}", f"from_pretrained({call.keyword}=...)"
        yield _Use("keyword", "transformers", symbol, words, partial(_loader_takes, keyword=call.keyword))


def _is_from_the_loader(failure: Failure, call: Call) -> bool:
    """from_pretrained hands each keyword that it does not know to the model's constructor."""
    if failure.frames:
        return any(f.top_level == "transformers" and f.function == "from_pretrained" for f in failure.frames)
    return bool(_MODEL_CLASS.fullmatch(call.owner))


def _loader_takes(release: Release, keyword: str) -> bool:
    text = release.text("transformers/modeling_utils.py")
    loader = text.partition("def from_pretrained(")[2].partition("\n    def ")[0]
    return bool(re.search(rf'^        {keyword}[:=,]|kwargs\.pop\(\s*"{keyword}"', loader, re.M))


def _of_an_attribute(case: Case, failure: Failure, named: str, member: str) -> Iterator[_Use]:
    for package, owner, definitions, release in _definers(case, failure, named):
        # An object can lack an attribute that its release does assign, if its set-up failed halfway.
        # With no version given, only one that every new object gets shows that the release is too old.
        assigned_now = definitions.has_attribute(release, owner, member, on_the_class=False) and (
            case.release_of(package) is not None or not definitions.always_assigns(release, owner, member)
        )
        # A subclass in another package may count on what only a later release of its base assigns.
        assigned_now &= owner == named or owner == names.stand_in_for(named)
        # A field that older releases assigned in the constructor was there all along.
        assigned_now &= not definitions.has_attribute(release, owner, member, on_the_class=True)
        question = partial(definitions.has_attribute, owner=owner, name=member, on_the_class=assigned_now)
        words = f"{'the method or field' if assigned_now else 'the attribute'} {owner}.{member}"
        defined = partial(definitions.has, name=owner)
        guessed = owner != named and owner == names.stand_in_for(named)
        use = _Use("attribute", package, f"{owner}.{member}", words, question, "", False, defined, guessed)
        is_set_up = owner != named and not guessed and definitions.always_assigns(release, owner, member)
        yield replace(use, inherited=is_set_up)
        # Here only a setter or a branch assigns it. In other releases, every new object may have it.
        if assigned_now and not guessed and not definitions.always_assigns(release, owner, member):
            is_always_set = partial(definitions.always_assigns, owner=owner, name=member)
            yield replace(use, words=f"{owner}.{member} on a new object", question=is_always_set)


def _definers(case: Case, failure: Failure, name: str) -> Iterator[_Definer]:
    """Each package that defines this class or function, and then those that define its base classes."""
    found = False
    for definer in _with_bases(case, failure, [(package, name) for package in _homes(case, failure, name)]):
        found = True
        yield definer
    if not found:
        # A project's own subclass is in no package, and is named after its base: MyGRPOTrainer.
        tails = [name[word.start() :] for word in re.finditer("[A-Z]", name) if word.start()]
        # Or it has a word of its own in the middle: GRPOEnvTrainer.
        tails = [re.sub(r"^([A-Z]+)[A-Z][a-z]\w*?([A-Z][a-z]+)$", r"\1\2", name), *tails]
        bases = [(package, tail) for tail in tails for package in names.bases_called(tail)]
        other = names.stand_in_for(name)
        # Any project may have a class that is called a config.
        if other and (not name.endswith("Config") or _is_of_a_model(case, failure)):
            bases.append(("transformers", other))
        yield from _with_bases(case, failure, bases)


def _is_of_a_model(case: Case, failure: Failure) -> bool:
    """A model's config is read through a hook of transformers. That it is installed shows nothing."""
    if failure.frames and (case.raised_in(failure) == "transformers" or failure.frames[-1].is_a_models_own):
        return True
    return bool(_OF_A_MODEL.search(f"{failure.text} {failure.code}" if failure.frames else case.text))


def _with_bases(case: Case, failure: Failure, homes: list[tuple[str, str]]) -> Iterator[_Definer]:
    for package, owner in homes:
        definitions = symbols.Definitions(preferred=[frame.path for frame in reversed(failure.frames)])
        release = next((r for r in _candidates(case, package, owner) if definitions.find(r, owner)), None)
        if release is None:
            continue
        yield package, owner, definitions, release
        inherited = ((case.package_of(module), base) for base, module in definitions.foreign_bases.items())
        homes += [
            home
            for home in inherited
            if home[0] in names.FAMILIAR and home[0] not in names.PASSED_THROUGH and home not in homes
        ]


def _candidates(case: Case, package: str, name: str) -> Iterator[Release]:
    """The user's release. If that is not known, the newest, and one from before it may have lost the name."""
    history, stated = case.history(package), case.release_of(package)
    if release := history.nearest(stated):
        yield release
    if release and stated is None and package in names.homes_of(name)[:1]:
        yield from filter(None, [history.open(history.versions[len(history.versions) // 2])])


def _homes(case: Case, failure: Failure, name: str) -> list[str]:
    """The packages that may define a class or function, the most likely first."""
    running = [case.package_of(frame.module) for frame in reversed(failure.frames) if frame.path]
    mentioned = [package for package in names.CORE if case.inventory.has(package)]
    suspected = [
        p
        for p in (*running, *fixes.main_packages(case), *case.chosen, *mentioned)
        if p not in names.PASSED_THROUGH
    ]
    usual = [*_imported_from(case, failure, name), *names.homes_of(name)]
    # A name of one word, such as Worker, could be anyone's. A longer one is worth a look without a hint.
    if not suspected and len(_WORD.findall(name)) + name.strip("_").count("_") > 1:
        usual = [*usual, "transformers"] if usual else ["transformers", names.ENGINES[0]]
    # vLLM and transformers use the same names for a model's classes. The one that is running is meant.
    ordered = [*(package for package in running[:1] if package in names.ENGINES), *usual, *suspected]
    known = (p for p in dict.fromkeys(ordered) if p in usual or p in names.FAMILIAR or case.inventory.has(p))
    return list(known)[:_MOST_HOMES]


def _imported_from(case: Case, failure: Failure, name: str) -> Iterator[str]:
    """The other package from which the failing file takes this name."""
    caller = case.raised_in(failure)
    if caller in names.PASSED_THROUGH or not case.is_on_the_index(caller):
        return
    release = case.history(caller).nearest(case.release_of(caller))
    text = release.text(failure.frames[-1].path) if release else ""
    module = symbols.origin(text, name) or symbols.qualifier(text, name)
    if module and names.requirement_for(module) and case.package_of(module) != caller:
        yield case.package_of(module)


def _before_the_change(case: Case, failure: Failure, use: _Use, span: Span) -> Cause | None:
    if span.to_the_newest:
        return None
    provider = use.provider
    first = next(version for version in case.history(provider).versions if version > span.versions[-1])
    message = f"From {first}, {provider} calls {use.words}, and a subclass overrides it in the older form"
    advice = f"Go back to {provider} {span.versions[-1]}, or give the subclass's method the new parameter."
    finding = error(use.kind, message, advice, "", provider, use.symbol)
    return fixes.within(case, Cause("message", finding, failure), provider, span)


def _only_in_old_releases(case: Case, failure: Failure, use: _Use, span: Span) -> Cause:
    """An exact pin would take anybody who has a recent release back by years."""
    provider, needed = use.provider, use.provider + span.specifier
    message = f"The installed {provider} lacks {use.words}, so it is probably older than {span.versions[0]}"
    advice = "Upgrade it. If pip finds nothing to do, send the output of `pip freeze`."
    cause = Cause(
        "message", error(use.kind, message, advice, "", provider, use.symbol), failure, needs=(needed,)
    )
    return fixes.offered(case, cause, [[needed]], resolve=bool(fixes.main_packages(case)), read=False)


def _with_its_own_constructor(case: Case, failure: Failure, use: _Use, span: Span) -> Cause | None:
    """A subclass that copies an old constructor lacks what later ones set. So either side may be too new."""
    provider, frame = use.provider, case.failing_frame(failure)
    older = case.history(provider).before(span)
    is_the_providers_use = frame is not None and case.package_of(frame.module) == provider
    if older is None or (failure.frames and not is_the_providers_use):
        return _with_range(case, failure, use, span)
    message = f"From {span.versions[0]}, {provider} sets and reads {use.words}, which this subclass lacks"
    advice = f"If it has a constructor of its own, go back to {provider} {older.versions[-1]}."
    if not is_the_providers_use:
        (upward,) = fixes.into(case, provider, span)
        advice += f" If the subclass itself reads the attribute, yours is too old instead: move to {upward}."
    finding = error(use.kind, message, advice, "", provider, use.symbol)
    return fixes.within(case, Cause("message", finding, failure), provider, older)


def _with_range(case: Case, failure: Failure, use: _Use, span: Span) -> Cause:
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
        remarks += (f"If yours is older than that range, the smaller move is to {upward}.",)
    cause = Cause("message", finding, failure, remarks, needs=(provider + span.specifier,))
    then = _current_for(case, consumer, provider)
    if then and stated is None and not (span.from_the_start or span.to_the_newest):
        last = max(then, span.versions[0])
        span = (
            case.history(provider).those(lambda version: version in span.versions and version <= last) or span
        )
    return fixes.within(case, cause, provider, span, first)


def _for_the_whole_import(case: Case, failure: Failure, use: _Use, span: Span) -> Span:
    """Python names only the first thing that an import lacks. A fix must bring the rest of the line too."""
    code = failure.code or failure.message.partition(":")[0]  # A title may have both on one line.
    wanted = symbols.imported_by(code) if use.kind in _OF_AN_IMPORT else []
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


def _caller(case: Case, failure: Failure, use: _Use) -> Frame | None:
    """The innermost frame outside the provider, if it is in a package that can be named."""
    provider, words = (
        use.provider,
        (use.module.partition(".")[0], "import_", "__import__", use.name or use.module),
    )
    code = failure.frames[-1].text if failure.frames else ""
    # A line that does not make this import shows that the frames below it were left out.
    if use.kind in _OF_AN_IMPORT and code and not any(word in code for word in words):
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


def _before_the_use(case: Case, caller: Frame, use: _Use) -> Span | None:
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


def _without_the_use(case: Case, caller: Frame, use: _Use, *, back: bool = False) -> Span | None:
    word = use.symbol.rpartition(".")[2]
    # The other names of an import come and go.
    start = caller.text.partition(" import ")[0] if word in caller.text else ""
    free = fixes.past_the_line(case, caller, start, word, back=back)
    history = case.history(case.package_of(caller.module))
    release = history.open(free.versions[-1 if back else 0]) if free else None
    # The release may drop the use in this file and keep it in another, which would fail next.
    if release and use.name and start:
        texts = map(release.text, release.whole.mentioning(word))
        if any(
            symbols.origin(text, word) == use.module and symbols.has_unguarded(text, [start])
            for text in texts
        ):
            return None
    return free


def _new_home(case: Case, use: _Use, stated: Version | None) -> str | None:
    release = case.history(use.provider).nearest(stated)
    modules = symbols.modules_defining(release, use.name) if release and use.provider != "torch" else []
    return modules[0] if len(modules) == 1 else None
